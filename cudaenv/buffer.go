package cudaenv

import (
	"errors"
	"reflect"
	"unsafe"

	"github.com/taenv/taenv/internal/device/backend"
	"github.com/taenv/taenv/internal/device/order"
	"github.com/taenv/taenv/internal/raw"
)

// Buffer is an array of T in one of a device's pools. It knows which streams have work on it, so it may be freed as
// soon as that work is queued. Any goroutine may use it.
type Buffer[T any] order.Buffer

func (b *Buffer[T]) core() *order.Buffer { return (*order.Buffer)(b) }

// AnyBuffer is a *Buffer of any element type.
type AnyBuffer interface {
	Addr() uintptr
	core() *order.Buffer
	asArgument() (*order.Buffer, reflect.Type)
}

func appendCores(all []*order.Buffer, buffers []AnyBuffer) []*order.Buffer {
	for _, b := range buffers {
		if b == nil {
			all = append(all, nil)
		} else {
			all = append(all, b.core())
		}
	}
	return all
}

// asBuffer is a kernel.AsBuffer.
func asBuffer(arg any) (_ *order.Buffer, element reflect.Type, isBuffer bool) {
	b, isBuffer := arg.(AnyBuffer)
	if !isBuffer {
		return nil, nil, false
	}
	core, element := b.asArgument()
	return core, element, true
}

func (b *Buffer[T]) asArgument() (_ *order.Buffer, element reflect.Type) {
	if sizeOf[T]() > sizeOf[complex64]() {
		element = reflect.TypeFor[T]()
	}
	return b.core(), element
}

func sizeOf[T any]() int64 { return int64(unsafe.Sizeof(*new(T))) }

// Len returns the number of elements.
func (b *Buffer[T]) Len() int { return b.core().Len() }

// Addr returns the address of the first element, for cgo code; see Stream.Do. It is not a pointer, since the host
// cannot touch device memory.
func (b *Buffer[T]) Addr() uintptr { return b.core().Addr() }

// Slice returns elements lo to hi-1 as a buffer that shares b's memory and is freed with it. It panics, as a slice
// would, unless 0 <= lo <= hi <= Len().
func (b *Buffer[T]) Slice(lo, hi int) *Buffer[T] { return new(Buffer[T](b.core().Slice(lo, hi))) }

// Host returns a unified or pinned buffer as a Go slice, without copying or waiting. Touch it only while no queued work
// does, and never after Free or the environment's Close.
func (b *Buffer[T]) Host() ([]T, error) {
	switch err := b.core().Check(); {
	case err != nil:
		return nil, order.Failed("view a buffer", err)
	case b.core().Kind() == backend.DeviceOnly:
		return nil, order.Failed("view a buffer", errors.New("the host cannot touch device memory; use Download, or the unified pool"))
	case b.core().Size() == 0:
		return make([]T, b.Len()), nil
	}
	return raw.At[T](b.Addr(), int64(b.Len())), nil
}

// Advice tells the driver how a unified buffer will be used. It applies to whole pages, and stays with them after Free.
type Advice int

// The kinds of advice. The device in them is the one whose pool the buffer came from.
const (
	NoAdvice         = Advice(backend.NoAdvice)         // takes back all of the others
	ReadMostly       = Advice(backend.ReadMostly)       // each reader keeps a copy, and a write is costly
	PreferDevice     = Advice(backend.PreferDevice)     // pages stay on the device
	PreferHost       = Advice(backend.PreferHost)       // pages stay on the host
	AccessedByDevice = Advice(backend.AccessedByDevice) // the device reads pages where they are, without a fault
)

// Prefetch queues a move of a unified buffer to the stream's device, which is several times faster than letting a
// kernel fault it in. Like all hints, it does nothing on a device without concurrent managed access.
func (b *Buffer[T]) Prefetch(s *Stream) error {
	return order.Failed("prefetch", s.core().Prefetch(b.core(), false))
}

// PrefetchToHost queues a move of a unified buffer to the host.
func (b *Buffer[T]) PrefetchToHost(s *Stream) error {
	return order.Failed("prefetch", s.core().Prefetch(b.core(), true))
}

// Advise gives advice about a unified buffer.
func (b *Buffer[T]) Advise(advice Advice) error {
	return order.Failed("advise", b.core().Advise(backend.Advice(advice)))
}
