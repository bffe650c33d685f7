package ranks

import (
	"context"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/taenv/taenv/internal/deadline"
	"github.com/taenv/taenv/internal/native/mpi"
)

// These set the pace at which a call polls for itself.
const (
	pollsPerLook  = 8                     // between looks at the clock and the context
	yieldAfter    = 3 * time.Microsecond  // after this long, the peer may be waiting for our core
	goschedEvery  = 50 * time.Microsecond // the longest that other goroutines are kept from this thread
	spinTime      = time.Millisecond      // how long a call polls for itself
	largeTransfer = 64 << 10              // from this size, a transfer takes many polls
	spinPerByte   = 4 * time.Nanosecond   // how much longer its caller polls
	copyingTime   = 20 * time.Microsecond // polls of a large transfer that take this long have been copying data
)

// wait steps ops until ready reports true or, if it is nil, until all of them are done.
func (c *Comm) wait(ctx context.Context, ops []*mpi.Operation, ready func() bool) error {
	if over, err := c.poll(ctx, ops, ready); over {
		return err
	}
	c.job.waiting.Add(1)
	defer c.job.waiting.Add(-1)
	began := time.Now()
	spinUntil, nextGosched := spinTime, goschedEvery
	for largest := 0; ; {
		before := time.Since(began)
		if over, err := c.poll(ctx, ops, ready); over {
			return err
		}
		if err := c.interruption(ctx); err != nil {
			return err
		}
		waited := time.Since(began)
		switch size := pendingBytes(ops); {
		case size < largeTransfer:
		case size > largest:
			spinUntil, largest = waited+spinTime+time.Duration(size)*spinPerByte, size
		case waited-before > copyingTime:
			spinUntil = max(spinUntil, waited+spinTime/4)
		}
		if waited < yieldAfter {
			continue
		}
		if len(ops) == 0 && c.twin() != 0 {
			// A peer may be unable to arrive until MPI has delivered something that was sent earlier.
			if err := c.letMPIProgress(ctx); err != nil {
				return err
			}
		}
		if waited > spinUntil {
			if err := c.job.poller.await(ctx, &waiter{comm: c, ops: slices.Clone(ops), ready: ready, began: began}); err != nil {
				return err
			}
			spinUntil = time.Since(began) + spinTime/4
			continue
		}
		if waited > nextGosched || c.job.waiting.Load() > 1 {
			runtime.Gosched()
			nextGosched = waited + goschedEvery
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
}

// poll steps the operations a few times, and reports whether the wait is over.
func (c *Comm) poll(ctx context.Context, ops []*mpi.Operation, ready func() bool) (over bool, err error) {
	if len(ops) > 0 {
		if err := c.job.lock(ctx); err != nil {
			return true, err
		}
		defer c.job.unlock()
	}
	for range pollsPerLook {
		allDone := true
		for _, op := range ops {
			if err := op.Step(); err != nil {
				return true, err
			}
			allDone = allDone && op.Done()
		}
		if ready == nil && allDone || ready != nil && ready() {
			return true, nil
		}
	}
	return false, nil
}

func (c *Comm) letMPIProgress(ctx context.Context) error {
	if err := c.job.lock(ctx); err != nil {
		return err
	}
	defer c.job.unlock()
	_, err := c.job.Library.HasMessages(c.twin())
	return err
}

// pendingBytes returns the size of the operations that MPI is working on.
func pendingBytes(ops []*mpi.Operation) (size int) {
	for _, op := range ops {
		if op.Pending() {
			size += op.Size()
		}
	}
	return size
}

// block makes one of MPI's blocking calls, on a goroutine that is left behind if the wait is interrupted.
func (c *Comm) block(ctx context.Context, blockingCall func() error) error {
	j := c.job
	if err := j.lock(ctx); err != nil {
		return c.abandon(err)
	}
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.lifetime, cancel)()
	err := deadline.Run(waiting, "wait for MPI", func() error {
		defer j.unlock()
		return blockingCall()
	})
	if err != nil && waiting.Err() != nil {
		j.markStuck()
		return c.abandon(c.interruption(ctx))
	}
	return err
}

// interruption returns why a call on c must stop waiting, or nil.
func (c *Comm) interruption(ctx context.Context) error {
	if c.closed.Load() {
		return ErrCommClosed
	}
	return deadline.Err(ctx)
}
