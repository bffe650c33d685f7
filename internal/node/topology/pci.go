package topology

import (
	"cmp"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/taenv/taenv/devmap"
)

const pciDevices = "/sys/bus/pci/devices/"

// Locate returns a device with its NUMA node and local CPUs filled in, and its bus id as sysfs spells it.
func (s System) Locate(d devmap.Device) devmap.Device {
	d.PCIBusID = BusID(d.PCIBusID)
	return s.locate(d, pciDevices+d.PCIBusID)
}

func (s System) locate(d devmap.Device, folder string) devmap.Device {
	d.NUMANode, d.CPUs = -1, nil
	if node, err := strconv.Atoi(s.Read(folder + "/numa_node")); err == nil && node >= 0 {
		if d.NUMANode, d.CPUs = node, s.cpus(folder+"/local_cpulist").List(); d.CPUs == nil {
			d = s.OnDomain(d, node)
		}
	}
	return d
}

// OnDomain returns a device that is attached to a NUMA node, with that node's CPUs as its local ones.
func (s System) OnDomain(d devmap.Device, id int) devmap.Device {
	d.NUMANode, d.CPUs = id, s.domainCPUs(id).List()
	return d
}

// bridges returns the PCI bridges above the device that a link in sysfs leads to.
func (s System) bridges(link string) []string {
	path, _ := filepath.EvalSymlinks(string(s) + link)
	_, below, _ := strings.Cut(path, "/sys/devices/")
	steps := strings.Split(below, "/")
	return steps[:len(steps)-1]
}

// Board returns the name of the machine's main board.
func (s System) Board() string {
	return cmp.Or(s.Read("/sys/class/dmi/id/board_name"), s.Read("/sys/devices/virtual/dmi/id/board_name"))
}
