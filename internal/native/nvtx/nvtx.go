// Package nvtx starts and ends NVTX ranges, through a library that it loads at run time.
package nvtx

/*
#cgo noescape ta_nvtx_start
#cgo nocallback ta_nvtx_start
#include "shim.h"
*/
import "C"

import (
	"sync"
	"unsafe"

	"github.com/taenv/taenv/internal/native/dl"
)

// Library is a loaded NVTX.
type Library struct{ start, end unsafe.Pointer }

// Load returns NVTX, or nil if it is not installed. It looks only once.
var Load = sync.OnceValue(func() *Library {
	lib, err := dl.Open("NVTX", dl.Local, dl.InToolkit("libnvtx3interop.so.1", "libnvToolsExt.so.1")...)
	if err != nil {
		return nil
	}
	l := &Library{lib.Symbol("nvtxRangeStartEx"), lib.Symbol("nvtxRangeEnd")}
	if l.start == nil || l.end == nil {
		return nil
	}
	return l
})

// Start returns the id of a new range. A colour of 0 leaves the choice to the profiler.
func (l *Library) Start(name string, argb uint32) uint64 {
	return uint64(C.ta_nvtx_start(l.start, (*C.char)(unsafe.Pointer(unsafe.StringData(name))), C.size_t(len(name)), C.uint32_t(argb)))
}

// End ends a range, from any thread.
func (l *Library) End(id uint64) { C.ta_nvtx_end(l.end, C.uint64_t(id)) }
