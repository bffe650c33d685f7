package cudaenv

import (
	"errors"
	"fmt"

	"github.com/taenv/taenv/internal/closed"
	"github.com/taenv/taenv/internal/native/cuda"
)

var (
	// ErrClosed means that the environment, an event or a graph has been closed. It is the same error as mpienv.ErrClosed
	// and umpool.ErrClosed.
	ErrClosed = closed.Err
	// ErrFreed means that a buffer has been freed.
	ErrFreed = errors.New("the buffer has been freed")
)

// DriverError is a failed call of the CUDA driver. It reads "Op: Name: Text", and errors.Is matches two of them by
// Code alone. Its fields are:
//
//	Op   string // the driver function
//	Code int    // the CUresult, or -1 if the driver lacks the function
//	Name string // such as CUDA_ERROR_OUT_OF_MEMORY
//	Text string
type DriverError = cuda.Error

// failed names the operation in err, and passes nil through.
func failed(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cudaenv: %s: %w", op, err)
}

var (
	errNoFunction = errors.New("the function is nil")
	errEnvClosed  = fmt.Errorf("the environment is %w", ErrClosed)
)
