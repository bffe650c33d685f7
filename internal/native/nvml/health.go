package nvml

import (
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Health is what NVML has on record about a card. A figure that the card did not give is zero.
type Health struct {
	Records []string // what the card gave figures about

	Lost                        bool   // it has stopped answering
	UncorrectedErrors           uint64 // since the driver was loaded
	RepairFailed, RepairPending bool   // the remapping of rows or, before Ampere, the retiring of pages
	Lanes, MostLanes            int    // of its PCIe link: now, and the most that both card and slot allow
	Slowdowns                   []string
}

// Health asks about the device's card.
func (d *Device) Health() (h Health) {
	answered := func(returns ...nvml.Return) bool {
		h.Lost = h.Lost || slices.Contains(returns, nvml.ERROR_GPU_IS_LOST)
		return !slices.ContainsFunc(returns, func(ret nvml.Return) bool { return ret != nvml.SUCCESS })
	}
	if has("nvmlDeviceGetTotalEccErrors") {
		count, ret := d.card.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
		if answered(ret) {
			h.Records, h.UncorrectedErrors = append(h.Records, "ECC"), count
		}
	}
	const repairs = "row remapping"
	if has("nvmlDeviceGetRemappedRows") {
		if _, _, pending, failed, ret := d.card.GetRemappedRows(); answered(ret) {
			h.Records, h.RepairPending, h.RepairFailed = append(h.Records, repairs), pending, failed
		}
	}
	if !slices.Contains(h.Records, repairs) && has("nvmlDeviceGetRetiredPagesPendingStatus") {
		if pending, ret := d.card.GetRetiredPagesPendingStatus(); answered(ret) {
			h.Records, h.RepairPending = append(h.Records, repairs), pending == nvml.FEATURE_ENABLED
		}
	}
	if has("nvmlDeviceGetCurrPcieLinkWidth") && has("nvmlDeviceGetMaxPcieLinkWidth") {
		lanes, ret := d.card.GetCurrPcieLinkWidth()
		if most, mostRet := d.card.GetMaxPcieLinkWidth(); answered(ret, mostRet) && lanes > 0 {
			h.Records, h.Lanes, h.MostLanes = append(h.Records, "PCIe width"), lanes, most
		}
	}
	if reasons, known := d.Slowdowns(); known {
		h.Records, h.Slowdowns = append(h.Records, "clocks"), reasons
	}
	return h
}
