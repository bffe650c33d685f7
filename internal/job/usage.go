package job

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/deadline"
	"github.com/taenv/taenv/internal/job/settings"
	"github.com/taenv/taenv/internal/native/nvprobe"
	"github.com/taenv/taenv/internal/node/mps"
	"github.com/taenv/taenv/internal/watch"
)

// addUsage completes a rank's figures with those that the driver does not give. Where NVML fails or is stuck, they stay out.
func (j *Job) addUsage(ctx context.Context, rank *report.Rank) {
	rank.HostUsage = watch.OfThisProcess(rank.CPUs)
	if j.Settings.Backend != settings.CUDA {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, nvmlWait)
	defer cancel()
	devices := slices.Clone(rank.Devices)
	err := deadline.Run(ctx, "ask NVML", func() error {
		for i := range devices {
			lookFromOutside(&devices[i])
		}
		return nil
	})
	if err == nil {
		rank.Devices = devices
	}
}

// nvmlWait is far longer than NVML takes to start on a full node.
const nvmlWait = 5 * time.Second

// lookFromOutside adds the other processes on a device, and corrects its free memory under an MPS limit. The driver gives what is
// left of that limit as if it were what is left of the whole GPU.
func lookFromOutside(d *report.Device) {
	free := int64(-1)
	var processes []nvprobe.Process
	if device, found := nvprobe.Find(d.UUID); found {
		_, free = device.Memory()
		processes, _ = device.Processes()
	}
	self, underMPS := watch.ThisRank(), mps.Running()
	// If this process is not listed, the ids are of another PID namespace.
	listsUs := slices.ContainsFunc(processes, func(p nvprobe.Process) bool { return p.PID == self.PID })
	for _, p := range processes {
		kinship := self.Relate(p.PID)
		if underMPS = underMPS || kinship == watch.MPSServer; kinship == watch.Stranger || kinship == watch.Invisible && listsUs {
			other := watch.Describe(p.PID)
			other.PeakBytes = max(p.Bytes, 0)
			d.Others = append(d.Others, other)
		}
	}
	d.Others = watch.Largest(d.Others)

	limit := mps.MemoryLimit(os.Getenv, d.Ordinal, d.UUID)
	// The variable does nothing without MPS. A daemon may also set a limit that no variable shows.
	if limit > 0 && d.FreeBytes <= limit && (underMPS || free > limit) {
		d.LimitBytes = limit
	}
	if d.LimitBytes > 0 || underMPS && free >= 0 {
		d.FreeBytes, d.FreeUnknown = min(max(free, 0), d.TotalBytes), free < 0
	}
}
