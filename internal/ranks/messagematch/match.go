// Package messagematch pairs each message of Go slices with its receive, by communicator, source and tag.
//
// Under MPI, a receive is never posted blindly, since a message that is too long would overrun it. Each step of the receive asks
// MPI for such a message, and takes it only once its size is known: see match in internal/native/mpi/shim.c. This package decides
// which receive of a call may ask first. A world of one has no MPI, and its [Mailbox] does all the matching.
package messagematch

import (
	"context"
	"sync"

	"github.com/taenv/taenv/internal/native/mpi"
)

// InOrder makes receives with one source and tag take their messages in the order of the list. ops[i] is made from specs[i].
func InOrder(specs []mpi.Spec, ops []*mpi.Operation) {
	if len(specs) < 2 || len(specs) == 2 && specs[0].Kind != mpi.Receive {
		return
	}
	latest := map[[2]int]*mpi.Operation{}
	for i := range specs {
		if key := [2]int{specs[i].Peer, specs[i].Tag}; specs[i].Kind == mpi.Receive {
			ops[i].After(latest[key])
			latest[key] = ops[i]
		}
	}
}

// Mailbox holds the messages that a world of one has sent to itself. The zero Mailbox is empty.
type Mailbox struct {
	mu      sync.Mutex
	byTag   map[int][][]byte // oldest first
	arrival chan struct{}    // closed by the next post; nil if nobody waits
}

// Perform makes the sends and then the receives, and sets received[i] to what specs[i] has taken. It reports false if ctx
// ends, or stop is closed, while a receive waits.
func (m *Mailbox) Perform(ctx context.Context, stop <-chan struct{}, received []mpi.Message, specs []mpi.Spec) bool {
	for _, spec := range specs {
		if spec.Kind == mpi.Send {
			m.post(spec.Tag, append([]byte{}, spec.Send.Bytes...))
		}
	}
	for i, spec := range specs {
		if spec.Kind == mpi.Send {
			continue
		}
		message, arrival := m.take(spec.Tag)
		for ; arrival != nil; message, arrival = m.take(spec.Tag) {
			select {
			case <-arrival:
			case <-ctx.Done():
				return false
			case <-stop:
				return false
			}
		}
		if received[i].Size = len(message); spec.Fits(len(message)) {
			copy(spec.Receive.Bytes, message)
		} else {
			received[i].Spilled = message
		}
	}
	return true
}

func (m *Mailbox) post(tag int, message []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byTag == nil {
		m.byTag = map[int][][]byte{}
	}
	m.byTag[tag] = append(m.byTag[tag], message)
	if m.arrival != nil {
		close(m.arrival)
		m.arrival = nil
	}
}

// take removes the oldest message with the tag. If there is none, it returns a channel to wait on instead.
func (m *Mailbox) take(tag int) (message []byte, arrival <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	queue := m.byTag[tag]
	if len(queue) == 0 {
		if m.arrival == nil {
			m.arrival = make(chan struct{})
		}
		return nil, m.arrival
	}
	message, queue[0] = queue[0], nil
	if m.byTag[tag] = queue[1:]; len(queue) == 1 {
		delete(m.byTag, tag)
	}
	return message, nil
}
