package mpienv

import (
	"context"

	"github.com/taenv/taenv/internal/ranks"
	"github.com/taenv/taenv/internal/raw"
)

// Broadcast copies root's buf into every other rank's, which must be as long. It is collective.
func Broadcast[T any](ctx context.Context, c *Comm, buf []T, root int) error {
	return c.core().Broadcast(ctx, ranks.ElementOf[T](), raw.Bytes(buf), root)
}

// Gather gives root a copy of every rank's send, indexed by rank, and the other ranks nil. The slices may differ in
// length. It is collective.
func Gather[T any](ctx context.Context, c *Comm, send []T, root int) ([][]T, error) {
	return cut[T](c.core().Gather(ctx, ranks.ElementOf[T](), raw.Bytes(send), root))
}

// Allgather gives every rank a copy of every rank's send, indexed by rank. The slices may differ in length.
// It is collective.
func Allgather[T any](ctx context.Context, c *Comm, send []T) ([][]T, error) {
	return cut[T](c.core().Allgather(ctx, ranks.ElementOf[T](), raw.Bytes(send)))
}

// Scatter gives each rank r a copy of root's parts[r]. The root gives one part for each rank, of any lengths, and the
// other ranks' parts are ignored. It is collective.
func Scatter[T any](ctx context.Context, c *Comm, parts [][]T, root int) ([]T, error) {
	return typed[T](c.core().Scatter(ctx, ranks.ElementOf[T](), untyped(parts), root))
}

// Alltoall copies send[r] into receive[q] of rank r, where q is the rank of the caller. Both lists have a part for each
// rank. Parts may differ in length, and may be empty, but each must be exactly as long as the one that it is copied to.
// Parts of send may overlap those of receive. It is collective.
func Alltoall[T any](ctx context.Context, c *Comm, send, receive [][]T) error {
	return c.core().Alltoall(ctx, ranks.ElementOf[T](), untyped(send), untyped(receive))
}

func untyped[T any](parts [][]T) ranks.Parts {
	return ranks.Parts{Len: len(parts), At: func(rank int) []byte { return raw.Bytes(parts[rank]) }}
}

func typed[T any](result []byte, err error) ([]T, error) {
	if err != nil {
		return nil, err
	}
	return raw.Values[T](result), nil
}

// cut divides what a gather has returned into a slice for each rank.
func cut[T any](all []byte, sizes []int, err error) ([][]T, error) {
	if err != nil || all == nil {
		return nil, err
	}
	parts := make([][]T, len(sizes))
	for rank, size := range sizes {
		parts[rank], all = raw.Values[T](all[:size]), all[size:]
	}
	return parts, nil
}
