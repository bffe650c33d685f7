package ranks

import (
	"context"
	"slices"

	"github.com/taenv/taenv/internal/deadline"
	"github.com/taenv/taenv/internal/native/mpi"
)

// largestPiece is the most bytes that one collective of MPI's is given. Some fail at 2 GiB, as MPICH 4's MPI_Ibcast does.
var largestPiece = 1 << 30

// collective checks a call, and runs its body once it is that call's turn on the communicator. It names the call in errors.
func (c *Comm) collective(ctx context.Context, call *call, body func() error) (err error) {
	if err := c.enter(); err != nil {
		return Wrap(call.kind.name, err)
	}
	defer c.leave()
	if ctx.Err() != nil || !c.collectiveLock.LockUnless(ctx, c.lifetime.Done()) {
		return Wrap(call.kind.name, c.interruption(ctx))
	}
	defer c.collectiveLock.Unlock()
	switch {
	case c.broken.Load():
		err = errOutOfStep
	case c.job.adopted && c.job.Library.Finalized():
		err = mpi.ErrFinalized // a round on the board would not notice
	case !c.roundsPrepared && c.size > 1:
		err = c.prepareRounds(ctx)
	}
	if err == nil {
		c.check(call)
		err = body()
	}
	return Wrap(call.kind.name, err)
}

// Barrier returns once every rank has called it. It is collective.
func (c *Comm) Barrier(ctx context.Context) error {
	call := call{kind: barrier}
	return c.collective(ctx, &call, func() error { return c.agree(ctx, &call, &payload{}) })
}

// Broadcast copies root's data into every other rank's. It is collective.
func (c *Comm) Broadcast(ctx context.Context, e Element, data []byte, root int) error {
	call := call{kind: broadcast, element: e, length: len(data) / e.size, root: root}
	return c.collective(ctx, &call, func() error {
		if len(data) <= c.roundCapacity(false) {
			return c.agree(ctx, &call, &payload{data: data, root: root})
		}
		if err := c.agree(ctx, &call, &payload{}); err != nil {
			return err
		}
		return c.broadcastLong(ctx, data, root)
	})
}

// broadcastLong needs ranks that have agreed.
func (c *Comm) broadcastLong(ctx context.Context, data []byte, root int) error {
	onBoard, pieceSize := c.board != nil && c.size > 2, largestPiece
	if onBoard {
		pieceSize = boardCapacity
	}
	for piece := range slices.Chunk(data, pieceSize) {
		var err error
		switch buffer := mpi.BytesBuffer(piece); {
		case onBoard: // the root fills one of its slots while the others empty the other
			err = c.roundOfPiece(ctx, &payload{data: piece, root: root})
		case c.board == nil:
			err = c.runAgreed(ctx, mpi.Spec{Kind: mpi.Broadcast, Receive: buffer, Peer: root})
		case c.rank == root: // between two ranks of a node, MPI moves a message with one copy where the board takes two
			err = c.moveParts(ctx, nil, mpi.Spec{Kind: mpi.Send, Send: buffer, Peer: 1 - root, Tag: partTag})
		default:
			err = c.moveParts(ctx, nil, mpi.Spec{Kind: mpi.PostedReceive, Receive: buffer, Peer: root, Tag: partTag})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// roundOfPiece takes one piece of a long broadcast or all-reduce across the board. Unlike MPI's blocking call, that needs no
// second goroutine to stay cancellable. It looks at ctx itself, since a round whose ranks are prompt does not.
func (c *Comm) roundOfPiece(ctx context.Context, p *payload) error {
	if err := deadline.Err(ctx); err != nil {
		return c.abandon(err)
	}
	_, err := c.round(ctx, header{}, p)
	return err
}

// runAgreed performs a collective of MPI's, for which every rank has arrived with the same arguments.
func (c *Comm) runAgreed(ctx context.Context, spec mpi.Spec) (err error) {
	j := c.job
	switch {
	case c.size == 1:
	case spec.Kind.CanBlock() && j.calls == nil:
		err = c.block(ctx, func() error { return j.Library.Run(c.twin(), &spec) })
	default:
		// Where threads take turns at MPI, two that blocked in different collectives on different ranks would deadlock.
		err = c.perform(ctx, c.twin(), nil, spec)
	}
	return c.abandon(err)
}

// moveParts performs the messages of a collective on which the ranks have agreed.
func (c *Comm) moveParts(ctx context.Context, received []mpi.Message, specs ...mpi.Spec) error {
	if len(specs) == 0 {
		return nil
	}
	return c.abandon(c.perform(ctx, c.twin(), received, specs...))
}
