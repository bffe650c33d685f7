package backend

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/cgroup"
	"github.com/taenv/taenv/internal/testing/fakesys"
)

func TestHostMemoryHonoursCgroups(t *testing.T) {
	for name, c := range map[string]struct {
		files       map[string]string
		free, total int64
	}{
		"no cgroup": {map[string]string{}, 6 << 20, 8 << 20},
		"version 2, the limit on a parent": {map[string]string{
			"proc/self/cgroup":                  "0::/job/task\n",
			"sys/fs/cgroup/job/task/memory.max": "max\n",
			"sys/fs/cgroup/job/memory.max":      "4000\n",
			"sys/fs/cgroup/job/memory.current":  "1500\n",
			"sys/fs/cgroup/job/memory.stat":     "anon 900\nactive_file 100\ninactive_file 500\n",
		}, 3000, 4000},
		"version 1, in a container": {map[string]string{
			"proc/self/cgroup":                           "5:cpu:/\n4:memory:/docker/abc\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "2000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "2100\n",
		}, 0, 2000},
		"version 1, no limit": {map[string]string{
			"proc/self/cgroup":                           "4:memory:/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
		}, 6 << 20, 8 << 20},
	} {
		c.files["proc/meminfo"] = "MemTotal: 8192 kB\nMemFree: 1 kB\nMemAvailable: 6144 kB\n"
		free, total, err := hostMemory(cgroup.Root(fakesys.Node{Files: c.files}.Root(t)))
		require.NoError(t, err, name)
		assert.Equal(t, []int64{c.free, c.total}, []int64{free, total}, name)
	}
}
