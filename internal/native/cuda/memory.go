package cuda

// #include "shim.h"
import "C"

import (
	"unsafe"

	"github.com/taenv/taenv/internal/raw"
)

// Memory returns the free and total bytes of the context's device.
func (c *Context) Memory() (free, total int64, err error) {
	var f, t C.size_t
	err = check("cuMemGetInfo", C.ta_cuMemGetInfo_v2(c.handle, &f, &t))
	return int64(f), int64(t), err
}

// AllocDevice allocates plain device memory.
func (c *Context) AllocDevice(size int64) (uintptr, error) {
	var addr C.CUdeviceptr
	err := check("cuMemAlloc", C.ta_cuMemAlloc_v2(c.handle, &addr, C.size_t(size)))
	return uintptr(addr), err
}

// AllocManaged allocates unified memory.
func (c *Context) AllocManaged(size int64) (uintptr, error) {
	var addr C.CUdeviceptr
	err := check("cuMemAllocManaged", C.ta_cuMemAllocManaged(c.handle, &addr, C.size_t(size), C.CU_MEM_ATTACH_GLOBAL))
	return uintptr(addr), err
}

// Free releases device or unified memory. The driver first waits for the device's queued work.
func (c *Context) Free(addr uintptr) error {
	return check("cuMemFree", C.ta_cuMemFree_v2(c.handle, C.CUdeviceptr(addr)))
}

// AllocPinned allocates page-locked host memory that every device can address.
func (c *Context) AllocPinned(size int64) (uintptr, error) {
	var addr unsafe.Pointer
	err := check("cuMemHostAlloc",
		C.ta_cuMemHostAlloc(c.handle, &addr, C.size_t(size), C.CU_MEMHOSTALLOC_PORTABLE|C.CU_MEMHOSTALLOC_DEVICEMAP))
	return uintptr(addr), err
}

// FreePinned releases what AllocPinned returned.
func (c *Context) FreePinned(addr uintptr) error {
	return check("cuMemFreeHost", C.ta_cuMemFreeHost(c.handle, raw.Pointer(addr)))
}

// Advice is a hint about how unified memory will be used.
type Advice int

// The driver's hints.
const (
	SetReadMostly          Advice = C.CU_MEM_ADVISE_SET_READ_MOSTLY
	UnsetReadMostly        Advice = C.CU_MEM_ADVISE_UNSET_READ_MOSTLY
	SetPreferredLocation   Advice = C.CU_MEM_ADVISE_SET_PREFERRED_LOCATION
	UnsetPreferredLocation Advice = C.CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION
	SetAccessedBy          Advice = C.CU_MEM_ADVISE_SET_ACCESSED_BY
	UnsetAccessedBy        Advice = C.CU_MEM_ADVISE_UNSET_ACCESSED_BY
)

func (c *Context) location(host bool) C.CUdevice {
	if host {
		return C.CU_DEVICE_CPU
	}
	return c.device
}

// Advise gives a hint that concerns the host, or else the context's device.
func (c *Context) Advise(addr uintptr, size int64, advice Advice, host bool) error {
	return check("cuMemAdvise", C.ta_cuMemAdvise(c.handle, C.CUdeviceptr(addr), C.size_t(size), C.CUmem_advise(advice), c.location(host)))
}
