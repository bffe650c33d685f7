package ranks

import (
	"cmp"
	"context"
	"slices"

	"github.com/taenv/taenv/internal/native/mpi"
)

// Allreduce combines every rank's data in place. It is collective.
func (c *Comm) Allreduce(ctx context.Context, e Element, data []byte, op mpi.Reduction) error {
	call := call{kind: allreduce, element: e, length: len(data) / e.size, op: op}
	return c.collective(ctx, &call, func() error { return c.reduce(ctx, &call, data) })
}

// Reduce is Allreduce with the result on root alone.
func (c *Comm) Reduce(ctx context.Context, e Element, data []byte, op mpi.Reduction, root int) error {
	call := call{kind: reduce, element: e, length: len(data) / e.size, op: op, root: root}
	return c.collective(ctx, &call, func() error { return c.reduce(ctx, &call, data) })
}

// reduce agrees on the call, and combines data in place: at the root for a Reduce, and otherwise everywhere.
func (c *Comm) reduce(ctx context.Context, call *call, data []byte) error {
	op, combine, keep := call.op, combiners[call.element.datatype], call.kind == reduce && c.rank != call.root
	if c.size == 1 && call.refusal == nil && op >= mpi.LogicalAnd && op <= mpi.LogicalXor {
		combine(mpi.LogicalOr, data, data) // gives 0 or 1
	}
	if c.size == 1 || len(data) <= c.roundCapacity(true) {
		return c.agree(ctx, call, &payload{data: data, combine: combine, op: op, keep: keep})
	}
	if err := c.agree(ctx, call, &payload{}); err != nil {
		return err
	}
	if call.kind == allreduce && c.board.suitsAllreduce(call.element.size) {
		return c.allreduceOnBoard(ctx, data, combine, op)
	}
	for piece := range slices.Chunk(data, largestPiece) {
		b := call.element.buffer(piece)
		spec := mpi.Spec{Kind: mpi.Allreduce, Receive: b, Op: op, Peer: call.root}
		switch {
		case keep:
			spec.Kind, spec.Send, spec.Receive = mpi.Reduce, b, mpi.Buffer{}
		case call.kind == reduce:
			spec.Kind = mpi.Reduce
		}
		if err := c.runAgreed(ctx, spec); err != nil {
			return err
		}
	}
	return nil
}

// ReduceScatter combines every rank's part for rank r, and returns the result on rank r. It is collective.
func (c *Comm) ReduceScatter(ctx context.Context, e Element, parts Parts, op mpi.Reduction) (result []byte, _ error) {
	call := call{kind: reduceScatter, element: e, op: op}
	err := c.collective(ctx, &call, func() error {
		if call.refusal = cmp.Or(call.refusal, c.checkParts("parts", &e, parts)); call.refusal != nil {
			return c.agree(ctx, &call, &payload{})
		}
		total, before := 0, 0
		for rank := range c.size {
			if rank == c.rank {
				before = total
			}
			size := len(parts.At(rank))
			call.lengths, total = append(call.lengths, int32(size/e.size)), total+size
		}
		all := make([]byte, 0, total)
		for rank := range c.size {
			all = append(all, parts.At(rank)...)
		}
		result = make([]byte, len(parts.At(c.rank)))
		if c.size == 1 || total <= c.roundCapacity(true) || total > largestPiece {
			err := c.reduce(ctx, &call, all)
			if err == nil {
				copy(result, all[before:])
			}
			return err
		}
		if err := c.agree(ctx, &call, &payload{}); err != nil {
			return err
		}
		return c.runAgreed(ctx, mpi.Spec{Kind: mpi.ReduceScatter, Send: e.buffer(all), Receive: e.buffer(result), Counts: call.lengths, Op: op})
	})
	return result, err
}

// suitsAllreduce reports whether allreduceOnBoard is worth using. MPI does better between two ranks, where it saves a
// copy, and on narrow elements, which it combines with vector instructions. Many ranks would leave each a tiny share.
func (b *board) suitsAllreduce(elementSize int) bool {
	return b.roomForPart() >= 1<<10 && len(b.slots) > 2 && elementSize >= 4
}

// allreduceOnBoard cuts each piece into a share for each rank, which that rank combines. In round k, a rank's slot holds
// the others' shares of its piece k and, in the place of its own, the result for its share of piece k-1.
func (c *Comm) allreduceOnBoard(ctx context.Context, data []byte, combine combiner, op mpi.Reduction) error {
	b, room := c.board, c.board.roomForPart()
	share := func(piece, rank int) []byte { // empty outside the data
		begin := (piece*c.size + rank) * room
		return data[min(max(begin, 0), len(data)):min(max(begin+room, 0), len(data))]
	}
	for piece := 0; (piece-1)*c.size*room < len(data); piece++ {
		for rank := range c.size {
			shown := share(piece, rank)
			if rank == c.rank {
				shown = share(piece-1, rank)
			}
			copy(b.nextSlot(c.rank).data[rank*room:], shown)
		}
		if err := c.roundOfPiece(ctx, &payload{}); err != nil {
			return err
		}
		own := share(piece, c.rank)
		for rank := range c.size {
			if rank != c.rank {
				theirs := &b.slot(rank).data
				combine(op, own, theirs[c.rank*room:][:len(own)])
				copy(share(piece-1, rank), theirs[rank*room:])
			}
		}
	}
	return nil
}
