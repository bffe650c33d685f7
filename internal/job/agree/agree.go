// Package agree makes ranks fail together: after a step that can fail on any of them, all get the same error.
package agree

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/taenv/taenv/internal/text"
	"github.com/taenv/taenv/mpienv"
)

// Nobody is the value that loses to every rank in a minimum.
const Nobody = math.MaxInt64

// RankIf returns the caller's rank if it meets the condition, and Nobody otherwise.
func RankIf(comm *mpienv.Comm, condition bool) int64 {
	if condition {
		return int64(comm.Rank())
	}
	return Nobody
}

// Failure is an error that every rank has. It wraps the first failing rank's error as Decode returns it, on that rank
// too, so that errors.Is and errors.As answer alike everywhere.
type Failure struct {
	Rank  int // the first rank that failed
	cause error
}

func (f *Failure) Error() string { return f.cause.Error() }

func (f *Failure) Unwrap() error { return f.cause }

func name(rank int, host string) string {
	return fmt.Sprintf("rank %d on %s", rank, text.Printable(host))
}

// Host returns this machine's name.
func Host() string {
	host, err := os.Hostname()
	if err != nil {
		return "an unnamed host"
	}
	return host
}

// Alone names the rank and its host in an error that the other ranks do not know of.
func Alone(rank int, err error) error {
	if namesItsRank(err) {
		return err
	}
	return fmt.Errorf("%s: %w", name(rank, Host()), err)
}

func namesItsRank(err error) bool { return errors.As(err, new(*Failure)) }

// All is collective. It returns nil if own is nil on every rank, and otherwise the same *Failure on all of them. Any
// other error means that the ranks could not be reached; it is own, if there is one.
//
// On the way it replaces each of minima with its least value over the ranks. Where nothing fails it is one allreduce.
func All(ctx context.Context, comm *mpienv.Comm, own error, minima ...*int64) error {
	failure, unreached := Try(ctx, comm, own, minima...)
	switch {
	case unreached != nil:
		return cmp.Or(own, unreached)
	case failure != nil:
		return failure
	}
	return nil
}

// Try is All for a caller that must tell a shared failure, or none, from ranks that could not be reached.
func Try(ctx context.Context, comm *mpienv.Comm, own error, minima ...*int64) (_ *Failure, unreached error) {
	values := []int64{RankIf(comm, own != nil)}
	for _, m := range minima {
		values = append(values, *m)
	}
	if err := mpienv.Allreduce(ctx, comm, values, mpienv.Min); err != nil {
		return nil, err
	}
	for i, m := range minima {
		*m = values[i+1]
	}
	if values[0] == Nobody {
		return nil, nil
	}
	return share(ctx, comm, int(values[0]), own)
}

// share gives every rank the error of the first that failed.
func share(ctx context.Context, comm *mpienv.Comm, first int, own error) (*Failure, error) {
	failed := []int64{0}
	if own != nil {
		failed[0] = 1
	}
	if err := mpienv.Allreduce(ctx, comm, failed, mpienv.Sum); err != nil {
		return nil, err
	}
	var wire []byte
	switch {
	case comm.Rank() != first:
	case comm.Size() == 1 || namesItsRank(own):
		wire = Encode(own)
	case failed[0] == 1:
		wire = Encode(Alone(first, own))
	default:
		wire = Encode(fmt.Errorf("%s (the first of %d that failed): %w", name(first, Host()), failed[0], own))
	}
	wire, err := Bytes(ctx, comm, wire, first)
	if err != nil {
		return nil, err
	}
	return &Failure{Rank: first, cause: Decode(wire)}, nil
}

// Bytes is collective. It returns the root's data on every rank, in two broadcasts.
func Bytes(ctx context.Context, comm *mpienv.Comm, data []byte, root int) ([]byte, error) {
	length := []int64{int64(len(data))}
	if err := mpienv.Broadcast(ctx, comm, length, root); err != nil {
		return nil, err
	}
	if data = bytes.Clone(data); comm.Rank() != root {
		data = make([]byte, length[0])
	}
	return data, mpienv.Broadcast(ctx, comm, data, root)
}

// SeemsLowest picks a speaker among ranks that are giving up while the rest are out of reach. Each tells the ranks 1, 2,
// 4 ... above it, and listens for as long to those below. Of a run of neighbours only the first gets true, but of
// scattered ranks several may. It leaves messages on comm that nobody receives.
func SeemsLowest(comm *mpienv.Comm, listen time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), listen)
	defer cancel()
	var heard atomic.Bool
	var wg sync.WaitGroup
	for step := 1; step < comm.Size(); step *= 2 {
		if above := comm.Rank() + step; above < comm.Size() {
			wg.Go(func() { _ = mpienv.Send(ctx, comm, []byte{}, above, 0) }) // at worst, two ranks speak
		}
		if below := comm.Rank() - step; below >= 0 {
			wg.Go(func() {
				if _, err := mpienv.Receive(ctx, comm, []byte{}, below, 0); err == nil {
					heard.Store(true)
				}
			})
		}
	}
	wg.Wait()
	return !heard.Load()
}
