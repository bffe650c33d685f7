package ranks_test

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/native/mpi"
	"github.com/taenv/taenv/internal/ranks"
	"github.com/taenv/taenv/internal/testing/mpiowner"
	"github.com/taenv/taenv/internal/testing/testrig"
	"github.com/taenv/taenv/mpienv"
)

func TestLastCloseEndsAWorldOfOne(t *testing.T) {
	allPassed(t, testrig.Run(t, testrig.Job{Argv: testrig.Self("lifetime")}), 1)
}

func TestLastCloseFinalises(t *testing.T) {
	slow(t)
	eachMPI(t, func(t *testing.T, m testrig.MPI) {
		allPassed(t, m.Run(t, testrig.Job{Ranks: 2, Argv: testrig.Self("lifetime")}), 2)
	})
}

func lifetimeRank(t require.TestingT) {
	holds := make([]*mpienv.MPI, 8)
	var racers sync.WaitGroup
	for i := range holds {
		racers.Go(func() { holds[i] = open(t) })
	}
	racers.Wait()
	last, world := holds[0], holds[1].World()
	require.Equal(t, last.Launcher() != "", mpi.InProcess())
	part := dup(t, world)
	for _, m := range holds[1:] {
		require.Same(t, world, m.World())
		require.NoError(t, m.Close())
		require.ErrorIs(t, m.Close(), mpienv.ErrClosed)
	}
	require.ErrorContains(t, world.Free(), "the world lasts until Close")

	waiting := make(chan error)
	go func() { waiting <- second(mpienv.Receive(background, part, []int{0}, 0, 0)) }()
	require.NoError(t, part.Barrier(background))
	require.NoError(t, last.Close())
	for _, err := range []error{
		<-waiting, part.Free(), world.Free(), world.Barrier(background), second(world.SplitNode(background)),
		mpienv.Send(background, world, []int{0}, 0, 0), second(last.FromHandle(1)),
	} {
		require.ErrorIs(t, err, mpienv.ErrClosed)
	}
	if last.Version() != "" {
		require.ErrorContains(t, second(mpienv.Init(background, mpienv.Config{})), "cannot be started twice")
	}
}

func TestAdoption(t *testing.T) {
	eachMPI(t, func(t *testing.T, m testrig.MPI) {
		for _, level := range []string{"single", "multiple"} {
			t.Run(level, func(t *testing.T) {
				if level == "multiple" {
					slow(t)
				}
				allPassed(t, m.Run(t, testrig.Job{Ranks: 2, Argv: mpiowner.Link(t, m, testrig.Self("adopt", level))}), 2)
			})
		}
	})
}

func adoptRank(t require.TestingT) {
	mpiowner.Start(os.Args[1] == "multiple")
	m := open(t)
	world := m.World()
	require.Equal(t, 1, mpiowner.Duplicates())
	require.Equal(t, 2, mpiowner.CountRanks(world.Handle()))
	require.False(t, mpiowner.ErrorsAreFatal(world.Handle()))
	checkOperations(t, world)

	same, err := m.FromHandle(world.Handle())
	require.NoError(t, err)
	require.Same(t, world, same)
	theirs, err := m.FromHandle(mpiowner.World())
	require.NoError(t, err)
	checkMisfits(t, theirs)
	require.False(t, mpiowner.ErrorsAreFatal(dup(t, theirs).Handle()))
	require.NoError(t, theirs.Free())
	require.ErrorContains(t, second(m.FromHandle(mpiowner.Null())), "it is MPI_COMM_NULL")
	require.ErrorContains(t, second(m.FromHandle(0)), "it is not an MPI_Comm")
	require.ErrorContains(t, second(m.FromHandle(3)), "it is not an MPI_Comm")

	require.NoError(t, m.Close())
	require.Zero(t, mpiowner.Duplicates())
	require.True(t, mpiowner.ErrorsAreFatal(mpiowner.World()))
	require.Equal(t, 2, mpiowner.CountRanks(mpiowner.World()))

	// The owner may finalise first, as the order of two defers can make it.
	m = open(t)
	mpiowner.Finish()
	require.ErrorIs(t, m.World().Barrier(background), mpienv.ErrClosed)
	require.NoError(t, m.Close())
	require.ErrorIs(t, second(mpienv.Init(background, mpienv.Config{})), mpienv.ErrClosed)
}

func TestLinkedLibraryIsStarted(t *testing.T) {
	slow(t)
	everyMPI(t, func(t *testing.T, m testrig.MPI) {
		job := testrig.Job{Ranks: 2, Argv: mpiowner.Link(t, m, testrig.Self("linked")), Env: []string{"TA_MPI_LIBRARY=/ignored"}}
		allPassed(t, m.Run(t, job), 2)
	})
}

func linkedRank(t require.TestingT) {
	m := open(t)
	require.Equal(t, 2, mpiowner.CountRanks(m.World().Handle()))
	require.NoError(t, m.Close())
	time.Sleep(time.Duration(m.World().Rank()) * 300 * time.Millisecond)
}

func TestCyclesLeaveNothingAlone(t *testing.T) {
	allPassed(t, testrig.Run(t, testrig.Job{Argv: testrig.Self("cycles", "1000")}), 1)
}

func TestCyclesLeaveNothing(t *testing.T) {
	slow(t)
	everyMPI(t, func(t *testing.T, m testrig.MPI) {
		// MPICH's blocking calls never yield, so on a busy machine each costs a second rank a whole time slice.
		ranks, cycles := 1, "1000"
		if m.Family == testrig.OpenMPI {
			ranks = 2
		}
		if ranks > 1 && os.Getenv("TA_TEST_LARGE") == "" {
			cycles = "100"
		}
		allPassed(t, m.Run(t, testrig.Job{Ranks: ranks, Argv: mpiowner.Link(t, m, testrig.Self("owned cycles", cycles))}), ranks)
	})
}

func cyclesRank(t require.TestingT) {
	cycles := func(n int) {
		for range n {
			m := open(t)
			require.NoError(t, second(dup(t, m.World()).SplitNode(background)))
			require.NoError(t, m.Close())
		}
	}
	count := func(dir string) int {
		entries, err := os.ReadDir("/proc/self/" + dir)
		require.NoError(t, err)
		return len(entries)
	}
	goroutines := runtime.NumGoroutine()
	cycles(20)
	descriptors, threads := count("fd"), count("task")
	n, err := strconv.Atoi(os.Args[1])
	require.NoError(t, err)
	cycles(n)
	require.LessOrEqual(t, count("fd"), descriptors)
	require.LessOrEqual(t, count("task"), threads+runtime.GOMAXPROCS(0)+4, "Go keeps a few idle threads")
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	require.LessOrEqual(t, strings.Count(string(maps), "/SYSV"), 10, "shared memory stays attached") // MPI may have a few
	for runtime.NumGoroutine() > goroutines {
		time.Sleep(time.Millisecond) // a leak makes the job time out
	}
	if mpi.InProcess() {
		require.Zero(t, mpiowner.Duplicates())
	}
}

func TestBlockingCallsThatHang(t *testing.T) {
	slow(t)
	eachMPI(t, func(t *testing.T, m testrig.MPI) {
		for _, name := range []string{"stall dup", "stall finalize"} {
			// The launcher may or may not object that MPI was never finalised.
			result := m.Run(t, testrig.Job{Argv: mpiowner.Link(t, m, testrig.Self(name))})
			require.Contains(t, result.Stdout, "passed", result)
		}
	})
}

func stallDupRank(t require.TestingT) {
	mpiowner.Start(false)
	m := open(t)
	other := dup(t, m.World())
	mpiowner.StallDup(m.World().Handle())
	ctx, cancel := context.WithTimeout(background, 300*time.Millisecond)
	defer cancel()
	err := second(m.World().Dup(ctx))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, mpienv.ErrAbandoned)
	require.ErrorContains(t, mpienv.Send(background, other, []int{1}, 0, 0), "an abandoned split is still inside MPI")
	require.ErrorIs(t, m.Close(), mpienv.ErrAbandoned)
	require.ErrorIs(t, second(mpienv.Init(background, mpienv.Config{})), mpienv.ErrAbandoned)
}

func stallFinalizeRank(t require.TestingT) {
	m := open(t)
	mpiowner.StallFinalize()
	*ranks.FinalizeTimeout = 50 * time.Millisecond
	require.ErrorIs(t, m.Close(), mpienv.ErrAbandoned)
}
