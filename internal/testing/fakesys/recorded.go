package fakesys

import (
	"embed"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed machines
var ownMachines embed.FS

// Recordings returns the paths of the machines, or of the tables about them, whose names match a pattern. The project's own
// come first, and then those that TA_TEST_DATA holds. It skips the test if none matches.
func Recordings(tb testing.TB, pattern string) (paths []string) {
	tb.Helper()
	own := tb.TempDir()
	require.NoError(tb, os.CopyFS(own, ownMachines))
	folders := []string{own + "/machines"}
	if data := os.Getenv("TA_TEST_DATA"); data != "" {
		folders = append(folders, data, data+"/machines", data+"/topologies")
	}
	for _, folder := range folders {
		found, err := filepath.Glob(filepath.Join(folder, pattern))
		require.NoError(tb, err)
		paths = append(paths, found...)
	}
	if paths == nil {
		tb.Skip("TA_TEST_DATA does not name a folder of recorded machines")
	}
	return paths
}

// Recording returns the first of Recordings.
func Recording(tb testing.TB, name string) string {
	tb.Helper()
	return Recordings(tb, name)[0]
}

// Table returns the rows of every table of expected answers that has this name, each by the names of its columns.
func Table(tb testing.TB, name string) (rows []map[string]string) {
	tb.Helper()
	for _, path := range Recordings(tb, name) {
		data, err := os.ReadFile(path)
		require.NoError(tb, err)
		lines := strings.Split(strings.TrimSpace(string(data)), "\n")
		for _, line := range lines[1:] {
			row, cells := map[string]string{}, strings.Split(line, "\t")
			for k, column := range strings.Split(lines[0], "\t") {
				row[column] = cells[k]
			}
			rows = append(rows, row)
		}
	}
	require.NotEmpty(tb, rows)
	return rows
}

// KFDTopology is where AMD's kernel driver describes the machine, below its root.
const KFDTopology = "/sys/class/kfd/kfd/topology"

// RecordedKFD unpacks a recording of AMD's kernel driver, such as kfd-mi210, adds its device files, and returns the root.
func RecordedKFD(tb testing.TB, name string) string {
	tb.Helper()
	archive := Recording(tb, name+".tar.gz")
	t := tree{TB: tb, root: tb.TempDir()}
	require.NoError(tb, os.MkdirAll(t.root+KFDTopology, 0o755))
	out, err := exec.Command("tar", "-xf", archive, "-C", t.root+KFDTopology, "--strip-components=1").CombinedOutput()
	require.NoError(tb, err, "%s", out)
	t.write("dev/kfd", "")
	files, _ := filepath.Glob(t.root + KFDTopology + "/nodes/*/properties")
	renderMinor := regexp.MustCompile(`drm_render_minor ([1-9]\d*)`)
	for _, file := range files {
		properties, err := os.ReadFile(file)
		require.NoError(tb, err)
		if match := renderMinor.FindSubmatch(properties); match != nil {
			t.write("dev/dri/renderD"+string(match[1]), "")
		}
	}
	return t.root
}
