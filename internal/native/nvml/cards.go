// Package nvml calls NVIDIA's management library, through go-nvml. No other package may import go-nvml, and the library
// must not import this one: go-nvml needs lazy binding, which users' programs could not be asked to keep.
package nvml

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/taenv/taenv/devmap"
)

// Card is a physical GPU.
type Card struct {
	devmap.Device
	MIG    bool
	Offers []devmap.Device // what programs can use of it: itself, or its MIG slices
}

// Cards returns the cards in bus order, and whether NVML could describe them all. A lone card's name is left out unless
// withNames is set.
func Cards(withNames bool) ([]Card, bool) {
	if start() != nil {
		return nil, false
	}
	count, ret := nvml.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return nil, false
	}
	cards := make([]Card, count)
	for i := range cards {
		handle, ret := nvml.DeviceGetHandleByIndex(i)
		if ret != nvml.SUCCESS || !cards[i].read(handle, withNames || count > 1) {
			return nil, false
		}
	}
	slices.SortStableFunc(cards, func(a, b Card) int { return strings.Compare(a.PCIBusID, b.PCIBusID) })
	return cards, true
}

var modes = map[nvml.ComputeMode]devmap.Mode{
	nvml.COMPUTEMODE_EXCLUSIVE_PROCESS: devmap.ModeExclusive, nvml.COMPUTEMODE_PROHIBITED: devmap.ModeProhibited,
}

func (c *Card) read(handle nvml.Device, withName bool) bool {
	pci, pciRet := handle.GetPciInfo()
	mode, modeRet := handle.GetComputeMode()
	c.PCIBusID, c.NUMANode, c.Mode = fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device), -1, modes[mode]
	if pciRet != nvml.SUCCESS || modeRet != nvml.SUCCESS && modeRet != nvml.ERROR_NOT_SUPPORTED || !identify(&c.Device, handle, withName) {
		return false
	}
	if has("nvmlDeviceGetMigMode") {
		current, _, ret := handle.GetMigMode()
		if ret != nvml.SUCCESS && ret != nvml.ERROR_NOT_SUPPORTED {
			return false
		}
		c.MIG = ret == nvml.SUCCESS && current == nvml.DEVICE_MIG_ENABLE
	}
	if !c.MIG {
		c.Offers = []devmap.Device{c.Device}
		return true
	}
	most, ret := handle.GetMaxMigDeviceCount()
	for i := range most {
		// Some indices are unused, and a cgroup denies others.
		if handle, ret := handle.GetMigDeviceHandleByIndex(i); ret == nvml.SUCCESS {
			slice := c.Device
			if !identify(&slice, handle, withName) {
				return false
			}
			c.Offers = append(c.Offers, slice)
		}
	}
	return ret == nvml.SUCCESS
}

func identify(d *devmap.Device, handle nvml.Device, withName bool) bool {
	var ret nvml.Return
	if d.UUID, ret = handle.GetUUID(); ret == nvml.SUCCESS && withName {
		d.Name, ret = handle.GetName()
	}
	return ret == nvml.SUCCESS
}

// start starts NVML, once, and leaves it running.
var start = sync.OnceValue(func() error {
	switch ret := nvml.Init(); ret {
	case nvml.SUCCESS:
		return nil
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return errors.New("NVML (libnvidia-ml.so.1) was not found")
	default:
		return fmt.Errorf("NVML did not start: %w", ret)
	}
})

// has reports whether the started NVML has a version of symbol that go-nvml would call. Calling one that it lacks
// would end the process.
func has(symbol string) bool {
	return slices.ContainsFunc([]string{"", "_v2", "_v3"}, func(version string) bool {
		return nvml.Extensions().LookupSymbol(symbol+version) == nil
	})
}
