package rocmoracle

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/testing/fakesys"
	"github.com/taenv/taenv/internal/testing/testrig"
)

// oracle is AMD's runtime on one recorded machine.
type oracle struct {
	root    string
	program []string // prints the bus id of each GPU that HIP offers, with a partition's number as the PCI function
}

func newOracle(t *testing.T, name string) oracle {
	prefix := os.Getenv("TA_TEST_ROCM")
	if prefix == "" {
		t.Skip("TA_TEST_ROCM does not name an installation of HIP: see scripts/rocm-oracle")
	}
	root, include := fakesys.RecordedKFD(t, name), t.TempDir()
	complete(t, root+fakesys.KFDTopology)
	require.NoError(t, os.Symlink(prefix+"/include/libdrm", include+"/drm"))
	driver := testrig.SharedLibrary(t, "fakekfd.so", os.DirFS("testdata/fakekfd"), "-I"+include, "-ldl")
	return oracle{root, []string{
		"env", "HSA_DISABLE_IMAGE=1", "FAKEKFD_TOPOLOGY=" + root + fakesys.KFDTopology, "LD_PRELOAD=" + driver + "/fakekfd.so",
		testrig.Program(t, "agents", os.DirFS("testdata/agents"), "-std=gnu17", "-ldl"), prefix + "/lib/libamdhip64.so", "hip",
	}}
}

// complete invents the files that the runtime insists on and some recordings lack. It leaves ids, order and links alone.
func complete(t *testing.T, tree string) {
	add := func(path, format string, args ...any) {
		if _, err := os.Stat(path); err != nil {
			require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
			require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, format+"\n", args...), 0o666))
		}
	}
	add(tree+"/generation_id", "1")
	add(tree+"/system_properties", "platform_oem 0")
	nodes, _ := filepath.Glob(tree + "/nodes/*")
	for k, node := range nodes {
		data, err := os.ReadFile(node + "/properties")
		require.NoError(t, err)
		isGPU := 0
		if !strings.Contains(string(data), "simd_count 0\n") {
			isGPU = 1
		}
		add(node+"/gpu_id", "%d", isGPU*(1000+k))
		add(node+"/mem_banks/0/properties", "heap_type %d\nsize_in_bytes %d\nflags 0\nwidth 4096\nmem_clk_max 1600", isGPU, 16<<30)
		for level := range 2 * isGPU {
			first := regexp.MustCompile(`simd_id_base (\d+)`).FindSubmatch(data)[1]
			add(fmt.Sprint(node, "/caches/", level, "/properties"), "processor_id_low %s\nlevel %d\nsize 16\ncache_line_size 64\ntype 9", first, level+1)
		}
		for _, kind := range []string{"caches", "io_links", "p2p_links"} {
			entries, _ := os.ReadDir(node + "/" + kind)
			data = regexp.MustCompile(kind+`_count \d+\n`).ReplaceAll(data, nil)
			data = fmt.Appendf(data, "%s_count %d\n", kind, len(entries))
		}
		require.NoError(t, os.WriteFile(node+"/properties", data, 0o666))
	}
}

// offered runs the program behind a wrapper, if one is given.
func (o oracle) offered(t *testing.T, env []string, wrapper ...string) (buses []string, result testrig.Result) {
	result = testrig.Run(t, testrig.Job{Argv: slices.Concat(wrapper, o.program), Env: append([]string{"TA_FS_ROOT=" + o.root}, env...)})
	return slices.DeleteFunc(strings.Fields(result.Stdout), func(word string) bool { return !strings.Contains(word, ":") }), result
}

// checkWrapped wraps the program with some flags, and checks that it sees the wanted GPUs and that the report names them.
func (o oracle) checkWrapped(t *testing.T, env []string, flags string, want ...string) {
	command, folder := testrig.Build(t, "cmd/ta-launch"), t.TempDir()
	seen, result := o.offered(t, env, append([]string{command, "--backend", "rocm", "--report", folder}, strings.Fields(flags)...)...)
	require.Zero(t, result.Status, result)
	require.Equal(t, fmt.Sprint(want), fmt.Sprint(seen), flags)

	var r report.Report
	shown := testrig.Run(t, testrig.Job{Argv: []string{command, "show", "-f", "json", folder}})
	require.NoError(t, json.Unmarshal([]byte(shown.Stdout), &r), shown)
	var reported []string
	for _, d := range r.Ranks[0].Devices {
		_, suffix, _ := strings.Cut(d.UUID, "/")
		partition, _ := strconv.Atoi(suffix)
		reported = append(reported, fmt.Sprint(strings.TrimSuffix(d.PCIBusID, "0"), partition))
	}
	assert.Equal(t, fmt.Sprint(seen), fmt.Sprint(reported), flags)
}

func TestHIPSeesExactlyTheReportedGPUs(t *testing.T) {
	rows := fakesys.Table(t, "rocm-visible-devices.tsv")
	for _, name := range []string{"kfd-mi210", "kfd-mi308x-partitioned", "kfd-mi300x-cpx"} {
		t.Run(name, func(t *testing.T) {
			o := newOracle(t, name)
			all, result := o.offered(t, nil)
			require.GreaterOrEqual(t, len(all), 8, result)
			for ordinal, bus := range all {
				o.checkWrapped(t, nil, fmt.Sprint("--policy map:", ordinal), bus)
			}
			o.checkWrapped(t, nil, "--gpus-per-rank 3 --policy map:5,0,2", all[5], all[0], all[2])
			o.checkWrapped(t, nil, "--policy map:-")
			for _, row := range rows {
				if row["tree"] == name && !strings.Contains(row["environment"], "FAKEKFD_DENY") {
					t.Run(row["environment"], func(t *testing.T) { o.checkInherited(t, row["environment"]) })
				}
			}
		})
	}
}

// checkInherited checks that under some variables the wrapper offers the GPUs that the runtime does, or refuses if that has none.
func (o oracle) checkInherited(t *testing.T, encoded string) {
	var variables map[string]string
	require.NoError(t, json.Unmarshal([]byte(encoded), &variables))
	var env []string
	for name, value := range variables {
		env = append(env, name+"="+value)
	}
	if bare, _ := o.offered(t, env); len(bare) > 0 {
		o.checkWrapped(t, env, fmt.Sprint("--policy map:", len(bare)-1), bare[len(bare)-1])
		return
	}
	_, result := o.offered(t, env, testrig.Build(t, "cmd/ta-launch"), "--backend", "rocm")
	assert.Equal(t, 1, result.Status, result)
	assert.Contains(t, result.Stderr, "_VISIBLE_DEVICES=")
}
