package watch

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/procfs"
)

func TestKinship(t *testing.T) {
	proc := t.TempDir()
	for pid, p := range map[int]struct {
		parent int
		name   string
	}{
		1: {0, "init"}, 5: {1, "daemon"}, 10: {5, "wrapper"}, 11: {10, "a) S 5 b"}, 12: {11, "child"}, 13: {10, mpsServerName},
		20: {5, "sh"}, 21: {20, "wrapper"}, 22: {21, "python"}, 25: {5, "unwrapped"}, 30: {1, "wrapper"}, 31: {30, "python"},
	} {
		dir := filepath.Join(proc, fmt.Sprint(pid))
		require.NoError(t, os.Mkdir(dir, 0o755))
		require.NoError(t, os.WriteFile(dir+"/stat", fmt.Appendf(nil, "%d (%s) S %d 0", pid, p.name, p.parent), 0o644))
		require.NoError(t, os.Symlink("/bin/"+p.name, dir+"/exe"))
	}
	rank := Rank{Proc: procfs.FS(proc), PID: 10, Executable: "/bin/wrapper", LauncherPID: 5}
	for pid, want := range map[int]Kinship{11: Own, 12: Own, 13: MPSServer, 22: Peer, 25: Stranger, 31: Stranger, 40: Invisible} {
		assert.Equal(t, want, rank.Relate(pid), pid)
	}
}
