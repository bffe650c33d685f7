package ranks_test

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/ranks"
	"github.com/taenv/taenv/internal/testing/mpiowner"
	"github.com/taenv/taenv/internal/testing/testrig"
	"github.com/taenv/taenv/mpienv"
)

// checkDisagreements has the last rank differ from the others in every way. All must get the same error, with their
// memory as it was and the communicator still in step.
func checkDisagreements(t require.TestingT, c *mpienv.Comm) {
	if c.Size() == 1 {
		return
	}
	last := c.Size() - 1
	odd := c.Rank() == last
	pick := func(usual, unusual int) int { return map[bool]int{false: usual, true: unusual}[odd] }
	either := func(usual, unusual func() error) func() error {
		return map[bool]func() error{false: usual, true: unusual}[odd]
	}
	memory := sample[int64](c.Rank(), 20000)
	parts := func(count, n int) [][]int64 { return slices.Collect(slices.Chunk(memory[:count*n], n)) }
	allreduce := func(n int, op mpienv.Reduction) func() error {
		return func() error { return mpienv.Allreduce(background, c, memory[:n], op) }
	}
	broadcast := func(n, root int) func() error {
		return func() error { return mpienv.Broadcast(background, c, memory[:n], root) }
	}
	barrier := func() error { return c.Barrier(background) }
	type pair struct{ A, B int32 }
	type other struct {
		A int32
		B float32
	}
	uneven := parts(c.Size(), 2)
	uneven[0] = uneven[0][:pick(2, 1)]

	for _, bad := range []struct {
		call func() error
		want string
	}{
		{broadcast(pick(1000, 1), 0), fmt.Sprintf("mpienv: ranks 0 and %d disagree: rank 0 called broadcast of 1,000 elements of type int64 "+
			"with root 0, and rank %[1]d called broadcast of 1 element of type int64 with root 0", last)},
		{broadcast(pick(1, 20000), 0), "called broadcast of 20,000 elements"},
		{broadcast(pick(20000, 19999), 0), "called broadcast of 19,999 elements"},
		{broadcast(4, pick(0, 1)), "with root 1"},
		{allreduce(pick(20, 10), mpienv.Sum), "called allreduce of 10 elements of type int64 by Sum"},
		{allreduce(pick(20, 0), mpienv.Sum), "called allreduce of 0 elements"},
		{allreduce(20000, mpienv.Reduction(pick(0, 2))), "by Max"},
		{either(allreduce(1, mpienv.Sum), func() error { return mpienv.Allreduce(background, c, []float64{1}, mpienv.Sum) }), "of type float64"},
		{either(allreduce(1, mpienv.Sum), barrier), "called barrier"},
		{either(allreduce(1, mpienv.Sum), func() error { return mpienv.Reduce(background, c, memory[:1], mpienv.Sum, 0) }), "called reduce of"},
		{either(barrier, func() error { return second(c.Dup(background)) }), "called dup"},
		{either(func() error { return second(c.SplitNode(background)) }, func() error { return second(c.Split(background, 0, 0)) }), "called split:"},
		{either(func() error { return second(mpienv.Allgather(background, c, []pair{{}})) },
			func() error { return second(mpienv.Allgather(background, c, []other{{}})) }), "allgather of type ranks_test.other"},
		{func() error { return second(mpienv.Gather(background, c, memory, pick(0, 1))) }, "gather of type int64 with root 1"},
		{func() error { return second(mpienv.ReduceScatter(background, c, uneven, mpienv.Sum)) }, "with parts of lengths [1 2"},
		{func() error { return mpienv.Alltoall(background, c, uneven, parts(c.Size(), 2)) },
			fmt.Sprintf("rank %d sends 1 element to rank 0, which expects 2", last)},

		{broadcast(4, pick(0, 99)), fmt.Sprintf("broadcast: root 99 is not a rank of the communicator: want 0 to %d (on rank %[1]d of", last)},
		{broadcast(4, pick(0, 1<<32)), "root 4294967296 is not a rank"},
		{allreduce(4, mpienv.Reduction(pick(0, -1))), "reduction -1 is none of"},
		{either(barrier, allreduce(4, 77)), "allreduce: reduction 77 is none of"},
		{func() error { return second(c.Split(background, pick(0, 1<<31), 0)) }, "must each fit in 32 bits"},
		{func() error { return second(mpienv.Scatter(background, c, parts(1, 2), last)) }, "parts has 1 slice for"},
		{func() error {
			return second(mpienv.ReduceScatter(background, c, parts(pick(c.Size(), 1), 2), mpienv.Sum))
		}, "parts has 1 slice for"},
		{func() error { return mpienv.Alltoall(background, c, parts(c.Size(), 2), parts(pick(c.Size(), 0), 2)) }, "receive has 0 slices for"},
		{func() error {
			return mpienv.Alltoall(background, c, parts(c.Size(), 2), slices.Repeat(parts(1, 2), c.Size()))
		}, "slices to receive into overlap"},
	} {
		err := bad.call()
		require.ErrorContains(t, err, bad.want)
		require.NotErrorIs(t, err, mpienv.ErrAbandoned)
		require.True(t, slices.Equal(sample[int64](c.Rank(), len(memory)), memory), bad.want)
		texts, gatherErr := mpienv.Allgather(background, c, []byte(err.Error()))
		require.NoError(t, gatherErr)
		require.Equal(t, string(texts[0]), err.Error())
	}
}

func TestAShortCollectiveIsOneRound(t *testing.T) {
	eachMPI(t, func(t *testing.T, m testrig.MPI) {
		allPassed(t, m.Run(t, testrig.Job{Ranks: 2, Argv: mpiowner.CountTraffic(t, m, testrig.Self("traffic"))}), 2)
	})
}

func trafficRank(t require.TestingT) {
	const header = 48
	m := open(t)
	c := m.World()
	require.NoError(t, c.Barrier(background))
	rounds, bytes := mpiowner.Traffic()
	require.NoError(t, mpienv.Allreduce(background, c, make([]int32, 5), mpienv.Sum))
	require.NoError(t, dup(t, c).Free())
	require.NoError(t, second(mpienv.SendReceive(background, c, []int{1}, c.Rank(), []int{0}, c.Rank(), 0)))
	if roundsAfter, bytesAfter := mpiowner.Traffic(); c.Rank() == 0 {
		require.Equal(t, []int{2, 2*header + 20}, []int{roundsAfter - rounds, bytesAfter - bytes})
	}
	require.NoError(t, m.Close())
}

func TestRoundsOnAnyNumberOfRanks(t *testing.T) {
	slow(t)
	eachMPI(t, func(t *testing.T, m testrig.MPI) {
		if m.Family == testrig.MPICH && os.Getenv("TA_TEST_LARGE") == "" {
			t.Skip("set TA_TEST_LARGE=1: MPICH's ranks do not share cores well")
		}
		allPassed(t, m.Run(t, testrig.Job{Ranks: 7, Argv: testrig.Self("rounds")}), 7)
	})
}

func roundsRank(t require.TestingT) {
	m := open(t)
	defer ranks.NoBoards()()
	for size := 4; size <= m.World().Size(); size++ {
		c, err := m.World().Split(background, m.World().Rank()/size, 0)
		require.NoError(t, err)
		for root := range c.Size() {
			buf := sample[int](c.Rank(), 5)
			require.NoError(t, mpienv.Broadcast(background, c, buf, root))
			require.Equal(t, sample[int](root, 5), buf)
			buf = sample[int](c.Rank(), 5)
			require.NoError(t, mpienv.Allreduce(background, c, buf, mpienv.Sum))
			require.Equal(t, reduced[int](mpienv.Sum, c.Size(), 5), buf)
			if c.Size() > 1 {
				require.ErrorContains(t, mpienv.Broadcast(background, c, buf[:map[bool]int{true: 1}[c.Rank() == root]], 0), "disagree")
			}
		}
	}
	require.NoError(t, m.Close())
}

func TestBroadcastOfTwoGiB(t *testing.T) {
	if os.Getenv("TA_TEST_LARGE") == "" {
		t.Skip("set TA_TEST_LARGE=1 to use 2 GiB of memory")
	}
	testrig.EachMPI(t, func(t *testing.T, m testrig.MPI) {
		allPassed(t, m.Run(t, testrig.Job{Ranks: 2, Argv: testrig.Self("huge")}), 2)
	})
}

func hugeRank(t require.TestingT) {
	m := open(t)
	buf := mapped(t, 2<<30+1)
	for root, c := range []*mpienv.Comm{m.World(), dupWithoutBoard(t, m.World())} {
		buf[0], buf[1<<30], buf[2<<30] = 0, 0, 0
		if m.World().Rank() == root {
			buf[0], buf[1<<30], buf[2<<30] = 1, 2, 3
		}
		require.NoError(t, mpienv.Broadcast(background, c, buf, root))
		require.Equal(t, []byte{1, 2, 3}, []byte{buf[0], buf[1<<30], buf[2<<30]})
	}
	require.NoError(t, m.Close())
}
