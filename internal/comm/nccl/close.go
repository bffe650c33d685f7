package nccl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/taenv/taenv/internal/closed"
	"github.com/taenv/taenv/internal/device/order"
)

// ncclCommAbort usually takes under a second. Nobody waits for it longer than this.
const abortTimeout = 10 * time.Second

// ErrRunClosed ends the cliques of a run that is closed in good order.
var ErrRunClosed = fmt.Errorf("the run is %w", closed.Err)

// Close lets the queued operations of a run's cliques finish, and frees the cliques. At the timeout it aborts all that remain
// together, because a stuck clique would hold up the abort of another. It returns the failures of which the program does not know.
func Close(cliques []*Clique, timeout time.Duration) error {
	for _, c := range cliques {
		if !closed.Is(c.ready) {
			c.abort(ErrRunClosed)
		}
	}
	ctx, cancel := WithTimeout(context.Background(), timeout, "Close could not finish the queued operations")
	defer cancel()
	for _, c := range cliques {
		if !closed.Wait(ctx, c.released) {
			c.abort(context.Cause(ctx))
		}
	}

	grace, cancel := context.WithTimeout(context.Background(), abortTimeout)
	defer cancel()
	var errs []error
	for _, c := range cliques {
		released := closed.Wait(grace, c.released)
		if err := context.Cause(c.life); !c.reported.Swap(true) && !errors.Is(err, ErrRunClosed) && !c.recovered() {
			errs = append(errs, c.failed("close", err))
		}
		if !released {
			errs = append(errs, c.failed("close", fmt.Errorf("NCCL has not let go %v after the abort; end the job with Env.Abort", abortTimeout)))
		}
	}
	return errors.Join(errs...)
}

// recovered reports whether the clique's failure spoiled some streams, and Env.Recover has taken it off them.
func (c *Clique) recovered() bool {
	var spoiled []*order.Stream
	if closed.Is(c.dropped) {
		for _, m := range c.members {
			m.mu.Lock()
			spoiled = append(spoiled, m.spoiled...)
			m.mu.Unlock()
		}
	}
	return len(spoiled) > 0 && !slices.ContainsFunc(spoiled, func(s *order.Stream) bool { return s.Failure() != nil })
}
