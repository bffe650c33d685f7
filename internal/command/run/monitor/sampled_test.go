package monitor

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/testing/fakegpu"
	"github.com/taenv/taenv/internal/testing/fakenvml"
	"github.com/taenv/taenv/internal/testing/testrig"
)

const gib = 1 << 30

// holdFunction replaces the file in one step, so that no sample finds it empty.
var holdFunction = fmt.Sprintf(`hold() { echo %s $2 $3 >"$FAKE_NVML_PROCESSES/.$1"; mv "$FAKE_NVML_PROCESSES/.$1" "$FAKE_NVML_PROCESSES/$1"; }; `, gpu.UUID)

// sampledJob returns a job that runs a script under the fake NVML, its report's folder, and the fake's folder of
// processes. In the script, "hold PID BYTES [LISTS]" gives a process memory.
func sampledJob(t testing.TB, script string, faults ...fakegpu.Fault) (job testrig.Job, dir, processes string) {
	dir, processes = t.TempDir(), t.TempDir()
	env := fakenvml.Env(t, fakegpu.Machine{GPUs: fakegpu.GPUs(2), Faults: faults})
	return testrig.Job{Argv: watchShell(dir, holdFunction+script), Env: append(env, "FAKE_NVML_PROCESSES="+processes)}, dir, processes
}

func hold(t *testing.T, processes string, pid int, bytes uint64) {
	require.NoError(t, os.WriteFile(filepath.Join(processes, strconv.Itoa(pid)), fmt.Appendln(nil, gpu.UUID, bytes), 0o644))
}

func peakOf(bytes int64) func(report.Rank) bool {
	return func(r report.Rank) bool { return r.Devices[0].Usage != nil && r.Devices[0].Usage.PeakBytes == bytes }
}

func TestCountsTheProgramAndItsDescendantsOnly(t *testing.T) {
	t.Parallel()
	job, dir, processes := sampledJob(t, fmt.Sprintf(`
		sleep 600 & child=$!
		orphan=$(setsid sleep 600 >/dev/null & echo $!)
		trap 'kill $child $orphan; exit 5' TERM
		hold $$ %d; hold $child %d; hold $orphan %d; wait`, 1*gib, 2*gib, 4*gib))
	hold(t, processes, os.Getpid(), 8*gib)
	job.During = func(p *testrig.Process) {
		rank := awaitRank(t, dir, func(r report.Rank) bool { return peakOf(7*gib)(r) && r.Devices[0].FreeBytes <= 25*gib })
		assert.Equal(t, report.Running, rank.Program.State)
		p.Signal(syscall.SIGTERM)
	}
	assert.Equal(t, 5, testrig.Run(t, job).Status)

	rank := load(t, dir).Ranks[0]
	d := rank.Devices[0]
	assert.Empty(t, rank.Program.NotSampled)
	assert.EqualValues(t, 7*gib, slices.Max(d.Usage.TimelineBytes))
	assert.Equal(t, gpu.Memory, d.TotalBytes)
	assert.EqualValues(t, 25*gib, d.FreeBytes, "the stranger counts here")
	assert.Equal(t, []report.Process{{PID: os.Getpid(), Name: d.Others[0].Name, UID: new(os.Getuid()), PeakBytes: 8 * gib}}, d.Others)
	_, findings := diagnose(t, dir)
	assert.Contains(t, findings[len(findings)-1].Evidence, fmt.Sprintf("process %d (monitor.test, user %d), which is not part of this job, held 8.00 GiB", os.Getpid(), os.Getuid()))
}

func TestSIGKILLEndsTheProgramAndLeavesTheFile(t *testing.T) {
	t.Parallel()
	job, dir, _ := sampledJob(t, fmt.Sprintf("hold $$ %d; exec sleep 600", 3*gib))
	job.During = func(p *testrig.Process) {
		awaitRank(t, dir, peakOf(3*gib))
		p.Signal(syscall.SIGKILL)
	}
	// The rig fails the test if the program or the witness is left behind.
	assert.Equal(t, 137, testrig.Run(t, job).Status)
	rank := load(t, dir).Ranks[0]
	assert.EqualValues(t, 3*gib, rank.Devices[0].Usage.PeakBytes)
	assert.Nil(t, rank.Program.ExitStatus)
}

func TestMemoryCountsOnceWhicheverListsNameTheProgram(t *testing.T) {
	t.Parallel()
	for _, lists := range []string{"graphics", "compute+graphics", "mps", "compute+mps"} {
		t.Run(lists, func(t *testing.T) {
			t.Parallel()
			job, dir, _ := sampledJob(t, fmt.Sprintf("hold $$ %d %s; exec sleep 600", 12*gib, lists))
			runUntil(t, job, dir, peakOf(12*gib))
		})
	}
}

// runUntil stops the job once its file is as wanted, and returns the rank as it was then.
func runUntil(t *testing.T, job testrig.Job, dir string, want func(report.Rank) bool) (rank report.Rank) {
	t.Helper()
	job.During = func(p *testrig.Process) {
		rank = awaitRank(t, dir, want)
		p.Signal(syscall.SIGTERM)
	}
	testrig.Run(t, job)
	return rank
}

func TestADriverWithLongerRecordsGivesTheSameFigures(t *testing.T) {
	t.Parallel()
	job, dir, processes := sampledJob(t, fmt.Sprintf("hold $$ %d; exec sleep 600", 4*gib))
	hold(t, processes, os.Getpid(), 4*gib)
	hold(t, processes, os.Getppid(), 4*gib)
	job.Env = append(job.Env, "FAKE_NVML_535_54=1")
	rank := runUntil(t, job, dir, peakOf(4*gib))
	require.Len(t, rank.Devices[0].Others, 2)
	for _, other := range rank.Devices[0].Others {
		assert.EqualValues(t, 4*gib, other.PeakBytes)
	}
}

func TestMemoryThatMayBeTheProgramsIsNeverZero(t *testing.T) {
	t.Parallel()
	for name, holding := range map[string]string{
		"under the id of another namespace": fmt.Sprint("hold 4194999 ", gib),
		"on no list":                        fmt.Sprint("hold $$ ", 30*gib, " hidden"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job, dir, _ := sampledJob(t, holding+"; exec sleep 600")
			runUntil(t, job, dir, func(r report.Rank) bool {
				return strings.HasPrefix(r.Program.NotSampled, "the driver lists none of the program's processes")
			})
			d := load(t, dir).Ranks[0].Devices[0]
			assert.Nil(t, d.Usage)
			assert.Empty(t, d.Others, "it is not known to be another's either")
		})
	}
}

func TestLoadAndSlowdownsAreRecorded(t *testing.T) {
	t.Parallel()
	job, dir, _ := sampledJob(t, "hold $$ 1000; sleep 0.3; hold $$ 2000; exec sleep 600")
	job.Env = append(job.Env, "FAKE_NVML_CONDITION=card uuid="+gpu.UUID+" busy=73 reasons=72 clock=40") // thermal, and so hardware too
	d := runUntil(t, job, dir, peakOf(2000)).Devices[0]
	assert.InDelta(t, 73, d.Activity.BusyPercent, 0.01)
	assert.EqualValues(t, 73, d.Activity.TimelinePercent[0])
	require.Len(t, d.Slowdowns, 1)
	assert.Equal(t, report.Slowdown{Reason: "thermal", Seconds: d.Slowdowns[0].Seconds, ClockPercent: 40}, d.Slowdowns[0])
}

func TestAContextOnAnotherGPUIsAStray(t *testing.T) {
	t.Parallel()
	other := fakegpu.GPUs(2)[1]
	job, dir, _ := sampledJob(t, fmt.Sprintf(`echo %s %d >"$FAKE_NVML_PROCESSES/$$"; exec sleep 600`, other.UUID, gib/2))
	rank := runUntil(t, job, dir, func(r report.Rank) bool { return r.Strays != nil })
	assert.Equal(t, []report.Stray{{UUID: other.UUID, PCIBusID: other.Bus, PeakBytes: gib / 2}}, rank.Strays)
}

func TestAnMPSServerIsNoIntruderAndItsLimitIsRecorded(t *testing.T) {
	t.Parallel()
	server := filepath.Join(t.TempDir(), "nvidia-cuda-mps-server")
	require.NoError(t, os.Symlink("/bin/sleep", server))
	// The server is listed only once it has its name.
	job, dir, _ := sampledJob(t, fmt.Sprintf(`%s 600 & trap 'kill $!; exit' TERM; until grep -q nvidia /proc/$!/comm; do :; done
		hold $! %d; hold $$ %d; wait`, server, gib, 2*gib))
	job.Env = append(job.Env, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=4G")
	d := runUntil(t, job, dir, peakOf(2*gib)).Devices[0]
	assert.Empty(t, d.Others)
	assert.EqualValues(t, 4*gib, d.LimitBytes)
}

func TestSaysWhyMemoryWasNotSampled(t *testing.T) {
	t.Parallel()
	for want, fault := range map[string]fakegpu.Fault{
		"NVML did not start":                   {Call: "nvmlInit_v2", Code: 9},
		"NVML cannot find the rank's device":   {Call: "nvmlDeviceGetHandleByUUID", Code: 6},
		"NVML cannot list the GPU's processes": {Call: "nvmlDeviceGetComputeRunningProcesses_v2", Code: 4},
		"the driver gave no answer in time":    {Call: "nvmlInit_v2", Action: fakegpu.Stall},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			script := "while [ ! -e $FAKE_NVML_PROCESSES/end ]; do sleep 0.05; done; exit 4"
			if fault.Action == fakegpu.Stall && testing.Short() {
				t.Skip("waits for a driver that hangs")
			}
			job, dir, processes := sampledJob(t, script, fault)
			job.During = func(*testrig.Process) {
				awaitRank(t, dir, func(r report.Rank) bool { return strings.HasPrefix(r.Program.NotSampled, want) })
				require.NoError(t, os.WriteFile(filepath.Join(processes, "end"), nil, 0o644))
			}
			assert.Equal(t, 4, testrig.Run(t, job).Status)
			rank := load(t, dir).Ranks[0]
			assert.Contains(t, rank.Program.NotSampled, want)
			assert.Nil(t, rank.Devices[0].Usage)
			assert.Equal(t, gpu.UUID, rank.Devices[0].UUID)
		})
	}
}

func TestUnavailableFigureIsNotAPeak(t *testing.T) {
	t.Parallel()
	job, dir, _ := sampledJob(t, fmt.Sprintf("hold $$ %d; exec sleep 600", uint64(math.MaxUint64)))
	job.During = func(p *testrig.Process) {
		rank := awaitRank(t, dir, func(r report.Rank) bool {
			return strings.HasPrefix(r.Program.NotSampled, "the driver does not give each process's memory")
		})
		assert.Nil(t, rank.Devices[0].Usage)
		p.Signal(syscall.SIGTERM)
	}
	testrig.Run(t, job)
}

func TestWithoutNVML(t *testing.T) {
	if _, err := os.Stat("/dev/nvidiactl"); err == nil {
		t.Skip("this machine has NVIDIA's driver")
	}
	dir := t.TempDir()
	require.Zero(t, testrig.Run(t, testrig.Job{Argv: watchShell(dir, "true")}).Status)
	rank := load(t, dir).Ranks[0]
	assert.Contains(t, rank.Program.NotSampled, "NVML")
	assert.True(t, rank.Devices[0].FreeUnknown)
}
