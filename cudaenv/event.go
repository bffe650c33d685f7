package cudaenv

import (
	"context"
	"time"

	"github.com/taenv/taenv/internal/device/order"
)

// Event is a point in a stream. Close it when it is no longer needed; the environment's Close takes those left over.
type Event order.Event

func (e *Event) core() *order.Event { return (*order.Event)(e) }

// Record returns an event that happens when the work queued so far has finished.
func (s *Stream) Record() (*Event, error) {
	e, err := s.core().Record()
	return (*Event)(e), order.Failed("record an event", err)
}

// Await makes the work queued on s from now on wait for the event, which may be another stream's or device's. The
// caller does not wait, and may close the event at once.
func (s *Stream) Await(e *Event) error {
	return order.Failed("await an event", s.core().Await(e.core()))
}

// Wait returns when the event has happened, in the way of Stream.Wait.
func (e *Event) Wait(ctx context.Context) error { return e.core().Wait(ctx) }

// Since waits for both events, which must be of one device, and returns the device's time from start to e.
func (e *Event) Since(ctx context.Context, start *Event) (elapsed time.Duration, err error) {
	return e.core().Since(ctx, start.core())
}

// Handle returns the CUevent, or 0 on the host back end.
func (e *Event) Handle() uintptr { return e.core().Handle() }

// Close releases the event.
func (e *Event) Close() error { return order.Failed("close an event", e.core().Close()) }
