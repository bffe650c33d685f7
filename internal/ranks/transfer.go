package ranks

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/taenv/taenv/internal/deadline"
	"github.com/taenv/taenv/internal/native/mpi"
	"github.com/taenv/taenv/internal/ranks/messagematch"
	"github.com/taenv/taenv/internal/raw"
)

// NoPeer stands for a missing neighbour: a transfer with it does nothing.
const NoPeer = -1

// Mode says whether a Transfer sends or receives, and which messages a receive accepts.
type Mode uint8

// The modes.
const (
	Send           Mode = iota + 1
	ReceiveExactly      // the message must fill the buffer
	ReceiveUpTo         // it may be shorter
	ReceiveNew          // it may have any length, and goes to new memory
	ReceiveAny          // the same, from any rank
)

// Transfer is one send or receive of the user's. mpienv.Transfer has the same fields, so none may be exported.
type Transfer struct {
	mode      Mode
	buffer    mpi.Buffer
	peer, tag int
	err       error // why the element type cannot be sent
}

// NewTransfer describes a transfer of buf. Its arguments are checked when it is performed.
func NewTransfer[T any](mode Mode, buf []T, peer, tag int) Transfer {
	e := ElementOf[T]()
	return Transfer{mode: mode, buffer: e.buffer(raw.Bytes(buf)), peer: peer, tag: tag, err: e.err}
}

// Transfer checks the transfers, and performs them together. It fills in received, which has an entry for each.
func (c *Comm) Transfer(ctx context.Context, received []mpi.Message, transfers ...Transfer) error {
	if err := c.enter(); err != nil {
		return err
	}
	defer c.leave()
	specs := make([]mpi.Spec, 0, 2)
	for i := range transfers {
		if err := c.checkTransfer(&transfers[i]); err != nil {
			return err
		}
		if transfers[i].peer != NoPeer {
			specs = append(specs, transfers[i].spec())
		}
	}
	if err := cmp.Or(deadline.Err(ctx), separateBuffers(specs)); err != nil {
		return err
	}
	var err error
	if c.job.Library != nil {
		err = c.perform(ctx, c.raw, received, specs...)
	} else if !c.mailbox.Perform(ctx, c.lifetime.Done(), received, specs) {
		err = c.interruption(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", describeTransfers(transfers), err)
	}
	// received is indexed as specs is. Spread it out over the transfers that have no peer.
	for i, next := len(transfers)-1, len(specs)-1; i >= 0; i-- {
		if transfers[i].peer == NoPeer {
			received[i] = mpi.Message{Source: NoPeer}
			continue
		}
		received[i], next = received[next], next-1
		err = cmp.Or(transfers[i].checkMessage(received[i]), err)
	}
	return err
}

// perform runs operations on raw together, to their end. If received is not nil, it gets what each has taken. The caller
// has entered c.
func (c *Comm) perform(ctx context.Context, raw mpi.Comm, received []mpi.Message, specs ...mpi.Spec) error {
	ops := make([]*mpi.Operation, 0, 16)
	for i := range specs {
		ops = append(ops, c.job.Library.Prepare(raw, &specs[i]))
	}
	messagematch.InOrder(specs, ops)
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

func (c *Comm) checkTransfer(t *Transfer) error {
	switch {
	case t.mode == 0:
		return errors.New("a Transfer must come from SendTo or ReceiveFrom")
	case t.err != nil:
		return t.err
	case t.tag < 0 || t.tag > c.job.maxTag:
		return fmt.Errorf("tag %d is out of range: want 0 to %d", t.tag, c.job.maxTag)
	case t.peer == NoPeer:
		return nil
	case t.mode != Send:
		return c.checkRank("source", t.peer)
	}
	return cmp.Or(c.checkRank("destination", t.peer), checkCount(t.buffer))
}

func (t *Transfer) spec() mpi.Spec {
	switch t.mode {
	case Send:
		return mpi.Spec{Kind: mpi.Send, Send: t.buffer, Peer: t.peer, Tag: t.tag}
	case ReceiveAny:
		return mpi.Spec{Kind: mpi.Receive, Receive: t.buffer, Peer: mpi.AnySource, Tag: t.tag}
	}
	return mpi.Spec{Kind: mpi.Receive, Receive: t.buffer, Peer: t.peer, Tag: t.tag, Exact: t.mode == ReceiveExactly}
}

// describeTransfers names the first few, as in "to rank 1 with tag 0, from rank 2 with tag 0".
func describeTransfers(transfers []Transfer) string {
	const most = 6
	var parts []string
	for _, t := range transfers {
		switch {
		case t.peer == NoPeer:
		case t.mode == ReceiveAny:
			parts = append(parts, fmt.Sprintf("from any rank with tag %d", t.tag))
		case t.mode != Send:
			parts = append(parts, fmt.Sprintf("from rank %d with tag %d", t.peer, t.tag))
		default:
			parts = append(parts, fmt.Sprintf("to rank %d with tag %d", t.peer, t.tag))
		}
	}
	if len(parts) > most {
		parts = append(parts[:most], fmt.Sprintf("and %d more", len(parts)-most))
	}
	return strings.Join(parts, ", ")
}

// separateBuffers makes sure that no message is stored in memory that another uses. A send that a receive overlaps is
// given a copy of its data. Receives that overlap each other are refused.
func separateBuffers(specs []mpi.Spec) error {
	if len(specs) < 2 {
		return nil
	}
	writes := make(raw.Writes, 0, 16)
	for i := range specs {
		writes = writes.Add(i, specs[i].Receive.Addr(), int64(len(specs[i].Receive.Bytes)))
	}
	if _, _, overlap := writes.Sort(); overlap {
		return errors.New("two of the slices to receive into overlap: give each message memory of its own")
	}
	for i := range specs {
		send := &specs[i].Send
		if _, overlaps := writes.Find(send.Addr(), int64(len(send.Bytes))); overlaps {
			send.Bytes = bytes.Clone(send.Bytes)
		}
	}
	return nil
}
