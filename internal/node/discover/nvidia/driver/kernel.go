package driver

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/taenv/taenv/devmap"
	"github.com/taenv/taenv/internal/node/topology"
)

// kernelGPUs is where the kernel driver has a folder for each GPU.
const kernelGPUs = "/proc/driver/nvidia/gpus/"

// countGPUs returns how many GPUs NVIDIA's kernel driver has, whether or not this process may use them.
func countGPUs(s topology.System) int { return len(s.Names(kernelGPUs)) }

// mayOpenMoreGPUs reports whether this process may open the device files of more than n NVIDIA GPUs. It is much quicker
// than otherGPUs, which asks the kernel driver about each.
func mayOpenMoreGPUs(s topology.System, n int) bool {
	listed := countGPUs(s)
	for minor := 0; listed > n && minor < listed; minor++ {
		if mayOpenGPU(s, strconv.Itoa(minor)) {
			n--
		}
	}
	return n < 0
}

// mayOpenGPU uses access(2), which applies device cgroups as well as file modes.
func mayOpenGPU(s topology.System, minor string) bool {
	return unix.Access(string(s)+"/dev/nvidia"+minor, unix.R_OK|unix.W_OK) == nil
}

// otherGPUs returns NVIDIA's GPUs, besides those given, whose device files this process may open. It knows them by bus id
// alone, and wakes none of them.
func otherGPUs(s topology.System, known []devmap.Device) []devmap.Device {
	var others []devmap.Device
	for _, name := range s.Names(kernelGPUs) { // every GPU of the machine
		bus := topology.BusID(name)
		if slices.ContainsFunc(known, func(d devmap.Device) bool { return d.PCIBusID == bus }) {
			continue
		}
		information := strings.Join(strings.Fields(s.Read(kernelGPUs+name+"/information")), " ")
		if strings.Contains(information, "GPU Excluded: Yes") {
			continue
		}
		_, rest, _ := strings.Cut(information, "Device Minor:")
		if minor := strings.Fields(rest); len(minor) > 0 && mayOpenGPU(s, minor[0]) {
			others = append(others, devmap.Device{PCIBusID: bus, NUMANode: -1})
		}
	}
	return others
}
