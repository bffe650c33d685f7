package ranks_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/testing/mpiowner"
	"github.com/taenv/taenv/internal/testing/testrig"
	"github.com/taenv/taenv/mpienv"
)

func TestAHandleMayBeWrappedAnyNumberOfTimes(t *testing.T) {
	slow(t)
	everyMPI(t, func(t *testing.T, m testrig.MPI) {
		allPassed(t, m.Run(t, testrig.Job{Ranks: 2, Argv: mpiowner.Link(t, m, testrig.Self("wrapping"))}), 2)
	})
}

func wrappingRank(t require.TestingT) {
	m := open(t)
	wrap := func(handle uintptr) *mpienv.Comm {
		c, err := m.FromHandle(handle)
		require.NoError(t, err)
		return c
	}
	count := func(c *mpienv.Comm) int {
		ranks := []int{1}
		require.NoError(t, mpienv.Allreduce(background, c, ranks, mpienv.Sum))
		return ranks[0]
	}

	// Rank 0 wraps once, and rank 1 more often than MPICH has communicators. It frees only the first few.
	c := wrap(mpiowner.World())
	for i := range 2500 {
		require.Equal(t, 2, count(c))
		if c.Rank() == 1 {
			if i < 10 {
				require.NoError(t, c.Free())
			}
			c = wrap(mpiowner.World())
		}
	}

	// MPI gives a freed communicator's handle to the next, which has other ranks.
	for i := range 6 {
		size := 2 - i%2
		handle := mpiowner.NewComm(size)
		c := wrap(handle)
		require.Equal(t, []int{size, size}, []int{c.Size(), count(c)})
		mpiowner.FreeComm(handle)
	}
	require.NoError(t, m.Close())
}
