// Package cuda calls the CUDA driver, which it loads at run time.
//
// Any goroutine may call anything: each method of a Context binds it inside the C call that needs it, and puts back
// whatever context the thread had. Addresses are uintptr, since the collector has no business with them.
package cuda

// #include "shim.h"
import "C"

import (
	"fmt"
	"sync"

	"github.com/taenv/taenv/internal/native/dl"
)

// Driver is the loaded driver library.
type Driver struct{ lib dl.Library }

var load = sync.OnceValues(func() (*Driver, error) {
	lib, err := dl.Open("the CUDA driver", dl.Local, "libcuda.so.1")
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"cuInit", "cuCtxGetCurrent", "cuCtxSetCurrent"} {
		if lib.Symbol(name) == nil {
			return nil, fmt.Errorf("%s: %w", lib.Path(), check(name, C.TA_MISSING_SYMBOL))
		}
	}
	for i := C.int(0); C.ta_cuda_symbol_name(i) != nil; i++ {
		C.ta_cuda_set_symbol(i, lib.Symbol(C.GoString(C.ta_cuda_symbol_name(i))))
	}
	return &Driver{lib}, nil
})

// Load opens the driver library, once, without starting it. Where it cannot be opened the error is a *dl.Error.
func Load() (*Driver, error) { return load() }

// Path returns the library's file.
func (d *Driver) Path() string { return d.lib.Path() }

// Init starts the driver, which reads CUDA_VISIBLE_DEVICES at this moment. It creates no context.
func (d *Driver) Init() error { return check("cuInit", C.ta_cuInit(0, 0)) }

// Version returns the newest CUDA that the loaded driver supports: 12040 for 12.4. It needs no Init.
func Version() (int, error) {
	var version C.int
	err := check("cuDriverGetVersion", C.ta_cuDriverGetVersion(0, &version))
	return int(version), err
}
