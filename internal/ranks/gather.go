package ranks

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"reflect"

	"github.com/taenv/taenv/internal/native/mpi"
	"github.com/taenv/taenv/internal/raw"
	"github.com/taenv/taenv/internal/text"
)

// Parts is a slice for each rank, as bytes.
type Parts struct {
	Len int
	At  func(rank int) []byte
}

// checkParts refuses a list that has not one part for each rank, or has a part that is too long for a message.
func (c *Comm) checkParts(name string, e *Element, parts Parts) error {
	if parts.Len != c.size {
		return fmt.Errorf("%s has %s for %s: give one for each rank, empty if need be", name, text.Count(parts.Len, "slice"), text.Count(c.size, "rank"))
	}
	for rank := range c.size {
		if part := parts.At(rank); len(part) > mpi.MaxCount {
			if err := checkCount(e.buffer(part)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Gather returns every rank's send, one after another, and the size of each. Only on root is all not nil. It is collective.
func (c *Comm) Gather(ctx context.Context, e Element, send []byte, root int) (all []byte, sizes []int, _ error) {
	return c.gather(ctx, &call{kind: gather, element: e, root: root}, e.buffer(send))
}

// Allgather is Gather with the result on every rank.
func (c *Comm) Allgather(ctx context.Context, e Element, send []byte) (all []byte, sizes []int, _ error) {
	return c.gather(ctx, &call{kind: allgather, element: e}, e.buffer(send))
}

func (c *Comm) gather(ctx context.Context, call *call, own mpi.Buffer) (all []byte, sizes []int, _ error) {
	call.refusal = cmp.Or(call.element.err, checkCount(own))
	err := c.collective(ctx, call, func() (err error) {
		if sizes, err = c.shareSizes(ctx, call, len(own.Bytes)); err != nil {
			return err
		}
		spec := mpi.Spec{Kind: mpi.Gatherv, Send: own, Peer: call.root}
		if call.kind == allgather {
			spec.Kind = mpi.Allgatherv
		}
		total, before := 0, 0
		for rank, size := range sizes {
			if rank == c.rank {
				before = total
			}
			spec.Counts, spec.Offsets = append(spec.Counts, int32(own.CountOf(size))), append(spec.Offsets, int32(own.CountOf(total)))
			total += size
		}
		if call.kind == allgather || c.rank == call.root {
			all = make([]byte, total)
			copy(all[before:], own.Bytes)
		}
		if total > largestPiece {
			return c.gatherOneByOne(ctx, call, own, all, sizes)
		}
		spec.Receive = call.element.buffer(all)
		return c.runAgreed(ctx, spec)
	})
	return all, sizes, err
}

// shareSizes agrees on the call, and returns every rank's size. Where they fit in the round, each rank fills in its own, and
// the sum has them all. MPI is not asked for that sum, since it may send the whole list log2(ranks) times.
func (c *Comm) shareSizes(ctx context.Context, call *call, size int) ([]int, error) {
	sizes := make([]int, c.size)
	sizes[c.rank] = size
	data := raw.Bytes(sizes)
	if len(data) <= c.roundCapacity(true) {
		return sizes, c.agree(ctx, call, &payload{data: data, combine: combiners[reflect.Int64], op: mpi.Sum})
	}
	if err := c.agree(ctx, call, &payload{}); err != nil {
		return nil, err
	}
	return sizes, c.runAgreed(ctx, mpi.Spec{Kind: mpi.Allgather, Send: mpi.BytesBuffer(raw.Bytes([]int{size})), Receive: mpi.BytesBuffer(data)})
}

// gatherOneByOne moves parts that are too much for one collective of MPI's.
func (c *Comm) gatherOneByOne(ctx context.Context, call *call, own mpi.Buffer, all []byte, sizes []int) error {
	if all == nil {
		return c.moveParts(ctx, nil, mpi.Spec{Kind: mpi.Send, Send: own, Peer: call.root, Tag: partTag})
	}
	var specs []mpi.Spec
	for rank, size := range sizes {
		switch part := all[:size]; {
		case call.kind == allgather:
			if err := c.broadcastLong(ctx, part, rank); err != nil {
				return err
			}
		case rank != c.rank:
			specs = append(specs, mpi.Spec{Kind: mpi.PostedReceive, Receive: call.element.buffer(part), Peer: rank, Tag: partTag})
		}
		all = all[size:]
	}
	return c.moveParts(ctx, nil, specs...)
}

// Scatter returns a copy of root's part for this rank. It is collective.
func (c *Comm) Scatter(ctx context.Context, e Element, parts Parts, root int) (result []byte, _ error) {
	call := call{kind: scatter, element: e, root: root}
	err := c.collective(ctx, &call, func() error {
		if call.refusal == nil && c.rank == root {
			call.refusal = c.checkParts("parts", &e, parts)
		}
		if err := c.agree(ctx, &call, &payload{}); err != nil {
			return err
		}
		if c.rank != root {
			var received [1]mpi.Message
			err := c.moveParts(ctx, received[:], mpi.Spec{Kind: mpi.Receive, Receive: e.buffer(nil), Peer: root, Tag: partTag})
			result = received[0].Spilled
			return err
		}
		result = bytes.Clone(parts.At(root))
		specs := make([]mpi.Spec, 0, c.size)
		for rank := range c.size {
			if rank != root {
				specs = append(specs, mpi.Spec{Kind: mpi.Send, Send: e.buffer(parts.At(rank)), Peer: rank, Tag: partTag})
			}
		}
		return c.moveParts(ctx, nil, specs...)
	})
	return result, err
}
