package cudaenv

import (
	"github.com/taenv/taenv/internal/closed"
	"github.com/taenv/taenv/internal/device/order"
	"github.com/taenv/taenv/internal/native/cuda"
)

var (
	// ErrClosed means that the environment, an event or a graph has been closed. It is the same error as mpienv.ErrClosed
	// and umpool.ErrClosed.
	ErrClosed = closed.Err
	// ErrFreed means that a buffer has been freed.
	ErrFreed = order.ErrFreed
)

// DriverError is a failed call of the CUDA driver. It reads "Op: Name: Text", and errors.Is matches two of them by
// Code alone. Its fields are:
//
//	Op   string // the driver function
//	Code int    // the CUresult, or -1 if the driver lacks the function
//	Name string // such as CUDA_ERROR_OUT_OF_MEMORY
//	Text string
type DriverError = cuda.Error
