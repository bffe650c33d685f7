package watch

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/node/topology"
	"github.com/taenv/taenv/internal/procfs"
	"github.com/taenv/taenv/internal/testing/fakesys"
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

func TestMemoryUnderEachKindOfCgroup(t *testing.T) {
	const v1, v2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"
	for name, tc := range map[string]struct {
		files       map[string]string
		limit, free int64
		kills       int
	}{
		"none": {map[string]string{"proc/self/cgroup": "0::/"}, 0, 8192, 9},
		"version 2, where the job's limit is above the task": {map[string]string{
			"proc/self/cgroup": "0::/job/task", v2 + "job/task/memory.max": "max", v2 + "job/task/memory.events": "oom 7\noom_kill 2\noom_group_kill 0",
			v2 + "job/memory.max": "1000", v2 + "job/memory.current": "990", v2 + "job/memory.stat": "anon 690\ninactive_file 200\nactive_file 100",
		}, 1000, 310, 2},
		"version 1 in a container, which mounts its own group as the root": {map[string]string{
			"proc/self/cgroup": "4:memory:/docker/abc\n0::/", v1 + "memory.limit_in_bytes": "2000", v1 + "memory.usage_in_bytes": "2000",
			v1 + "memory.stat": "active_file 1\ntotal_active_file 50", v1 + "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3",
		}, 2000, 50, 3},
		"version 1 with no limit": {map[string]string{
			"proc/self/cgroup": "4:memory:/", v1 + "memory.limit_in_bytes": "9223372036854771712",
		}, 0, 8192, 9},
	} {
		tc.files["proc/meminfo"], tc.files["proc/vmstat"] = "MemTotal:   16 kB\nMemFree: 1 kB\nMemAvailable:    8 kB", "oom_kill 9"
		m := findMemory(topology.System(fakesys.Node{Files: tc.files}.Root(t)))
		free, _ := m.free()
		kills, _ := m.kills()
		assert.Equal(t, []int64{16384, tc.limit, tc.free, int64(tc.kills)}, []int64{m.TotalBytes, m.LimitBytes, free, int64(kills)}, name)
	}
	blank := findMemory(topology.System(t.TempDir()))
	_, freeKnown := blank.free()
	_, killsKnown := blank.kills()
	assert.False(t, freeKnown || killsKnown)
}
