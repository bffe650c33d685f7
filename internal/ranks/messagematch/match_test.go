package messagematch

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/native/mpi"
)

func send(tag int, text string) mpi.Spec {
	return mpi.Spec{Kind: mpi.Send, Tag: tag, Send: mpi.Buffer{Bytes: []byte(text), ElementSize: 1}}
}

func receive(tag int, into []byte) mpi.Spec {
	return mpi.Spec{Kind: mpi.Receive, Tag: tag, Receive: mpi.Buffer{Bytes: into, ElementSize: 1}}
}

func TestAReceiveTakesTheOldestMessageWithItsTag(t *testing.T) {
	got, received := make([]byte, 3), make([]mpi.Message, 6)
	require.True(t, new(Mailbox).Perform(t.Context(), nil, received, []mpi.Spec{
		receive(2, got[:1]), receive(1, got[1:2]), receive(1, got[2:]), send(1, "a"), send(1, "too long"), send(2, "c"),
	}))
	assert.Equal(t, "ca\x00", string(got))
	assert.Equal(t, []mpi.Message{{Size: 1}, {Size: 1}, {Size: 8, Spilled: []byte("too long")}}, received[:3])
}

func TestAWaitingReceiveEndsAtOnce(t *testing.T) {
	for _, cause := range []string{"message", "context", "stop"} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			m, stop, outcome := new(Mailbox), make(chan struct{}), make(chan bool, 1)
			go func() { outcome <- m.Perform(ctx, stop, make([]mpi.Message, 1), []mpi.Spec{receive(1, nil)}) }()
			m.post(2, nil)
			synctest.Wait()
			require.Empty(t, outcome, "it took a message with another tag")

			map[string]func(){"message": func() { m.post(1, nil) }, "context": cancel, "stop": func() { close(stop) }}[cause]()
			synctest.Wait()
			require.Len(t, outcome, 1, cause)
			assert.Equal(t, cause == "message", <-outcome)
		})
	}
}
