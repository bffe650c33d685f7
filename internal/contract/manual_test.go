package contract

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/devmap"
	"github.com/taenv/taenv/internal/job/settings"
	"github.com/taenv/taenv/internal/testing/fakegpu"
	"github.com/taenv/taenv/internal/testing/fakenvml"
	"github.com/taenv/taenv/internal/testing/testrig"
	"github.com/taenv/taenv/internal/warning"
)

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func eachPage(t *testing.T, test func(t *testing.T, path, text string)) {
	paths, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	for _, path := range append(paths, root+"/README.md", root+"/CHANGELOG.md") {
		t.Run(filepath.Base(path), func(t *testing.T) { test(t, path, read(t, path)) })
	}
}

func fences(text, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// source returns the module's Go code that tests run as a user's would be (tests and examples), or else the rest.
func source(t *testing.T, examples bool) string {
	var all strings.Builder
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && examples == (strings.HasSuffix(path, "_test.go") || strings.Contains(path, "/examples/")) {
			all.WriteString(read(t, path))
		}
		return err
	}))
	return all.String()
}

func squeezed(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestGoCodeInTheManualIsTested(t *testing.T) {
	tested := squeezed(source(t, true))
	eachPage(t, func(t *testing.T, _, text string) {
		for _, block := range fences(text, "go") {
			assert.True(t, strings.Contains(tested, squeezed(block)), "no example or test has:\n%s", block)
		}
	})
}

// Commands in sh fences run here, on four fake GPUs. Those that need a cluster or take minutes are in text fences.
func TestCommandsInTheManualRun(t *testing.T) {
	if testing.Short() {
		t.Skip("builds the command")
	}
	testrig.MPIs(t)
	refusing := t.TempDir() // so that the scripts install nothing from inside a test
	for _, name := range []string{"apt-get", "sudo"} {
		require.NoError(t, os.Symlink("/bin/false", filepath.Join(refusing, name)))
	}
	env := append(fakenvml.Env(t, fakegpu.Machine{GPUs: fakegpu.GPUs(4)}),
		"PATH="+filepath.Dir(testrig.Build(t, "cmd/ta-launch"))+":"+refusing+":"+os.Getenv("PATH"))
	eachPage(t, func(t *testing.T, _, text string) {
		dir := t.TempDir()
		for _, block := range fences(text, "sh") {
			job := testrig.Job{Argv: []string{"sh", "-ec", block}, Env: env, Dir: dir, Timeout: 5 * time.Minute}
			if strings.HasPrefix(block, "scripts/") {
				job.Argv[2], job.Dir = strings.ReplaceAll(block, "scripts/test", "scripts/test ./internal/native/largecopy"), root
			}
			result := testrig.Run(t, job)
			assert.Zero(t, result.Status, "%s\n%s", block, result)
		}
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	eachPage(t, func(t *testing.T, path, text string) {
		prose := regexp.MustCompile("(?s)```.*?```|`.*?`").ReplaceAllString(text, "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(prose, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err) && link[2] != "" {
				headings := regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(read(t, target), -1)
				assert.True(t, slices.ContainsFunc(headings, func(h []string) bool {
					return link[2] == strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
				}), "no heading for %s", link[0])
			}
		}
	})
}

func TestTheREADMEListsEveryPage(t *testing.T) {
	_, table, _ := strings.Cut(read(t, root+"/README.md"), "\n## Manual\n")
	paths, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	for _, path := range paths {
		assert.Contains(t, table, "(docs/"+filepath.Base(path)+")")
	}
}

func TestEveryVariableIsDocumented(t *testing.T) {
	page := read(t, root+"/docs/settings.md")
	for _, match := range regexp.MustCompile(`"(TA_[A-Z_]+)"`).FindAllStringSubmatch(source(t, false), -1) {
		assert.True(t, strings.HasPrefix(match[1], "TA_TEST_") || strings.Contains(page, "`"+match[1]+"`"), match[1])
	}
	for _, setting := range settings.OfLibrary() {
		s := setting.Names()
		assert.True(t, s.Field == "" || strings.Contains(page, "`"+s.Field+"`"), s.Field)
		assert.True(t, s.Flag == "" || strings.Contains(page, "`--"+s.Flag+"`"), s.Flag)
	}
}

func TestTheManualListsEveryWarningAndWhoPrintsIt(t *testing.T) {
	_, section, _ := strings.Cut(read(t, root+"/docs/troubleshooting.md"), "\n## Warnings\n")
	var listed []warning.Kind
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\| (job|node) \\|").FindAllStringSubmatch(section, -1) {
		listed = append(listed, warning.Kind{Code: row[1], Scope: map[string]warning.Scope{"job": warning.PerJob, "node": warning.PerNode}[row[2]]})
	}
	assert.ElementsMatch(t, warning.All(), listed)
	for _, public := range []string{devmap.SharedDevice, devmap.IdleDevice, devmap.RemoteNUMA, devmap.PeersHidden} {
		assert.Contains(t, section, "| `"+public+"` |")
	}
}

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	code := source(t, false)
	messages, _, _ := strings.Cut(read(t, root+"/docs/troubleshooting.md"), "\n## Warnings\n")
	rows := regexp.MustCompile("(?m)^\\| (`.*?`) \\|").FindAllStringSubmatch(messages, -1)
	require.Greater(t, len(rows), 20)
	for _, row := range rows {
		for _, quote := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(row[1], -1) {
			for part := range strings.SplitSeq(quote[1], "…") {
				assert.True(t, strings.Contains(code, strings.TrimSpace(part)), "no message has %q", part)
			}
		}
	}
}
