package nccl

/*
#cgo noescape ta_nccl_group
#cgo nocallback ta_nccl_group
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"cmp"
	"context"
	"time"
	"unsafe"

	"github.com/taenv/taenv/internal/native/cuda"
)

// Comm is one member's communicator, as fast as a blocking one and as safe to abort as a non-blocking one.
//
// It is two of NCCL's. The parent is non-blocking, so that joining can be given up, but each of its calls would start a
// thread. The work is therefore done by the worker, a blocking communicator that is split from the parent and shares its
// resources. One of those is the abort flag. Aborting the parent thus ends a call or a kernel that is stuck in the worker,
// without freeing the worker under that call.
//
// Its life is Join, any number of Queues, and then Flush and Close or, after any error, Interrupt and Abort.
//
// Join, Close, Interrupt and Abort must be called by one thread, which has the device's context current and serves no
// other Comm: most versions of NCCL keep the parent's unfinished call in that thread's local storage. Queue and Flush may
// be called by any goroutine, one at a time, and the other methods by any at any time.
type Comm struct {
	raw     *C.struct_ta_nccl_comm // in C memory, since NCCL's own threads write to it
	context *cuda.Context
}

// Join returns when all size members have joined. Load must have succeeded.
func (c *Comm) Join(ctx context.Context, cuContext *cuda.Context, id *ID, rank, size int) error {
	c.raw = (*C.struct_ta_nccl_comm)(C.calloc(1, C.sizeof_struct_ta_nccl_comm))
	c.context, c.raw.context = cuContext, C.uintptr_t(cuContext.Handle())
	if err := bindDriver(); err != nil {
		return err
	}
	if err := c.await(ctx, "ncclCommInitRankConfig", C.ta_nccl_join(c.raw, C.int(size), (*C.ncclUniqueId)(unsafe.Pointer(id)), C.int(rank))); err != nil {
		return err
	}
	return c.await(ctx, "ncclCommSplit", C.ta_nccl_split(c.raw, C.int(rank)))
}

// Handle returns the worker's ncclComm_t.
func (c *Comm) Handle() uintptr { return uintptr(c.raw.worker) }

// Queue puts a group that is not empty on the stream, inside the bracket unless that is zero. It waits for the peers
// if they are not yet connected.
func (c *Comm) Queue(stream uintptr, g *Group, b Bracket) error {
	before, after := C.uintptr_t(b.Before.Handle()), C.uintptr_t(b.After.Handle())
	return checkOutcome("NCCL", C.ta_nccl_group(c.raw, C.uintptr_t(stream), &g.ops[0], C.size_t(len(g.ops)), before, after))
}

// Err returns the error that queued work has met, if any.
func (c *Comm) Err() error {
	if state := C.ta_nccl_state(c.raw.worker); state != C.ncclInProgress {
		return check("ncclCommGetAsyncError", state)
	}
	return nil
}

// Flush waits until the peers have received everything, and until every graph that captured an operation is gone.
func (c *Comm) Flush() error { return checkOutcome("ncclCommFinalize", C.ta_nccl_flush(c.raw)) }

// Close frees a communicator that has been flushed.
func (c *Comm) Close(ctx context.Context) error {
	if err := destroy(&c.raw.worker); err != nil {
		return err
	}
	if err := c.await(ctx, "ncclCommFinalize", C.ta_nccl_finalize(c.raw.parent)); err != nil {
		return err
	}
	return destroy(&c.raw.parent)
}

func destroy(handle *C.uintptr_t) error {
	result := C.ta_nccl_destroy(*handle)
	if *handle = 0; result == C.ncclInProgress {
		return nil
	}
	return check("ncclCommDestroy", result)
}

// Interrupt ends the communicator's kernels, and makes a Queue or Flush that is under way return. It then waits for the
// device, and so for the kernels of any other communicator that is stuck.
func (c *Comm) Interrupt() { abort(&c.raw.parent) }

// Abort frees what Interrupt has left. No call may be under way. It waits until every graph that captured an operation
// is gone.
func (c *Comm) Abort() { abort(&c.raw.worker) }

func abort(handle *C.uintptr_t) {
	if *handle != 0 {
		C.ta_nccl_abort(*handle)
		*handle = 0
	}
}

// Free is the last call, after Close or Abort.
func (c *Comm) Free() {
	C.free(unsafe.Pointer(c.raw))
	c.raw = nil
}

// await polls until a call of the parent's has finished.
func (c *Comm) await(ctx context.Context, op string, result C.ncclResult_t) error {
	const shortestNap, longestNap = 50 * time.Microsecond, 5 * time.Millisecond
	if result == C.ncclSuccess {
		result = C.ta_nccl_state(c.raw.parent)
	}
	for start := time.Now(); result == C.ncclInProgress; result = C.ta_nccl_state(c.raw.parent) {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		time.Sleep(min(shortestNap+time.Since(start)/8, longestNap))
	}
	return check(op, result)
}

func checkOutcome(op string, out C.struct_ta_nccl_outcome) error {
	if out.nccl == C.ncclSuccess && out.driver == 0 {
		return nil
	}
	return cmp.Or(check(op, out.nccl), cuda.Check("cuEventRecord", int(out.driver)))
}
