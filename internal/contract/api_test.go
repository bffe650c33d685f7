package contract

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/cudaenv/clique"
	"github.com/taenv/taenv/mpienv"
)

var update = flag.Bool("update", false, "write the present public names to api.txt")

// TestPublicAPI makes every change to a public name deliberate, by comparing the names with a snapshot.
func TestPublicAPI(t *testing.T) {
	all := packages(t)
	var have []string
	for _, path := range public {
		for _, name := range all[path].GoFiles {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(all[path].Dir, name), nil, 0)
			require.NoError(t, err)
			ast.FileExports(file)
			for _, decl := range file.Decls {
				for _, line := range describe(decl) {
					have = append(have, path+": "+line)
				}
			}
		}
	}
	// DriverError is an alias, so its fields are declared out of sight of the files above.
	for field := range reflect.TypeFor[cudaenv.DriverError]().Fields() {
		if field.IsExported() {
			have = append(have, fmt.Sprint("cudaenv: field DriverError.", field.Name, " ", field.Type))
		}
	}
	if slices.Sort(have); *update {
		require.NoError(t, os.WriteFile("api.txt", []byte(strings.Join(have, "\n")+"\n"), 0o600))
	}
	text, err := os.ReadFile("api.txt")
	require.NoError(t, err)
	assert.Equal(t, strings.Split(strings.TrimSpace(string(text)), "\n"), have,
		"if the change is meant, run this test with -update; if it can break a program, give the upgrade step in CHANGELOG.md")
}

// A public type that names an internal one would show that one's exported fields.
func TestNamesForInternalTypesShowNoFields(t *testing.T) {
	for _, value := range []any{
		(*cudaenv.Buffer[int])(nil), (*cudaenv.Device)(nil), (*cudaenv.Event)(nil), (*cudaenv.Graph)(nil), (*cudaenv.Kernel)(nil),
		(*cudaenv.Stream)(nil), (*cudaenv.Transfer)(nil), (*clique.Clique)(nil), (*clique.Op)(nil),
		(*mpienv.Comm)(nil), (*mpienv.Transfer)(nil),
	} {
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value).Elem()) {
			assert.False(t, field.IsExported(), "%T shows %s", value, field.Name)
		}
	}
}

// typesOf writes a list of parameters without their names, which callers do not depend on.
func typesOf(list *ast.FieldList) string {
	var all []string
	for i := 0; list != nil && i < len(list.List); i++ {
		all = append(all, slices.Repeat([]string{types.ExprString(list.List[i].Type)}, max(len(list.List[i].Names), 1))...)
	}
	return strings.Join(all, ", ")
}

func describe(decl ast.Decl) (lines []string) {
	if f, ok := decl.(*ast.FuncDecl); ok {
		name := f.Name.Name
		if f.Recv != nil {
			if name = strings.TrimPrefix(typesOf(f.Recv), "*") + "." + name; !token.IsExported(name) {
				return nil
			}
		}
		if f.Type.TypeParams != nil {
			name += "[" + typesOf(f.Type.TypeParams) + "]"
		}
		return []string{fmt.Sprintf("func %s(%s) (%s)", name, typesOf(f.Type.Params), typesOf(f.Type.Results))}
	}
	general := decl.(*ast.GenDecl)
	for _, spec := range general.Specs {
		switch spec := spec.(type) {
		case *ast.ValueSpec:
			for _, name := range spec.Names {
				lines = append(lines, fmt.Sprint(general.Tok, " ", name))
			}
		case *ast.TypeSpec:
			fields, ok := spec.Type.(*ast.StructType)
			if !ok {
				lines = append(lines, fmt.Sprint("type ", spec.Name, " ", types.ExprString(spec.Type)))
				continue
			}
			lines = append(lines, fmt.Sprint("type ", spec.Name, " struct"))
			for _, field := range fields.Fields.List {
				for _, name := range field.Names {
					lines = append(lines, fmt.Sprintf("field %s.%s %s", spec.Name, name, types.ExprString(field.Type)))
				}
			}
		}
	}
	return lines
}
