package visible

import (
	_ "embed"
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// measured holds what a real driver made of many values, on a machine whose one GPU is theGPU.
//
//go:embed testdata/visible-devices.tsv
var measured string

const theGPU = "GPU-0ba4735a-d345-a7f1-a419-c5e4d7b9e9a9"

var four = []string{"GPU-aa00", "GPU-ab00", "GPU-c000", "GPU-d000"}

func TestAgreesWithARealDriver(t *testing.T) {
	_, table, _ := strings.Cut(measured, "value\tcuInit\tdevices\n")
	rows := strings.Split(strings.TrimSpace(table), "\n")
	require.Len(t, rows, 51)
	for _, row := range rows {
		cells := strings.Split(row, "\t")
		var value string
		require.NoError(t, json.Unmarshal([]byte(cells[0]), &value))
		chosen, fault := Narrow(value, []string{theGPU})
		assert.Equal(t, cells[2], strconv.Itoa(len(chosen)), row)
		assert.Equal(t, cells[1] == "INVALID_DEVICE", strings.Contains(fault, "refuses to start"), row)
		if len(chosen) == 0 {
			assert.NotEmpty(t, fault, row)
		}
	}
}

func TestResolve(t *testing.T) {
	for value, want := range map[string][]int{
		"3,1": {3, 1}, "2,7,1": {2}, "GPU-D,GPU-ab": {3, 1}, "GPU-a": nil, "1,GPU-c": {1}, "MIG-e": {4}, "4": nil,
	} {
		assert.Equal(t, want, Resolve(value, append(four[:4:4], "MIG-e000"), 4), value)
	}
}

func TestExplain(t *testing.T) {
	const write = "write CUDA_VISIBLE_DEVICES="
	for value, want := range map[string]string{
		"0,1": "", "3, 1": "", "0,": "", "0\r": "", "2,-1": "", "GPU-c,GPU-D": "",
		"":           "is empty, which hides every GPU",
		"-1":         "hides every GPU: ask the scheduler",
		"NoDevFiles": "hides every GPU: ask the scheduler",
		"all":        "unset it to see them all",
		"0,0":        "names a GPU twice, so the CUDA driver refuses to start: " + write + "0",
		"0-3":        "is read by the driver as just 0: " + write + "0,1,2,3",
		"0 1":        write + "0,1",
		"1;2":        write + "1,2",
		"[0]":        "cannot read its first entry: " + write + "0",
		"[0, 1]":     write + "0,1",
		`"0,1"`:      write + "0,1",
		",2":         write + "2",
		"0,,2":       write + "0,2",
		"gpu-c0":     write + "GPU-c0",
		"0,GPU-c":    "as just 0: list indices or UUIDs",
		"0,abc":      "as just 0: list indices or UUIDs",
		"0,7,1":      "gives only 1 of its 3 entries, because the driver stops at 7",
		"7":          "hides every GPU, because the driver stops at 7",
		"GPU-f":      "stops at GPU-f",
		theGPU[4:]:   write + theGPU,
		"\x1b[2J":    `CUDA_VISIBLE_DEVICES="\x1b[2J" hides`,
	} {
		_, got := Narrow(value, four)
		assert.Equal(t, want == "", got == "", "%q: %s", value, got)
		assert.Contains(t, got, want)
	}
	assert.Empty(t, Explain("0", 0), "a machine without GPUs is not the variable's fault")
	assert.Contains(t, Explain("MIG-a,MIG-b", 1), "only its first MIG slice")
}

func TestExplainOrder(t *testing.T) {
	assert.Empty(t, ExplainOrder("PCI_BUS_ID")+ExplainOrder("FASTEST_FIRST"))
	for _, value := range []string{"pci_bus_id", "", "PCI"} {
		assert.Contains(t, ExplainOrder(value), "write PCI_BUS_ID or FASTEST_FIRST")
	}
}

// FuzzExplain checks that advice, once followed, is never criticised again but for naming GPUs that are not there.
func FuzzExplain(f *testing.F) {
	for _, seed := range []string{"0-3", "[0, 1]", "gpu-aa,GPU-ab", "0,0", "1,-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		_, message := Narrow(value, four)
		require.Less(t, len(message), 4000)
		const lead = ": write " + Variable + "="
		if at := strings.LastIndex(message, lead); at >= 0 && !strings.Contains(value, lead) {
			advice := message[at+len(lead):]
			if len(advice) < 200 {
				require.NotContains(t, Explain(advice, strings.Count(advice, ",")+1), "write", value)
			}
		}
	})
}
