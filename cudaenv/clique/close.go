package clique

import (
	"context"
	"errors"
	"fmt"

	"github.com/taenv/taenv/internal/closed"
	"github.com/taenv/taenv/internal/comm/nccl"
)

// Close lets queued operations finish, closes the graphs that hold any, and frees every clique. At the timeout it aborts all
// that remain together, because a stuck clique would hold up the abort of another. It returns the timeout, and any failure
// of a clique that none of its methods has returned and that the program has not recovered from. Afterwards every call
// returns cudaenv.ErrClosed.
//
// It is collective over the ranks that have cliques in common. The environment's Close calls it before releasing memory.
func (r *Run) Close() error {
	r.mu.Lock()
	again := closed.Is(r.closing)
	if !again {
		close(r.closing)
	}
	cliques := r.made
	r.mu.Unlock()
	if again {
		<-r.closed
		return fmt.Errorf("clique: close: %w", nccl.ErrRunClosed)
	}
	defer close(r.closed)

	return errors.Join(nccl.Close(cliques, r.cfg.Timeout), r.exchange.comm.Free())
}

func (r *Run) closeWithEnv(context.Context) error {
	if err := r.Close(); !errors.Is(err, nccl.ErrRunClosed) {
		return err
	}
	return nil
}
