package ranks_test

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/mpienv"
)

func checkExchange(t require.TestingT, c *mpienv.Comm) {
	before, after := neighbours(c)
	const n = 1 << 15 // too long to be sent before its receive
	first, second, flags, untouched := make([]int, n), sample[int](c.Rank()+50, n), []bool{false}, []int{7}
	require.NoError(t, mpienv.Exchange(background, c,
		mpienv.ReceiveFrom(untouched, mpienv.NoPeer, 1),
		mpienv.SendTo(sample[int](c.Rank(), n), after, 1), mpienv.SendTo(second, after, 1), mpienv.SendTo([]bool{true}, before, 2),
		mpienv.ReceiveFrom(flags, after, 2), mpienv.ReceiveFrom(first, before, 1), mpienv.ReceiveFrom(second, before, 1),
		mpienv.SendTo(first, mpienv.NoPeer, 1)))
	require.True(t, slices.Equal(sample[int](before, n), first) && slices.Equal(sample[int](before+50, n), second))
	require.Equal(t, []bool{true, true}, []bool{flags[0], untouched[0] == 7})
	require.NoError(t, mpienv.Exchange(background, c))

	for _, sent := range []int{0, 1, 3} {
		buf := []int{8, 9}
		err := mpienv.Exchange(background, c, mpienv.SendTo(make([]int, sent), after, 3), mpienv.ReceiveFrom(buf, before, 3))
		require.ErrorContains(t, err, "does not fit 2 elements")
		require.Equal(t, []int{8, 9}, buf)
	}
	err := mpienv.Exchange(background, c, mpienv.ReceiveFrom(first[:2], 0, 0), mpienv.ReceiveFrom(first[1:], 0, 1))
	require.ErrorContains(t, err, "overlap")
	require.ErrorContains(t, mpienv.Exchange(background, c, mpienv.Transfer{}), "must come from SendTo or ReceiveFrom")
}

func checkReceivesOfUnknownLength(t require.TestingT, c *mpienv.Comm) {
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		require.NoError(t, mpienv.Send(background, c, sample[int16](c.Rank(), 30001*c.Rank()), 0, 5))
		require.NoError(t, mpienv.Send(background, c, []byte{1, 2, 3}, c.Rank(), 6))
		require.NoError(t, mpienv.Send(background, c, []byte("text"), c.Rank(), 6))
	})
	heard := map[int]bool{}
	for c.Rank() == 0 && len(heard) < c.Size() {
		data, from, err := mpienv.ReceiveAny[int16](background, c, 5)
		require.NoError(t, err)
		require.True(t, !heard[from] && slices.Equal(sample[int16](from, 30001*from), data))
		heard[from] = true
	}
	require.ErrorContains(t, second(mpienv.ReceiveNew[int16](background, c, c.Rank(), 6)), "3 bytes from rank")
	text, err := mpienv.ReceiveNew[byte](background, c, c.Rank(), 6)
	require.NoError(t, err)
	require.Equal(t, "text", string(text))
	nothing, err := mpienv.ReceiveNew[byte](background, c, mpienv.NoPeer, 6)
	require.NoError(t, err)
	require.Empty(t, nothing)
}

// checkSleepingReceives lets many receives fall asleep. Half then get their messages, and the rest are cancelled.
func checkSleepingReceives(t require.TestingT, c *mpienv.Comm) {
	if c.Handle() == 0 {
		return // without a library, nothing is polled
	}
	const count, firstTag = 200, 100
	before, after := neighbours(c)
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	var served, cancelled sync.WaitGroup
	for i := range count / 2 {
		served.Go(func() {
			got, err := mpienv.ReceiveNew[int](background, c, before, firstTag+2*i)
			require.NoError(t, err)
			require.Equal(t, []int{i}, got)
		})
		cancelled.Go(func() {
			err := second(mpienv.Receive(ctx, c, []int{0}, before, firstTag+2*i+1))
			require.ErrorIs(t, err, context.Canceled)
			require.NotErrorIs(t, err, mpienv.ErrAbandoned)
		})
	}
	require.Eventually(t, func() bool { return core(c).Sleepers() == count }, time.Minute, time.Millisecond)
	require.NoError(t, c.Barrier(background))
	for i := range count / 2 {
		require.NoError(t, mpienv.Send(background, c, []int{i}, after, firstTag+2*i))
	}
	served.Wait()
	cancel()
	cancelled.Wait()
	require.Zero(t, core(c).Sleepers())
}
