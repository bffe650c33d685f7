package main

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/devmap"
	"github.com/taenv/taenv/internal/command/check"
	"github.com/taenv/taenv/internal/job"
	"github.com/taenv/taenv/internal/job/settings"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Test every GPU of a job before a long run",
		Long: `Test every GPU that the job can see, however many ranks it has: run a kernel and verify it, round-trip
each pool, measure copies to the host and between GPUs, all-reduce over NCCL, ask NVML for known faults,
and look for other processes and for a GPU far slower than its peers.

--gpus-per-rank is "all" here, unless it is given or the policy is a map.
The status is 1 if a check fails. What cannot be tested is shown as skipped.`,
		Example: `  srun ta-launch check --backend cuda || exit
  mpirun -n 8 ta-launch check --output health.html`,
	}
	everyGPU, wantsGPU := false, false
	useEveryGPU := func(values *settings.Values, flags settingFlags) {
		chosen := flags.text(settings.GPUsPerRank) + os.Getenv(settings.GPUsPerRank.Names().Variable)
		if strings.TrimSpace(chosen) == "" && !strings.HasPrefix(string(values.Policy), "map:") {
			values.GPUsPerRank = devmap.AllGPUs
		}
		everyGPU, wantsGPU = values.GPUsPerRank == devmap.AllGPUs, values.Backend != settings.Host
	}
	return asJob(cmd, useEveryGPU, func(ctx context.Context, env *cudaenv.Env, show func(*cudaenv.Report) error) error {
		if wantsGPU && env.Backend() == cudaenv.BackendHost {
			if err := job.UndrivenGPUs(); err != nil {
				return err
			}
		}
		return check.Run(ctx, env, everyGPU, show)
	})
}
