package contract

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/node/discover"
	"github.com/taenv/taenv/internal/node/discover/vendors"
)

const discoverPackage = "internal/node/discover"

// namesAVendor reports whether a string is one by which code could tell a vendor from the others. The back end that the
// library drives is its own, and so is no such string.
func namesAVendor(text string) bool {
	_, found := vendors.All.Find(func(v discover.Vendor) bool {
		return strings.EqualFold(text, v.Name) || text == v.Title || text == v.PCIVendor || text == v.Link || text == v.Backend && !v.Driven
	})
	return found || text == "MIG-"
}

// vendorsKnownTo lists where a file imports a vendor's package, spells a vendor's name, or compares a vendor with a constant.
// discover exports no vendor's name, so a comparison needs one of these.
func vendorsKnownTo(t *testing.T, path string, source any) (places []string) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, parser.SkipObjectResolution)
	require.NoError(t, err)
	ast.Inspect(file, func(node ast.Node) bool {
		var found string
		switch node := node.(type) {
		case *ast.BasicLit:
			text, _ := strconv.Unquote(node.Value)
			below, isBelow := strings.CutPrefix(text, module+discoverPackage+"/")
			if namesAVendor(text) || isBelow && !strings.HasPrefix(below+"/", "vendors/") {
				found = node.Value
			}
		case *ast.BinaryExpr:
			compares := node.Op == token.EQL || node.Op == token.NEQ
			if compares && (isVendorField(node.X) && isText(node.Y) || isVendorField(node.Y) && isText(node.X)) {
				found = "a comparison"
			}
		case *ast.SwitchStmt:
			if isVendorField(node.Tag) {
				found = "a switch"
			}
		}
		if found != "" {
			places = append(places, fmt.Sprint(files.Position(node.Pos()), ": ", found))
		}
		return true
	})
	return places
}

func isVendorField(e ast.Expr) bool {
	field, ok := e.(*ast.SelectorExpr)
	return ok && strings.EqualFold(field.Sel.Name, "vendor")
}

func isText(e ast.Expr) bool {
	literal, ok := e.(*ast.BasicLit)
	return ok && literal.Value != `""`
}

func TestOnlyDiscoverKnowsTheVendors(t *testing.T) {
	for path, p := range packages(t) {
		if strings.HasPrefix(path+"/", discoverPackage+"/") || strings.HasPrefix(path, "internal/testing/") {
			continue
		}
		for _, name := range slices.Concat(p.GoFiles, p.CgoFiles) {
			assert.Empty(t, vendorsKnownTo(t, filepath.Join(p.Dir, name), nil), "ask a discover.Vendor what it can do instead")
		}
	}
}

func TestEachWayOfKnowingAVendorIsFound(t *testing.T) {
	for code, want := range map[string]int{
		`import "` + module + discoverPackage + `/amd"`:           1,
		`import "` + module + discoverPackage + `/nvidia/driver"`: 1,
		`import "` + module + discoverPackage + `/vendors/cli"`:   0,
		`const team = "nvidia"`:                                   1,
		`var _ = backend == "rocm"`:                               1,
		`var _ = gpu.Vendor != "unheard of"`:                      1,
		`var _ = gpu.Vendor != ""`:                                0,
		`func _() { switch gpu.Vendor {} }`:                       1,
	} {
		assert.Len(t, vendorsKnownTo(t, "example.go", "package example; "+code), want, code)
	}
}
