package topology_test

import (
	"cmp"
	_ "embed"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/taenv/taenv/devmap"
	"github.com/taenv/taenv/internal/cpuset"
	"github.com/taenv/taenv/internal/node/discover/vendors"
	"github.com/taenv/taenv/internal/node/topology"
	"github.com/taenv/taenv/internal/testing/fakesys"
)

var (
	//go:embed testdata/two-sockets.xml
	twoSockets string
	//go:embed testdata/hwloc1.xml
	hwloc1 string
)

func parse(t *testing.T, text string) *topology.Machine {
	t.Helper()
	m, err := topology.Parse(strings.NewReader(text), vendors.Makers)
	require.NoError(t, err)
	return m
}

func rows(m *topology.Machine) []string {
	var rows []string
	for _, g := range m.GPUs {
		rows = append(rows, fmt.Sprintf("%s\t%d\t%s", g.PCIBusID, g.NUMANode, cpuset.Of(g.CPUs...)))
	}
	return rows
}

func TestReadsHwloc2(t *testing.T) {
	m := parse(t, twoSockets)
	assert.Equal(t, []string{"0000:0b:00.0\t8\t64-67", "0000:81:00.0\t0\t0-3"}, rows(m))
	assert.Equal(t, "[{0 0-3} {8 64-67}] [0-1 2-3 64-65 66-67]", fmt.Sprint(m.Domains, m.Cores))
	assert.Equal(t, []string{"NVIDIA A100", "GA100"}, []string{m.GPUs[0].Name, m.GPUs[1].Name})
	assert.Equal(t, "GPU-11111111-2222-3333-4444-555555555555", m.GPUs[0].UUID)
	assert.Equal(t, int64(40<<30), m.GPUs[0].Bytes)
}

func TestReadsHwloc1(t *testing.T) {
	m := parse(t, hwloc1)
	assert.Equal(t, []string{"0000:02:00.0\t0\t2", "0000:03:00.0\t-1\t1-3"}, rows(m))
	assert.Equal(t, "[{0 2} {1 1,3}] [1 2 3]", fmt.Sprint(m.Domains, m.Cores))
}

func TestOtherSpellingsReadTheSame(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(twoSockets)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"BOM":         "\ufeff" + twoSockets,
		"CRLF":        strings.ReplaceAll(twoSockets, "\n", "\r\n"),
		"UTF-16":      wide,
		"Latin-1":     strings.Replace(twoSockets, "UTF-8", "ISO-8859-1", 1) + "<!-- \xe9 -->",
		"blank lines": "\n\n" + twoSockets + "\n\n",
		"version 3":   strings.Replace(twoSockets, `version="2.0"`, `version="3.0"`, 1),
	} {
		assert.Equal(t, parse(t, twoSockets), parse(t, text), name)
	}
}

func TestBadFilesAreExplained(t *testing.T) {
	swap := func(from, to string) string { return strings.ReplaceAll(twoSockets, from, to) }
	for want, text := range map[string]string{
		"it is empty":                  " \n",
		"it is not XML":                "Machine (252GB total)\n",
		"it is compressed":             "\x1f\x8b\x08",
		`the root "system"`:            `<system version="1"><cpu/></system>`,
		"no NVIDIA GPU":                swap("10de", "8086"),
		`version "4.0" is not`:         swap(`"2.0"`, `"4.0"`),
		"line 5: the cpuset of":        swap(`os_index="0" cpuset="0x0000000f">`, `cpuset="0-3">`),
		"not well-formed":              swap("</topology>", "</object>"),
		"not an address of its own":    swap("0000:81", "0000:0b"),
		"CPUs 1 belong to two cores":   swap(`"0x0000000c"`, `"0x0000000e"`),
		"3 values for 2 objects":       withMatrix(twoSockets, `type="NUMANode"`, "0 8", "10 20 20"),
		`the value "x"`:                withMatrix(twoSockets, `type="NUMANode"`, "0", "x"),
		`os_index "x"`:                 swap(`os_index="8"`, `os_index="x"`),
		"deeper than the limit of 64":  "<topology>" + strings.Repeat("<object>", 100000),
		"larger than the limit of 16 ": twoSockets + strings.Repeat(" ", topology.MaxFileBytes),
	} {
		_, err := topology.Parse(strings.NewReader(text), vendors.Makers)
		assert.ErrorContains(t, err, want)
	}
	_, err := topology.ReadFile("/dev/zero", vendors.Makers)
	assert.ErrorContains(t, err, "larger than the limit")
}

func TestEveryTruncationIsNamed(t *testing.T) {
	for n := 1; n < len(strings.TrimSpace(hwloc1)); n++ {
		_, err := topology.Parse(strings.NewReader(hwloc1[:n]), vendors.Makers)
		require.ErrorContains(t, err, "truncated", "after %d bytes", n)
	}
}

func withMatrix(file, attributes, indexes, values string) string {
	return strings.Replace(file, "</topology>", fmt.Sprintf(
		"<distances2 %s><indexes>%s</indexes><u64values>%s</u64values></distances2></topology>", attributes, indexes, values), 1)
}

func TestDistancesFollowTheFile(t *testing.T) {
	m := parse(t, withMatrix(twoSockets, `type="NUMANode" name="NUMALatency"`, "8 0", "10 40 20 10"))
	assert.Equal(t, topology.Near, m.Distance(&m.GPUs[0].Device, cpuset.Of(0, 64)))
	assert.Equal(t, 30*topology.LatencyWeight+1, m.Distance(&m.GPUs[0].Device, cpuset.Of(0)))
	assert.Equal(t, 10*topology.LatencyWeight+1, m.Distance(&m.GPUs[1].Device, cpuset.Of(64)))
}

func names(nics []topology.NIC) string { return cmp.Or(strings.Join(topology.NamesOf(nics), ","), "-") }

func TestRecordedMachinesGiveTheRecordedAnswers(t *testing.T) {
	want := map[string][]string{}
	for _, row := range fakesys.Table(t, "expected.tsv") {
		if file := row["file"]; strings.HasSuffix(file, ".xml") && row["vendor"] != "" {
			card := []string{row["vendor"], row["pci_bus_id"], row["numa_node"], row["local_cpus"], row["nearest_nics"]}
			want[file] = append(want[file], fmt.Sprint(card)+row["amd_index"])
		}
	}
	require.NotEmpty(t, want)
	for file, rows := range want {
		m, err := topology.ReadFile(fakesys.Recording(t, file), vendors.Makers)
		require.NoError(t, err)
		cards := map[string][]string{}
		for index, g := range m.GPUs {
			card := fmt.Sprint([]any{g.Vendor, g.PCIBusID, g.NUMANode, cpuset.Of(g.CPUs...), names(m.Nearest(&g.Device, m.ComputeNICs()))})
			cards[card] = append(cards[card], fmt.Sprint(index))
		}
		var got []string
		for card, indices := range cards {
			if slices.Contains(rows, card+"-") { // the file has no indices
				indices = []string{"-"}
			}
			got = append(got, card+strings.Join(indices, ","))
		}
		assert.ElementsMatch(t, rows, got, file)
	}
}

func TestEveryRecordedCardIsFoundWithItsState(t *testing.T) {
	want := map[string][]string{}
	for _, row := range fakesys.Table(t, "nics.tsv") {
		if file, states := row["file"], row["port_states"]; strings.HasSuffix(file, ".xml") {
			live := states == "-" || strings.Contains(states, "4")
			want[file] = append(want[file], fmt.Sprintln(row["name"], row["pci_bus_id"], row["kind"], row["numa_node"], live))
		}
	}
	for file, cards := range want {
		m, err := topology.ReadFile(fakesys.Recording(t, file), vendors.Makers)
		require.NoError(t, err)
		var got []string
		for _, n := range m.NICs {
			kind := cmp.Or(map[topology.Fabric]string{topology.Slingshot: "slingshot", topology.EFA: "efa"}[n.Fabric], "verbs")
			got = append(got, fmt.Sprintln(n.Name, n.PCIBusID, kind, n.NUMANode, n.Live()))
		}
		assert.ElementsMatch(t, cards, got, file)
	}
}

func TestRecordedMachinesHaveTheirCachesLatenciesAndLinks(t *testing.T) {
	for file, want := range map[string]string{
		"crossed.xml":                    "2 sockets, 4 caches, latency 12, 1 links",
		"lopsided-hwloc1.xml":            "2 sockets, 2 caches, latency 21, 0 links",
		"amd-dies.xml":                   "1 sockets, 4 caches, latency 12, 3 links",
		"psmgmt-juwels-booster.xml":      "2 sockets, 16 caches, latency 12, 0 links",
		"mpibind-coral-butte-hwloc1.xml": "2 sockets, 22 caches, latency 40, 0 links",
		"flux-ipa20.xml":                 "2 sockets, 2 caches, latency 12, 3 links",
		"hwloc-nvidiaDGX2.xml":           "2 sockets, 2 caches, latency 21, 15 links",
		"hwloc-nvidiaDGX2-v3.xml":        "2 sockets, 2 caches, latency 21, 15 links",
		"flux-tuolumne-TPX.xml":          "4 sockets, 12 caches, latency 32, 11 links",
	} {
		t.Run(file, func(t *testing.T) {
			m, err := topology.ReadFile(fakesys.Recording(t, file), vendors.Makers)
			require.NoError(t, err)
			assert.Equal(t, want, fmt.Sprintf("%d sockets, %d caches, latency %d, %d links", len(m.Sockets), len(m.Caches),
				m.Latency[[2]int{0, m.Domains[1].ID}], len(m.GPUs[0].Links)), file)
		})
	}
}

func TestRecordedSysfsHasOneCardOnPCI(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, exec.Command("tar", "-xf", fakesys.Recording(t, "hwloc-sysfs-mlx4.tar.bz2"), "-C", dir, "--strip-components=1").Run())
	m := topology.System(dir).Survey(cpuset.Range(0, 15), nil, true)
	require.Equal(t, "mlx4_0", names(m.NICs))
	assert.Equal(t, "0000:82:00.0 1 [1] 56 [pci0000:80 0000:80:02.2]",
		fmt.Sprint(m.NICs[0].PCIBusID, " ", m.NICs[0].NUMANode, m.NICs[0].Ports, m.NICs[0].Speed, m.Bridges["0000:82:00.0"]))
	assert.Equal(t, "[0-7 8-15] [0-7 8-15] 21", fmt.Sprint(m.Sockets, m.Caches, m.Latency[[2]int{0, 1}]))
}

func TestNearestCardsAreLiveAndOfTheMainFabric(t *testing.T) {
	gpu := fakesys.GPU{Bus: "0000:13:00.0", Switch: "0000:10:00.0"}
	beside := fakesys.NIC{Name: "mlx5_0", Bus: "0000:14:00.0", Switch: gpu.Switch}
	others := []fakesys.NIC{
		{Name: "mlx5_10", Bus: "0000:21:00.0", NUMANode: 1}, {Name: "mlx5_2", Bus: "0000:22:00.0", NUMANode: 1},
		{Name: "mlx5_3", Bus: "0000:81:00.0", NUMANode: 2},
	}
	for name, c := range map[string]struct {
		change func(*fakesys.NIC)
		want   string
	}{
		"on the same switch": {func(*fakesys.NIC) {}, "mlx5_0"},
		"down":               {func(n *fakesys.NIC) { n.Down = true }, "mlx5_2,mlx5_10"},
		"slow":               {func(n *fakesys.NIC) { n.Rate = 100 }, "mlx5_2,mlx5_10"},
		"RoCE":               {func(n *fakesys.NIC) { n.Ethernet = true }, "mlx5_2,mlx5_10"},
		"one Slingshot card": {func(n *fakesys.NIC) { n.Name = "hsn0" }, "mlx5_2,mlx5_10"},
	} {
		card := beside
		c.change(&card)
		s := topology.System(fakesys.Node{
			Sockets: []string{"0-1", "2"}, Domains: []string{"0", "1", "2"}, GPUs: []fakesys.GPU{gpu}, NICs: append(others, card),
		}.Root(t))
		d := s.Locate(devmap.Device{PCIBusID: gpu.Bus})
		m := s.Survey(cpuset.Range(0, 2), []devmap.Device{d}, false)
		assert.Equal(t, c.want, names(m.Nearest(&d, m.ComputeNICs())), name)
	}
}

func TestGPUsAreLocatedThroughSysfs(t *testing.T) {
	s := topology.System(fakesys.Node{
		Domains: []string{"0-1,4-5", "2-3,6-7"}, Cores: []string{"0,4", "1,5"},
		GPUs: []fakesys.GPU{
			{Bus: "0000:3b:00.0", NUMANode: 1}, {Bus: "0000:3c:00.0", NUMANode: -1}, {Bus: "0000:3d:00.0", Denied: true},
		},
	}.Root(t))
	first := s.Locate(devmap.Device{PCIBusID: "00000000:3B:00.0"})
	assert.Equal(t, devmap.Device{PCIBusID: "0000:3b:00.0", NUMANode: 1, CPUs: []int{2, 3, 6, 7}}, first)
	for _, bus := range []string{"0000:3c:00.0", "0000:99:00.0", ""} {
		assert.Equal(t, devmap.Device{PCIBusID: bus, NUMANode: -1}, s.Locate(devmap.Device{PCIBusID: bus}))
	}
	assert.Equal(t, "[0,4 1,5 2]", fmt.Sprint(s.Cores(cpuset.Of(0, 1, 2, 4))))
	assert.Equal(t, "[{0 0-1,4-5} {1 2-3,6-7}]", fmt.Sprint(s.Survey(cpuset.Of(0), nil, false).Domains))
}

func FuzzParse(f *testing.F) {
	f.Add(twoSockets)
	f.Add(hwloc1)
	f.Fuzz(func(t *testing.T, text string) {
		m, err := topology.Parse(strings.NewReader(text), vendors.Makers)
		if err != nil {
			return
		}
		require.NotEmpty(t, m.GPUs)
		var all cpuset.Set
		for _, core := range m.Cores {
			require.False(t, core.Overlaps(all))
			all = all.Union(core)
		}
		require.True(t, all.Equal(m.CPUs))
	})
}
