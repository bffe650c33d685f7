// Package check tests a job's GPUs, for the top of a job script.
package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/job"
	"github.com/taenv/taenv/internal/job/agree"
	"github.com/taenv/taenv/internal/native/cuda"
	"github.com/taenv/taenv/internal/text"
	"github.com/taenv/taenv/mpienv"
)

// Run is collective. Rank 0 passes the report with its checks to show, and then the first rank with a failed check
// returns an error that describes it. everyGPU says that the ranks were to be given all the GPUs that they see.
func Run(ctx context.Context, env *cudaenv.Env, everyGPU bool, show func(*report.Report) error) error {
	// The report comes first: it then shows the memory that others hold, and a GPU that faults cannot spoil it.
	r, err := env.GatherReport(ctx)
	if err != nil {
		return err
	}
	checks, err := testAll(ctx, env, everyGPU)
	if err != nil {
		return err
	}
	// Another rank may still be giving up on NCCL.
	wait, cancel := context.WithTimeout(ctx, 4*env.Timeout()+time.Minute)
	defer cancel()
	byRank, err := job.Gather(wait, env.World(), checks, 0)
	if err != nil {
		return err
	}
	var outcome verdict
	if r != nil {
		attach(r, byRank)
		if err := show(r); err != nil {
			return err
		}
		outcome = judge(r)
	}
	return outcome.deliver(wait, env.World())
}

// lastChecks follow all others, in this order, so that the others keep their columns in CSV.
var lastChecks = []string{healthName, peerName, coverageName}

func attach(r *report.Report, byRank [][][]report.Check) {
	for i, checks := range byRank {
		for k := range checks {
			r.Ranks[i].Devices[k].Checks = checks[k]
		}
	}
	compareSpeeds(r)
	for i := range r.Ranks {
		for _, d := range r.Ranks[i].Devices {
			slices.SortStableFunc(d.Checks, func(a, b report.Check) int {
				return slices.Index(lastChecks, a.Name) - slices.Index(lastChecks, b.Name)
			})
		}
	}
}

// verdict is the job's first failed check, if it has one.
type verdict struct {
	Rank    int
	Message string
}

func judge(r *report.Report) (v verdict) {
	failures := 0
	for _, rank := range r.Ranks {
		for _, d := range rank.Devices {
			for _, c := range d.Checks {
				if c.Status != report.Failed {
					continue
				}
				if failures++; failures == 1 {
					v = verdict{rank.Rank, fmt.Sprintf("device %d (%s) failed the check %q: %s", d.Ordinal, d.UUID, c.Name, c.Detail)}
				}
			}
		}
	}
	if failures > 1 {
		v.Message += fmt.Sprintf(" (%d checks failed in all)", failures)
	}
	return v
}

// deliver is collective. It turns rank 0's verdict into an error on the rank that it is about.
func (v verdict) deliver(ctx context.Context, world *mpienv.Comm) error {
	wire, _ := json.Marshal(v) // plain data cannot fail to marshal
	wire, err := agree.Bytes(ctx, world, wire, 0)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(wire, &v); err != nil || v.Message == "" || v.Rank != world.Rank() {
		return err
	}
	return errors.New(v.Message)
}

const coverageName = "coverage"

// coverage returns the test that each GPU that the rank sees is one of those tested on its node. Placement passes over a GPU
// that can take no context, so if every GPU was asked for, that is a failure.
func coverage(tested []string, everyGPU bool) test {
	return test{name: coverageName, needsGPU: true, run: func(context.Context, *cudaenv.Device) (string, float64, error) {
		visible, err := cuda.Devices()
		if err != nil {
			return "", 0, err
		}
		var untested []int
		var unusable []string
		for ordinal, gpu := range visible {
			if slices.Contains(tested, gpu.UUID) {
				continue
			}
			untested = append(untested, ordinal)
			processes, _ := listProcesses(gpu.UUID)
			if gpu.Prohibited {
				unusable = append(unusable, fmt.Sprintf("GPU %d cannot be tested: its compute mode is prohibited; %s", ordinal, drain))
			} else if gpu.Exclusive && len(processes) > 0 {
				unusable = append(unusable, fmt.Sprintf("GPU %d cannot be tested: it is in exclusive mode, and %s has it; %s", ordinal, describe(processes[0]), makeRoom))
			}
		}
		switch {
		case everyGPU && unusable != nil:
			return "", 0, errors.New(strings.Join(unusable, ". Also, "))
		case untested != nil:
			list, _ := text.Ranges(untested, 0, len(untested))
			return "", 0, skip("no rank was given, and so none tested, GPU " + list)
		}
		return "every visible GPU was tested", 0, nil
	}}
}
