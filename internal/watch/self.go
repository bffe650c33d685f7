package watch

import (
	"os"
	"strconv"
	"strings"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/cgroup"
	"github.com/taenv/taenv/internal/cpuset"
	"github.com/taenv/taenv/internal/node/topology"
	"github.com/taenv/taenv/internal/procfs"
)

// usableCores returns how many cores' worth of time a rank can get from a list of CPUs, or 0 if the list is unknown.
func usableCores(system topology.System, cpus string) float64 {
	set, _ := cpuset.Parse(cpus)
	cores := float64(len(set.List()))
	for _, quota := range cgroup.Root(system).Quotas() {
		cores = min(cores, quota.Cores)
	}
	return cores
}

// OfThisProcess returns what can be told of a rank that nothing has watched, or nil without /proc.
func OfThisProcess(cpus string) *report.HostUsage {
	self, system := procfs.Local.Process(os.Getpid()), topology.Local()
	stat, _ := self.Stat()
	load, ok := self.Load()
	age, known := procfs.Local.Age(stat)
	if !ok || !known {
		return nil
	}
	memory := cgroup.Root(system).Memory()
	peakKiB, _ := strconv.ParseInt(strings.TrimSuffix(self.Status("VmHWM"), " kB"), 10, 64)
	u := &report.HostUsage{
		Seconds: age.Seconds(), PeakBytes: peakKiB << 10, TotalBytes: memory.TotalBytes, LimitBytes: memory.LimitBytes,
		CPUSeconds: load.CPU.Seconds(), Cores: usableCores(system, cpus), Threads: load.Threads,
	}
	if free, known := memory.Free(true); known {
		u.FreeBytes = &free
	}
	return u
}
