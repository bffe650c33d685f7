package umpool

import (
	"cmp"

	"github.com/taenv/taenv/internal/text"
)

// Free returns b to the pool. The caller's own work on b must have finished; otherwise use FreeOn. Free never calls
// the source and never waits for a stream, so a completion callback may call it.
func (p *Pool) Free(b Block) error {
	s := b.span
	if s == nil || s.pool != p {
		return p.foreignBlockError(b)
	}
	a := s.arena
	if a.lease.put(b.serial) {
		return nil
	}
	a.mu.Lock()
	a.endLease()
	if !a.isLive(b) {
		a.unlock()
		return p.notLiveError(b)
	}
	a.markFreed(s)
	a.unlock()
	return nil
}

// FreeOn returns b to the pool while work that is already queued on streams may still use it. With one stream, AllocOn
// for that stream may have the block at once. Everyone else gets it only when all that work has finished. Nil streams,
// including nil pointers, are ignored. Like Free, it never calls the source or waits.
func (p *Pool) FreeOn(b Block, streams ...Stream) error {
	s := b.span
	if s == nil || s.pool != p {
		return p.foreignBlockError(b)
	}
	if len(streams) == 0 {
		return p.Free(b)
	}
	if len(streams) > 1 || idOf(streams[0]).data == nil || p.maxFastSize.Load() == 0 {
		return p.freeOnAny(b, streams)
	}
	// A stream is the user's code, which may panic, so it is called before the lock is taken.
	a, stream := s.arena, streams[0]
	mark := stream.Mark()
	if a.lease.word.Load() == b.serial && a.lease.awaits(stream, mark) && a.lease.put(b.serial) {
		return nil
	}
	a.mu.Lock()
	a.endLease()
	q := a.backlogOf(stream)
	if q == nil || !a.isLive(b) || s.backlog != nil && s.backlog != q {
		a.unlock()
		return p.freeOnAny(b, streams)
	}
	s.backlog, s.mark = q, mark
	a.markFreed(s)
	a.unlock()
	return nil
}

// freeOnAny is FreeOn for every case: nil streams, several streams, a stream that is new to the arena, and bad blocks.
func (p *Pool) freeOnAny(b Block, streams []Stream) error {
	if p.closed() {
		return p.errorf("free: %w", errPoolClosed)
	}
	s, a := b.span, b.span.arena
	marks := make([]streamMark, 0, 4)
	for _, stream := range streams {
		if isNil(stream) {
			continue
		}
		if !isComparable(stream) {
			return p.errorf("free: a stream of type %T is not comparable: pass a pointer to it", stream)
		}
		marks = append(marks, streamMark{stream, stream.Mark()})
	}
	a.lock()
	if !a.isLive(b) {
		a.unlock()
		return p.notLiveError(b)
	}
	a.awaitStreams(s, marks)
	a.markFreed(s)
	a.unlock()
	return nil
}

func (p *Pool) foreignBlockError(b Block) error {
	if b.span == nil {
		return p.errorf("free: %w: it is the zero Block, which no allocation returned", ErrBadBlock)
	}
	return p.errorf("free %s at %#x: %w: it belongs to another pool (%s)",
		text.Bytes(b.size), b.addr, ErrBadBlock, cmp.Or(b.span.pool.cfg.Name, "unnamed"))
}

func (p *Pool) notLiveError(b Block) error {
	switch {
	case p.closed():
		return p.errorf("free: %w", errPoolClosed)
	case b.span == p.empty:
		return nil
	}
	return p.errorf("free %s at %#x: %w: it was already freed", text.Bytes(b.size), b.addr, ErrBadBlock)
}
