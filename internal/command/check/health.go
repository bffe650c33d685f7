package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/native/nvml"
	"github.com/taenv/taenv/internal/native/nvprobe"
	"github.com/taenv/taenv/internal/warning"
)

const healthName = "health"

// health returns the test of what NVML has on record. It should follow the other tests, since an idle GPU narrows its link and
// has no reason to slow down.
func health(warnings []report.Warning) test {
	return test{name: healthName, needsGPU: true, run: func(_ context.Context, d *cudaenv.Device) (string, float64, error) {
		faults := lostCards(warnings)
		device, err := nvml.Open(d.Info().UUID)
		var asked []string
		if err == nil {
			h := device.Health()
			faults, asked = append(faultsOf(h), faults...), h.Records
		}
		switch {
		case faults != nil:
			return "", 0, errors.New(strings.Join(faults, ". Also, "))
		case err != nil:
			return "", 0, skip(err.Error())
		case asked == nil:
			return "", 0, skip("NVML keeps no such records of this GPU")
		}
		return "no fault in " + strings.Join(asked, ", "), 0, nil
	}}
}

// lostCards describes the node's GPUs that have fallen off the bus. No rank can have one of those, so all the others tell of it.
func lostCards(warnings []report.Warning) (faults []string) {
	if i := slices.IndexFunc(warnings, func(w report.Warning) bool { return w.Code == warning.LostDevice.Code }); i >= 0 {
		return []string{warnings[i].Message}
	}
	for index, card := range nvprobe.Cards() {
		if card.Lost {
			faults = append(faults, fmt.Sprintf("the driver has lost the node's GPU %d, as when a card falls off the bus; %s", index, drain))
		}
	}
	return faults
}

const (
	drain = "leave this node out, and tell its administrator"
	reset = "the GPU must be reset, so " + drain
)

func faultsOf(h nvml.Health) (faults []string) {
	note := func(found bool, format string, args ...any) {
		if found {
			faults = append(faults, fmt.Sprintf(format, args...))
		}
	}
	note(h.Lost, "the driver has lost this GPU, as when a card falls off the bus; %s", drain)
	note(h.UncorrectedErrors > 0, "its memory has had uncorrectable ECC errors (%d since the driver was loaded); %s", h.UncorrectedErrors, reset)
	note(h.RepairFailed, "row remapping has failed, so bad memory is still in use; the GPU may need replacing, so %s", drain)
	note(h.RepairPending, "row remapping or page retirement is pending for bad memory; %s", reset)
	note(h.Lanes < h.MostLanes, "its PCIe link has narrowed to x%d of x%d; the card may need reseating, so %s", h.Lanes, h.MostLanes, drain)
	note(slices.Contains(h.Slowdowns, nvml.Thermal), "it is in thermal slowdown; its cooling is at fault, so %s", drain)
	note(slices.Contains(h.Slowdowns, nvml.PowerBrake), "the power brake is slowing it down; its power supply is at fault, so %s", drain)
	note(slices.Contains(h.Slowdowns, nvml.Hardware), "it is in hardware slowdown, for heat or lack of power; %s", drain)
	return faults
}
