package amd

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/taenv/taenv/internal/cpuset"
	"github.com/taenv/taenv/internal/node/discover"
	"github.com/taenv/taenv/internal/node/topology"
	"github.com/taenv/taenv/internal/testing/fakesys"
)

// fourCards is a node whose GPUs are not in bus order.
func fourCards() fakesys.Node {
	return fakesys.Node{Domains: []string{"0-3", "4-7"}, AMD: []fakesys.AMDGPU{
		{Bus: "0000:63:00.0", ID: 0xa1, Bytes: 64 << 30, Links: []int{2}},
		{Bus: "0000:03:00.0", ID: 0xb2, Bytes: 64 << 30, Links: []int{3}},
		{Bus: "0001:e3:00.0", ID: 0xc3, Bytes: 64 << 30, Links: []int{0}, NUMANode: 1},
		{Bus: "0001:83:00.0", ID: 0xd4, Bytes: 64 << 30, Links: []int{1}, NUMANode: 1},
	}}
}

// setVariables leaves the test with exactly these of the runtime's variables, each given as NAME=value.
func setVariables(t *testing.T, pairs ...string) {
	for _, name := range []string{rocrVariable, hipVariable, cudaVariable} {
		t.Setenv(name, "")
		require.NoError(t, os.Unsetenv(name))
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

func listIn(t *testing.T, root string) (discover.Inventory, error) {
	t.Setenv("TA_FS_ROOT", root)
	return list(discover.Want{Links: true})
}

func buses(inv discover.Inventory) (all []string) {
	for _, d := range inv.Visible {
		all = append(all, d.PCIBusID)
	}
	return all
}

// refuse makes device files fail to open, by the ends of their names.
func refuse(t *testing.T, errors map[string]unix.Errno) {
	open := openDevice
	t.Cleanup(func() { openDevice = open })
	openDevice = func(path string) error {
		if errno := errors[filepath.Base(path)]; errno != 0 {
			return &fs.PathError{Op: "open", Path: path, Err: errno}
		}
		return open(path)
	}
}

func TestGPUsAreNumberedAsKFDListsThem(t *testing.T) {
	setVariables(t)
	inv, err := listIn(t, fourCards().Root(t))
	require.NoError(t, err)
	assert.Equal(t, []string{"0000:63:00.0", "0000:03:00.0", "0001:e3:00.0", "0001:83:00.0"}, buses(inv))
	third := inv.Visible[2]
	assert.Equal(t, "GPU-00000000000000c3 AMD gfx90a 1 [4 5 6 7] map[GPU-00000000000000a1:50000]",
		fmt.Sprintf("%s %s %d %v %v", third.UUID, third.Name, third.NUMANode, third.CPUs, third.Links))
	assert.Equal(t, int64(64<<30), inv.Traits[third.UUID].Bytes)
}

func TestInheritedVariablesAreResolvedAndNeverFilterTwice(t *testing.T) {
	root := fourCards().Root(t)
	for inherited, want := range map[string]string{
		"ROCR_VISIBLE_DEVICES=3,1":                                  "3,1",
		"HIP_VISIBLE_DEVICES=2 CUDA_VISIBLE_DEVICES=0":              "2",
		"CUDA_VISIBLE_DEVICES=2,3":                                  "2,3",
		"ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1":            "3",
		"ROCR_VISIBLE_DEVICES=1,2,3 CUDA_VISIBLE_DEVICES=1,2,3":     "2,3",
		"ROCR_VISIBLE_DEVICES=GPU-00000000000000C3,0":               "2,0",
		"ROCR_VISIBLE_DEVICES=0,1,2,3 CUDA_VISIBLE_DEVICES=0,1,2,3": "0,1,2,3",
	} {
		setVariables(t, strings.Fields(inherited)...)
		inv, err := listIn(t, root)
		require.NoError(t, err, inherited)
		assert.Equal(t, want, strings.Join(inv.Selectors, ","), inherited)
		assert.Len(t, inv.Hidden, 4-len(inv.Visible), inherited)

		last := len(inv.Visible) - 1
		setVariables(t, append(strings.Fields(inherited), selectGPUs(inv, []int{last})...)...)
		again, err := listIn(t, root)
		require.NoError(t, err, inherited)
		assert.Equal(t, buses(inv)[last:], buses(again), inherited)
		assert.Empty(t, again.Warnings, inherited)
	}
}

func TestMisleadingVariablesAreExplained(t *testing.T) {
	root := fourCards().Root(t)
	for inherited, want := range map[string]string{
		"ROCR_VISIBLE_DEVICES=3 CUDA_VISIBLE_DEVICES=3":         "unset CUDA_VISIBLE_DEVICES, so that the GPUs are not filtered twice",
		"ROCR_VISIBLE_DEVICES=1,2,3 CUDA_VISIBLE_DEVICES=1,2,3": `is read only up to "3", since it counts from 0 among the 3`,
		"ROCR_VISIBLE_DEVICES=0-3":                              "hides every GPU: list different indices from 0 to 3",
		"ROCR_VISIBLE_DEVICES=1,,2":                             "the runtime refuses to start",
		"HIP_VISIBLE_DEVICES=1,9,2":                             `is read only up to "9"`,
	} {
		setVariables(t, strings.Fields(inherited)...)
		inv, err := listIn(t, root)
		assert.Contains(t, fmt.Sprint(err, inv.Warnings), want)
	}
}

func TestARankWithNoGPUSeesNone(t *testing.T) {
	setVariables(t, selectGPUs(discover.Inventory{}, nil)...)
	_, err := listIn(t, fourCards().Root(t))
	assert.ErrorContains(t, err, "hides every GPU")
}

func TestPartitionsHaveTheirCardsAddressAndNamesOfTheirOwn(t *testing.T) {
	setVariables(t)
	inv, err := listIn(t, fakesys.Node{AMD: []fakesys.AMDGPU{
		{Bus: "0000:0a:00.0", ID: 0xa1, Partitions: 2}, {Bus: "0001:02:00.0", Partitions: 2}, // as MI300X, and as MI300A
	}}.Root(t))
	require.NoError(t, err)
	var got []string
	for _, d := range inv.Visible {
		got = append(got, d.PCIBusID+" "+d.UUID)
	}
	assert.Equal(t, []string{
		"0000:0a:00.0 GPU-00000000000000a1", "0000:0a:00.0 GPU-00000000000000a1/1",
		"0001:02:00.0 AMD-0001:02:00.0/0", "0001:02:00.0 AMD-0001:02:00.0/1",
	}, got)
	assert.Equal(t, "3", inv.Selection([]int{3}))
	assert.False(t, Vendor.MPS, "under MPS, UUIDs would be the selectors, and ROCr does not read these")
}

func TestFrontiersDiesAreLocalToOneCache(t *testing.T) {
	gpus, err := listGPUs(topology.System(fakesys.Node{
		Domains: []string{"0-15,64-79"}, AMD: []fakesys.AMDGPU{{Bus: "0000:d1:00.0"}, {Bus: "0000:d6:00.0"}},
		Files: map[string]string{"sys/class/dmi/id/board_name": "HPE CRAY EX235A"},
	}.Root(t)))
	require.NoError(t, err)
	assert.Equal(t, "0-7,64-71 8-15,72-79", fmt.Sprint(cpuset.Of(gpus[0].CPUs...), cpuset.Of(gpus[1].CPUs...)))
}

func TestGPUsThatCannotBeOpenedAreSkippedOrStopAll(t *testing.T) {
	setVariables(t)
	root := fourCards().Root(t)
	for want, errors := range map[string]map[string]unix.Errno{
		"[0001:e3:00.0 0001:83:00.0] <nil>": {"renderD128": unix.EPERM, "renderD129": unix.ENOENT},
		"join the group that owns the file": {"renderD130": unix.EACCES},
		"ask the scheduler for GPUs":        {"kfd": unix.EPERM},
		"no AMD GPU has a file":             {"renderD128": unix.EPERM, "renderD129": unix.EPERM, "renderD130": unix.EPERM, "renderD131": unix.EPERM},
	} {
		t.Run(want, func(t *testing.T) {
			refuse(t, errors)
			inv, err := listIn(t, root)
			assert.Contains(t, fmt.Sprint(buses(inv), err), want)
		})
	}
}

func TestADamagedTreeNeverGivesAWrongGPU(t *testing.T) {
	setVariables(t)
	root := fourCards().Root(t)
	whole, err := listIn(t, root)
	require.NoError(t, err)
	check := func(damage string) {
		inv, err := listIn(t, root)
		if err != nil {
			require.ErrorContains(t, err, "the AMD GPUs cannot be numbered", damage)
			return
		}
		require.Len(t, inv.Visible, len(whole.Visible), damage)
		for i, d := range inv.Visible {
			right := whole.Visible[i]
			require.Contains(t, []string{"", right.PCIBusID}, d.PCIBusID, damage)
			require.Contains(t, []int{-1, right.NUMANode}, d.NUMANode, damage)
			require.True(t, cpuset.Of(d.CPUs...).Within(cpuset.Of(right.CPUs...)), damage)
			require.True(t, d.UUID == right.UUID || strings.HasPrefix(d.UUID, "AMD-"), damage)
			require.Contains(t, []int64{0, 64 << 30}, inv.Traits[d.UUID].Bytes, damage)
		}
	}
	require.NoError(t, filepath.WalkDir(root+"/sys", func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		if !entry.Type().IsRegular() {
			return nil
		}
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, other := range []string{"", "\x00\xff junk\n", string(text[:len(text)/2]), string(text[:max(len(text)-2, 0)])} {
			require.NoError(t, os.WriteFile(path, []byte(other), 0o666))
			check(fmt.Sprintf("%s holds %q", path, other))
		}
		require.NoError(t, os.Remove(path))
		check(path + " is missing")
		return os.WriteFile(path, text, 0o666)
	}))
	require.NoError(t, os.RemoveAll(root+nodes+"3"))
	_, err = listIn(t, root)
	assert.ErrorContains(t, err, "nodes/3/properties")
}

func TestRecordedMachines(t *testing.T) {
	answers := fakesys.Table(t, "rocm-visible-devices.tsv")
	cards := fakesys.Table(t, "expected.tsv")
	checked := 0
	for _, archive := range fakesys.Recordings(t, "kfd-*.tar.gz") {
		name := strings.TrimSuffix(filepath.Base(archive), ".tar.gz")
		system := topology.System(fakesys.RecordedKFD(t, name))
		all, err := listGPUs(system)
		require.NoError(t, err)
		t.Run(name+" is numbered as by ROCr", func(t *testing.T) { checkCards(t, all, cards, name) })
		for _, row := range answers {
			if row["tree"] == name {
				checked++
				t.Run(name+" "+row["api"]+" "+row["environment"], func(t *testing.T) { checkAnswer(t, system, all, row) })
			}
		}
	}
	assert.Len(t, answers, checked)
}

func checkCards(t *testing.T, all []GPU, rows []map[string]string, name string) {
	want, got := map[string]string{}, map[string]string{}
	for _, row := range rows {
		if row["file"] == name+".tar.gz" {
			want[row["pci_bus_id"]+" on "+row["numa_node"]] = "," + row["amd_index"]
		}
	}
	for index, gpu := range all {
		got[fmt.Sprint(gpu.PCIBusID, " on ", gpu.NUMANode)] += fmt.Sprint(",", index)
	}
	assert.Equal(t, want, got)
}

// checkAnswer compares what we make of some variables with what AMD's runtime made of them.
func checkAnswer(t *testing.T, system topology.System, all []GPU, row map[string]string) {
	var variables map[string]string
	require.NoError(t, json.Unmarshal([]byte(row["environment"]), &variables))
	setVariables(t)
	for name, value := range variables {
		if row["api"] == "hip" || name == rocrVariable { // ROCr alone reads no other
			t.Setenv(name, value)
		}
	}
	denied := map[string]unix.Errno{}
	for entry := range strings.FieldsSeq(strings.ReplaceAll(variables["FAKEKFD_DENY"], ",", " ")) {
		minor, number, _ := strings.Cut(entry, ":")
		errno, _ := strconv.Atoi(number)
		denied["renderD"+minor] = unix.Errno(errno)
	}
	refuse(t, denied)

	inv, err := listIn(t, string(system))
	if want := row["result"]; want == "none" || strings.Contains(want, "=") { // the runtime's call failed
		require.Error(t, err)
		return
	}
	require.NoError(t, err)
	var got []string
	for _, d := range inv.Visible {
		got = append(got, strconv.Itoa(slices.IndexFunc(all, func(gpu GPU) bool { return gpu.UUID == d.UUID })))
	}
	assert.Equal(t, row["result"], strings.Join(got, ","))
}
