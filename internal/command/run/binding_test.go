package run_test

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/node/affinity"
	"github.com/taenv/taenv/internal/testing/fakegpu"
	"github.com/taenv/taenv/internal/testing/testrig"
)

// Open MPI and Intel MPI bind ranks to a few cores unless they are told not to.
func TestBindUndoesTheLaunchersDefaultButKeepsTheUsersBinding(t *testing.T) {
	slow(t)
	all := affinity.Current()
	if len(all.List()) < 2 {
		t.Skip("needs two CPUs")
	}
	last := strconv.Itoa(slices.Max(all.List()))
	testrig.EveryMPI(t, func(t *testing.T, m testrig.MPI) {
		if m.Srun {
			t.Skip("the private Slurm binds nothing")
		}
		run := func(job testrig.Job, before ...string) (cpus string, warnings []string) {
			job.Env = onFake(t, fakegpu.GPUs(1), job.Env...)
			job.Argv = slices.Concat(before, wrapped(t, "--bind", "grep", "Cpus_allowed_list", "/proc/self/status"))
			result := m.Run(t, job)
			require.Zero(t, result.Status, result)
			return strings.Fields(result.Stdout)[1], warned(result)
		}
		cpus, warnings := run(testrig.Job{})
		assert.Equal(t, all.String(), cpus)
		assert.Empty(t, warnings)

		if m.Family == testrig.OpenMPI {
			cpus, _ = run(testrig.Job{}, command(t), "run")
			assert.Equal(t, all.String(), cpus, "inside a wrapper that does not bind")
		}

		cpus, _ = run(testrig.Job{}, "taskset", "-c", last)
		assert.Equal(t, last, cpus, "bound by a program")

		stated := testrig.Job{Flags: []string{"--bind-to", "hwthread"}}
		if m.Intel {
			stated = testrig.Job{Env: []string{"I_MPI_PIN_PROCESSOR_LIST=" + last}}
		}
		cpus, warnings = run(stated)
		assert.NotEqual(t, all.String(), cpus, "bound by an option")
		assert.Empty(t, warnings)

		if m.Family == testrig.OpenMPI && m.Major < 5 {
			script := t.TempDir() + "/job.sh"
			require.NoError(t, os.WriteFile(script, []byte(`exec "$@"`), 0o600))
			cpus, warnings = run(testrig.Job{}, "sh", script)
			assert.Equal(t, cpus != all.String(), slices.Contains(warnings, "launcher-binding"), "a script might have bound it")
		}
	})
}

func TestBindNeverLeavesTheCPUsOfTheJob(t *testing.T) {
	slow(t)
	first := strconv.Itoa(affinity.Current().List()[0])
	testrig.EachMPI(t, func(t *testing.T, m testrig.MPI) {
		if m.Srun || m.Intel {
			t.Skip("the launcher needs options here")
		}
		argv := slices.Concat([]string{"taskset", "-c", first, m.Launcher, "-n", "1"}, echo(t, "--cores all", "$TA_CPUS"))
		assert.Equal(t, []string{first}, sortedLines(t, testrig.Run(t, testrig.Job{Argv: argv, Env: onFake(t, fakegpu.GPUs(1))})))
	})
}
