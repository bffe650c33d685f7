package run

import (
	"fmt"
	"slices"

	"github.com/taenv/taenv/devmap"
	"github.com/taenv/taenv/internal/cpuset"
	"github.com/taenv/taenv/internal/node/mps"
	"github.com/taenv/taenv/internal/node/placement"
)

// gpusInUse returns the GPUs of all ranks, with repeats.
func gpusInUse(decisions []placement.Decision) (gpus []devmap.Device) {
	for _, d := range decisions {
		gpus = append(gpus, d.Devices...)
	}
	return gpus
}

// startMPS joins the job's private daemon if --mps calls for one, and returns the UUIDs of the GPUs that it serves.
func (r *rank) startMPS(decisions []placement.Decision) (served []string, err error) {
	own := decisions[r.localRank].Devices
	// A rank that has no choice of GPU cannot tell whether the ranks that it has not met have the same one.
	mayShare := slices.Contains(r.node, nil) && len(own) == len(r.inventory.Visible) && r.vendor.MPS
	switch {
	case !r.MPS || len(own) == 0 || placement.MostSharers(decisions) < 2 && !mayShare:
		return nil, nil
	case mps.Running(): // the site's own
		return nil, nil
	case slices.ContainsFunc(r.node.met(), func(m *member) bool { return m.PIDNamespace != r.node[r.localRank].PIDNamespace }):
		return nil, fmt.Errorf("each rank's container has its own process ids, so a daemon would die with the rank that started it: "+
			"leave out Apptainer's --pid, or start the daemon outside and set %s", mps.PipeVariable)
	case r.info.Job == "":
		return nil, fmt.Errorf("launcher %s gives this job no name by which its ranks could find one daemon: "+
			"start the daemon yourself, and set %s", r.info.Name, mps.PipeVariable)
	}
	// Where cgroups keep ranks from each other's GPUs, each group that can reach the same ones gets a daemon of its own.
	reachable := slices.Concat(r.inventory.Visible, r.inventory.Hidden)
	for _, gpu := range gpusInUse(decisions) {
		if slices.ContainsFunc(reachable, func(o devmap.Device) bool { return o.UUID == gpu.UUID || o.UUID == "" && o.PCIBusID == gpu.PCIBusID }) {
			served = append(served, gpu.UUID)
		}
	}
	slices.Sort(served)
	served = slices.Compact(served)
	var cpus []int
	for _, m := range r.node.met() {
		cpus = append(cpus, m.view.CPUs...)
	}
	r.mps, err = mps.Join(r.info.Job, served, cpuset.Of(cpus...))
	return served, err
}

func (r *rank) leaveMPS() {
	if r.mps != nil {
		r.mps.Leave()
	}
}
