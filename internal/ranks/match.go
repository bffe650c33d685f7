package ranks

import (
	"context"
	"fmt"
	"sync"

	"github.com/taenv/taenv/internal/native/mpi"
)

// A message is matched with a receive by its communicator, source and tag. With a library, each step of a receive asks MPI for
// such a message, and takes it only once its size is known: see match in internal/native/mpi/shim.c. Without one, the mailbox
// does the matching.

// perform runs operations on raw together, to their end. If received is not nil, it gets what each has taken. The caller
// has entered c.
func (c *Comm) perform(ctx context.Context, raw mpi.Comm, received []mpi.Message, specs ...mpi.Spec) error {
	ops := make([]*mpi.Operation, 0, 16)
	for i := range specs {
		ops = append(ops, c.job.Library.Prepare(raw, &specs[i]))
	}
	orderReceives(specs, ops)
	err := c.wait(ctx, ops, nil)
	for i, op := range ops {
		switch {
		case op.Pending():
			err = c.abandon(err)
		case received != nil:
			received[i] = op.Message()
		}
		op.Release()
	}
	return err
}

// orderReceives makes receives with one source and tag take their messages in order.
func orderReceives(specs []mpi.Spec, ops []*mpi.Operation) {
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

// checkMessage refuses what a receive has taken, if that is not what it asked for.
func (t *Transfer) checkMessage(m mpi.Message) error {
	size := t.buffer.ElementSize
	switch {
	case m.Spilled == nil:
		return nil
	case t.mode != ReceiveNew && t.mode != ReceiveAny:
		return fmt.Errorf("a message of %d bytes from rank %d with tag %d does not fit %d elements of %d bytes, and was discarded",
			m.Size, m.Source, t.tag, t.buffer.Len(), size)
	case m.Size%size != 0:
		return fmt.Errorf("a message of %d bytes from rank %d with tag %d is not a whole number of elements of %d bytes, and was discarded",
			m.Size, m.Source, t.tag, size)
	}
	return nil
}

// mailbox holds the messages that a world of one has sent to itself.
type mailbox struct {
	mu    sync.Mutex
	byTag map[int][][]byte // oldest first; none is nil
}

// performAlone is perform without a library.
func (c *Comm) performAlone(ctx context.Context, received []mpi.Message, specs []mpi.Spec) error {
	for _, spec := range specs {
		if spec.Kind == mpi.Send {
			c.mailbox.post(spec.Tag, append([]byte{}, spec.Send.Bytes...))
		}
	}
	for i, spec := range specs {
		if spec.Kind == mpi.Send {
			continue
		}
		var message []byte
		arrived := func() bool {
			if message == nil {
				message = c.mailbox.take(spec.Tag)
			}
			return message != nil
		}
		if err := c.wait(ctx, nil, arrived); err != nil {
			return err
		}
		if received[i].Size = len(message); spec.Fits(len(message)) {
			copy(spec.Receive.Bytes, message)
		} else {
			received[i].Spilled = message
		}
	}
	return nil
}

func (m *mailbox) post(tag int, message []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byTag == nil {
		m.byTag = map[int][][]byte{}
	}
	m.byTag[tag] = append(m.byTag[tag], message)
}

// take removes the oldest message with the tag, or returns nil.
func (m *mailbox) take(tag int) (message []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	queue := m.byTag[tag]
	if len(queue) == 0 {
		return nil
	}
	message, queue[0] = queue[0], nil
	if m.byTag[tag] = queue[1:]; len(queue) == 1 {
		delete(m.byTag, tag)
	}
	return message
}
