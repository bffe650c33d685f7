package nccl

// #include "shim.h"
import "C"

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/taenv/taenv/internal/native/cuda"
	"github.com/taenv/taenv/internal/native/dl"
)

// bindDriver finds the driver's functions. They are called from this package's C code, so that a group and its two events
// cost one cgo call.
var bindDriver = sync.OnceValue(func() error {
	lib, err := dl.Open("the CUDA driver", dl.Loaded, "libcuda.so.1")
	if err != nil {
		return err
	}
	if missing := C.ta_nccl_bind_driver(lib.Handle()); missing != nil {
		return fmt.Errorf("%s lacks %s", lib.Path(), C.GoString(missing))
	}
	return nil
})

// Bracket is a pair of events, which tell whether the work between them has started and whether it has finished. It may
// be used again once that work has finished.
type Bracket struct{ Before, After cuda.Event }

// NewBracket returns a bracket for the communicator's device.
func (c *Comm) NewBracket() (Bracket, error) {
	before, err := c.context.NewEvent(cuda.Untimed)
	if err != nil {
		return Bracket{}, err
	}
	after, err := c.context.NewEvent(cuda.Untimed)
	if err != nil {
		return Bracket{}, cmp.Or(err, before.Close())
	}
	return Bracket{before, after}, nil
}

// Close frees a bracket, whose work need not have finished.
func (b Bracket) Close() error { return cmp.Or(b.Before.Close(), b.After.Close()) }

// Enclose runs queue, and puts the bracket round the work that it adds to the stream. A zero bracket is left out.
func (b Bracket) Enclose(stream uintptr, queue func()) error {
	if b == (Bracket{}) {
		queue()
		return nil
	}
	if err := b.Before.Record(stream); err != nil {
		return err
	}
	queue()
	return b.After.Record(stream)
}
