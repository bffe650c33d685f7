package amd

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/taenv/taenv/devmap"
	"github.com/taenv/taenv/internal/cpuset"
	"github.com/taenv/taenv/internal/node/topology"
)

// recognise tells the GPUs of an hwloc file from AMD's other devices.
func recognise(c topology.Candidate) (topology.GPU, bool) {
	const display, plainVGA, accelerator = "03", "0300", "1200"
	gpu := c.GPU
	gpu.Device = narrowToCache(c.Board, gpu.Device)
	gpu.UUID = ""
	if id, err := strconv.ParseUint(c.UUID, 16, 64); err == nil && id != 0 {
		gpu.UUID = uuidOf(id, c.Partition)
	}
	isConsole := c.Class == plainVGA && !c.Computes // servers have old ATI chips for that
	return gpu, !isConsole && (strings.HasPrefix(c.Class, display) || c.Class == accelerator)
}

// uuidOf returns the UUID of an AMD GPU as ROCr writes it. The partitions of a card may all have the card's id, so
// those after the first get their number added.
func uuidOf(id uint64, partition int) string {
	if partition == 0 {
		return fmt.Sprintf("GPU-%016x", id)
	}
	return fmt.Sprintf("GPU-%016x/%d", id, partition)
}

// On the board of Frontier and LUMI, each MI250X die is wired to one L3 cache of 8 cores, though the firmware names only
// the NUMA node. The list has the die's bus for each cache in turn. CPU n+64 is the second thread of core n.
const ex235a = "HPE CRAY EX235A"

var ex235aBuses = []string{"d1", "d6", "c9", "ce", "d9", "de", "c1", "c6"}

// narrowToCache returns a GPU with only the CPUs of its L3 cache as local ones, on a board whose wiring is known.
func narrowToCache(board string, d devmap.Device) devmap.Device {
	cache := slices.IndexFunc(ex235aBuses, func(bus string) bool { return d.PCIBusID == "0000:"+bus+":00.0" })
	if board != ex235a || cache < 0 {
		return d
	}
	wired := cpuset.Range(8*cache, 8*cache+7).Union(cpuset.Range(64+8*cache, 64+8*cache+7))
	if local := wired.Intersect(cpuset.Of(d.CPUs...)); !local.Empty() {
		d.CPUs = local.List()
	}
	return d
}
