package cudaenv

import (
	"github.com/taenv/taenv/internal/device/backend"
	"github.com/taenv/taenv/internal/device/order"
	"github.com/taenv/taenv/umpool"
)

// Device is one of this rank's GPUs, with its streams and pools. Any goroutine may use it.
type Device order.Device

func (d *Device) core() *order.Device { return (*order.Device)(d) }

// NumStreams returns the number of compute streams.
func (d *Device) NumStreams() int { return len(d.core().ComputeStreams()) }

// Stream returns compute stream i. It panics, as a slice would, unless 0 <= i < NumStreams().
func (d *Device) Stream(i int) *Stream { return (*Stream)(d.core().ComputeStreams()[i]) }

// StreamFor returns the compute stream whose index is key modulo NumStreams(), for negative keys too. Work on one tile
// stays in order if it always uses that tile's key.
func (d *Device) StreamFor(key int) *Stream {
	n := d.NumStreams()
	return d.Stream((key%n + n) % n)
}

// H2D returns the stream for copies from the host. Errors call it stream NumStreams().
func (d *Device) H2D() *Stream { return (*Stream)(d.core().H2D()) }

// D2H returns the stream for copies to the host. Errors call it stream NumStreams()+1.
func (d *Device) D2H() *Stream { return (*Stream)(d.core().D2H()) }

// UnifiedPool returns the pool of managed memory, which host and device both address. It shares a limit with DevicePool.
func (d *Device) UnifiedPool() *umpool.Pool { return d.core().Pool(backend.Unified) }

// DevicePool returns the pool of memory that only the device can touch.
func (d *Device) DevicePool() *umpool.Pool { return d.core().Pool(backend.DeviceOnly) }

// PinnedPool returns the pool of page-locked host memory.
func (d *Device) PinnedPool() *umpool.Pool { return d.core().Pool(backend.Pinned) }

// Memory returns the device's free and total bytes at this moment, counting every process that uses it.
func (d *Device) Memory() (free, total int64, err error) { return d.core().Memory() }

// Handle returns the device's CUcontext, which is its primary context, or 0 on the host back end.
func (d *Device) Handle() uintptr { return d.core().Backend().Handle() }

// Do runs fn locked to a thread on which the device's context is current, for cgo code that expects that. The thread's
// own context is back afterwards. For code that queues work, see Stream.Do.
func (d *Device) Do(fn func() error) error { return d.core().Do(fn) }

// DeviceOf returns the device of this rank on which the memory at addr was allocated, by a pool or by other CUDA code.
func (e *Env) DeviceOf(addr uintptr) (*Device, error) {
	d, err := e.job.Devices.DeviceOf(addr)
	return (*Device)(d), order.Failed("find the device of an address", err)
}
