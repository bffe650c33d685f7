// Package amd finds AMD's GPUs in the files of their kernel driver. It needs no ROCm library.
package amd

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/taenv/taenv/internal/node/discover"
	"github.com/taenv/taenv/internal/node/topology"
	"github.com/taenv/taenv/internal/warning"
)

const name = "amd"

// Vendor is AMD.
var Vendor = discover.Vendor{
	Maker: topology.Maker{
		Name: name, Title: "AMD", PCIVendor: "1002",
		UUIDInfo: "AMDUUID", MemoryInfo: "RSMIVRAMSize", LinkMatrix: "XGMIBandwidth", IndexedBy: "rsmi", Recognise: recognise,
	},
	Backend: "rocm", Variable: rocrVariable, Link: "xGMI",
	FileCaveat: "A file does not say how ROCm numbers the GPUs: run plan on the node before you write a map.",

	Present: present, List: list, Select: selectGPUs, Narrow: narrow, Meters: newMeters,
}

func present() bool {
	system := topology.Local()
	for node := range countNodes(system) {
		// Only a GPU's node is hidden by a cgroup, and a damaged one is for List to explain.
		if p, err := readProperties(system, nodes+strconv.Itoa(node)); err != nil || p["simd_count"] > 0 {
			return true
		}
	}
	return false
}

// noDriver is a discover.ErrNoDriver with words of its own. GPUs that the user may not open count as absent, since many a laptop
// has one.
type noDriver string

func (e noDriver) Error() string { return string(e) }

func (noDriver) Is(target error) bool { return target == discover.ErrNoDriver }

// list returns the GPUs that a HIP program would see.
func list(want discover.Want) (inv discover.Inventory, err error) {
	system := topology.Local()
	if countNodes(system) == 0 {
		return inv, noDriver("no AMD GPU driver is loaded (/sys/class/kfd lists no GPU)")
	}
	// A container shows the host's sysfs even if it was given no GPU. A copy of a machine's files need not have /dev/kfd.
	switch err := openDevice(string(system) + "/dev/kfd"); {
	case errors.Is(err, fs.ErrNotExist) && system == "":
		return inv, noDriver("the node has AMD GPUs but no /dev/kfd (give a container --rocm, or --device /dev/kfd --device /dev/dri)")
	case errors.Is(err, fs.ErrPermission):
		return inv, noDriver(err.Error() + ", which stops ROCm from starting (ask the scheduler for GPUs, or join the group that owns " +
			"the file, render or video)")
	}
	gpus, err := listGPUs(system)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return inv, noDriver(err.Error())
	case err != nil:
		return inv, err
	case len(gpus) == 0:
		return inv, noDriver("no AMD GPU has a file in /dev/dri that can be opened (check that the job asked for GPUs, and that a " +
			"container was given them)")
	}
	ids := make([]string, len(gpus))
	for i, gpu := range gpus {
		ids[i] = gpu.UUID
	}
	chosen := filter(os.LookupEnv, ids)
	if len(chosen.Indices) == 0 {
		return inv, errors.New(chosen.Fault)
	}
	if want.Links {
		addLinks(system, gpus)
	}

	inv = discover.Inventory{Vendor: name, Traits: map[string]discover.Traits{}, Narrowed: chosen.Narrowed, Partial: true}
	for _, index := range chosen.Indices {
		inv.Visible, inv.Selectors = append(inv.Visible, gpus[index].Device), append(inv.Selectors, strconv.Itoa(index))
		inv.Traits[gpus[index].UUID] = discover.Traits{Bytes: gpus[index].Bytes}
	}
	for index, gpu := range gpus {
		if !slices.Contains(chosen.Indices, index) {
			inv.Hidden = append(inv.Hidden, gpu.Device)
		}
	}
	if inv.Missing = chosen.Fault != ""; inv.Missing {
		inv.Warnings = append(inv.Warnings, warning.VisibleDevices.New(chosen.Fault))
	}
	return inv, nil
}

// selectGPUs chooses the GPUs with ROCR_VISIBLE_DEVICES. The variables that filter a second time are set to pass all that
// is left, since schedulers set them and frameworks read them.
func selectGPUs(from discover.Inventory, ordinals []int) []string {
	first, second := from.Selection(ordinals), make([]string, len(ordinals))
	for i := range second {
		second[i] = strconv.Itoa(i)
	}
	if len(ordinals) == 0 {
		first = "-1" // older runtimes take an empty list for no filter
	}
	variables := []string{rocrVariable + "=" + first}
	for _, variable := range []string{hipVariable, cudaVariable, "GPU_DEVICE_ORDINAL"} {
		variables = append(variables, variable+"="+strings.Join(second, ","))
	}
	return variables
}
