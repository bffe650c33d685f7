package order

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/taenv/taenv/internal/device/backend"
)

// use says that a stream may touch the block until it reaches the mark.
type use struct {
	stream *Stream
	mark   uint64
}

// tag tells uses apart. Ordinals and stream indices each fit in 11 bits.
func (u use) tag() uint64 {
	return u.mark<<22 | uint64(u.stream.device.id.Ordinal)<<11 | uint64(u.stream.index)
}

// pending needs the caller to be inside the gate.
func (u use) pending() bool { return u.stream != nil && !u.stream.line.Passed(u.mark) }

// holdFor is hold for work on s. It checks that s may use the block, and orders s after the block's previous owner.
func (b *Buffer) holdFor(s *Stream, isCopy bool) error {
	if err := b.hold(); err != nil || b.device == s.device && (b.origin.stream == nil || b.origin.stream == s) {
		return err
	}
	err := b.prepareFor(s, isCopy)
	if err != nil {
		return cmp.Or(err, b.letGo()) // record no use: s has not been ordered after the previous owner
	}
	return nil
}

func (b *Buffer) prepareFor(s *Stream, isCopy bool) error {
	if !isCopy {
		if err := b.checkReach(s); err != nil {
			return err
		}
	}
	if s.graph != nil {
		return nil // each launch of the graph is ordered instead
	}
	return b.orderAfterOwner(s)
}

// checkReach refuses another device's own memory, which only a copy can reach.
func (b *Buffer) checkReach(s *Stream) error {
	if b.kind == backend.DeviceOnly && b.device != s.device {
		return fmt.Errorf("the buffer is on device %d and the stream on device %d; copy it over, or use the unified pool",
			b.device.id.Ordinal, s.device.id.Ordinal)
	}
	return nil
}

// orderAfterOwner makes s wait for the work of the block's previous owner. The block is held.
func (b *Buffer) orderAfterOwner(s *Stream) error {
	if b.origin.stream == s || !b.origin.pending() {
		return nil
	}
	b.mu.Lock()
	ordered := slices.ContainsFunc(b.uses, func(u use) bool { return u.stream == s })
	b.mu.Unlock()
	if ordered {
		return nil
	}
	return s.orderAfter(b.origin.stream)
}

// NoteUse notes that s has been given work on the block, which is held.
func (b *Buffer) NoteUse(s *Stream) {
	if u := (use{s, s.Mark()}); b.latest.Load() != u.tag() {
		b.note(u)
	}
}

func (b *Buffer) note(u use) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.uses = slices.DeleteFunc(b.uses, func(old use) bool {
		if old.stream == u.stream {
			u.mark = max(u.mark, old.mark)
		}
		forget := old.stream == u.stream || !old.pending()
		b.keepFailureOf(old) // after pending, since work is spoiled before it ends
		return forget
	})
	b.uses = append(b.uses, u)
	b.latest.Store(u.tag())
}

// WaitForWork waits for the work that has been queued on the block, which is held.
func (b *Buffer) WaitForWork(ctx context.Context) error {
	b.mu.Lock()
	uses := slices.Clone(b.uses)
	b.mu.Unlock()
	for _, u := range uses {
		if err := u.stream.Finish(ctx, u.mark); err != nil {
			return err
		}
	}
	return nil
}

// OnlyBusyStream returns the stream that has all the unfinished work on the block, or nil. It also returns nil if a wait for
// that work would not cover the rest of the stream's.
func (b *Buffer) OnlyBusyStream() (only *Stream) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, u := range b.uses {
		if !u.pending() {
			continue
		}
		if only != nil || !u.stream.line.IsOpen(u.mark) {
			return nil
		}
		only = u.stream
	}
	return only
}

// AppendUnfinished appends the ends of the unfinished work on the block, which is held. The caller is going to wait for them.
func (b *Buffer) AppendUnfinished(points []Point) []Point {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, u := range b.uses {
		if u.pending() {
			u.stream.queue.BeforeWait()
			points = append(points, Point{stream: u.stream, Mark: u.mark})
		}
	}
	return points
}

// NoteUseOnEveryStream is NoteUse for work that may have been queued on any stream of the buffer's device.
func (b *Buffer) NoteUseOnEveryStream() {
	for _, s := range b.device.streams {
		b.NoteUse(s)
	}
}
