package cudaenv

import (
	"github.com/taenv/taenv/internal/device/backend"
	"github.com/taenv/taenv/internal/device/order"
)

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
