package ranks_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/native/mpi"
	"github.com/taenv/taenv/internal/ranks"
	"github.com/taenv/taenv/mpienv"
)

func TestAChannelNeedsALiveCommunicator(t *testing.T) {
	require.ErrorContains(t, second(core(nil).OpenChannel()), "no communicator")
	require.ErrorContains(t, second(new(ranks.Comm).OpenChannel()), "no communicator")
	m := open(t)
	c := dup(t, m.World())
	channel, err := core(c).OpenChannel()
	require.NoError(t, err)

	// Free cuts the wait short, and then waits for the channel to be closed.
	freed := make(chan error, 1)
	go func() { freed <- c.Free() }()
	require.ErrorIs(t, channel.Wait(background, nil, func() bool { return false }), mpienv.ErrClosed)
	require.Empty(t, freed)
	channel.Close()
	require.NoError(t, <-freed)
	require.ErrorIs(t, second(core(c).OpenChannel()), mpienv.ErrClosed)
	require.NoError(t, m.Close())
}

func TestAnAbandonedChannelBreaksItsCommunicator(t *testing.T) {
	m := open(t)
	channel, err := core(m.World()).OpenChannel()
	require.NoError(t, err)
	err = channel.Abandon(context.Canceled)
	channel.Close()
	require.ErrorIs(t, err, context.Canceled)
	for _, err := range []error{err, second(core(m.World()).OpenChannel()), m.World().Barrier(background)} {
		require.ErrorIs(t, err, mpienv.ErrAbandoned)
	}
	require.NoError(t, m.Close())
}

// checkChannel has a message of the channel's under way during one of the user's and a collective, all with the lowest tag.
func checkChannel(t require.TestingT, c *mpienv.Comm) {
	if c.Size() == 1 {
		return // it has no twin
	}
	before, after := neighbours(c)
	channel, err := core(c).OpenChannel()
	require.NoError(t, err)
	defer channel.Close()
	got, users := []byte{0}, []byte{0}
	send := channel.Prepare(mpi.Spec{Kind: mpi.Send, Send: mpi.BytesBuffer([]byte{1}), Peer: after})
	receive := channel.Prepare(mpi.Spec{Kind: mpi.Receive, Receive: mpi.BytesBuffer(got), Peer: before})
	require.NoError(t, channel.Wait(background, []*mpi.Operation{send}, func() bool { return true }))
	require.NoError(t, second(mpienv.SendReceive(background, c, []byte{2}, after, users, before, 0)))
	require.NoError(t, c.Barrier(background))
	require.NoError(t, channel.Wait(background, []*mpi.Operation{send, receive}, func() bool { return send.Done() && receive.Done() }))
	send.Release()
	receive.Release()
	require.Equal(t, []byte{1, 2}, slices.Concat(got, users))
}
