package umpool

type spanKind uint8

const (
	kindNone        spanKind = iota // a spare record, a slab's sentinel, or memory on its way back to the source
	kindFree                        // in arena.free
	kindLive                        // allocated
	kindPending                     // in backlog.pending: only that stream may have it
	kindPendingMany                 // in no bin: awaits several streams
	kindCold                        // in arena.cold: about to become free or pending
	kindLent                        // lent to a side arena, where it is a slab
	kindHole                        // addresses of an expandable pool with no pages behind them
)

// A span describes a run of addresses. Records live on the Go heap: a link stored in a free block would migrate its
// page. A record never moves to another arena, so even a freed Block leads to the lock that guards its record.
//
// Free reads arena and pool before it locks. They are at the two ends, so that both of the record's cache lines are
// fetched at once.
type span struct {
	arena       *arena
	size        int64
	kind        spanKind
	minShift    uint8  // blocks under 1<<minShift bytes stay out of this slab: see growth.go
	bin         uint16 // where it is in its bins, perhaps with indexedBit
	waits       int32  // how many streams a span of kindPendingMany still awaits
	left, right *span  // neighbours by address, in a ring through the slab's sentinel
	next        *span  // in a bin, or among the spare records
	link        **span // what points to this span in its bin
	addr        uintptr
	serial      uint64
	// Work on backlog's stream may use the span until that stream reaches mark. A pending span keeps these if it is reused.
	backlog *backlog
	mark    uint64
	pool    *Pool
}

// admits reports whether a block of size bytes is large enough to be placed in the slab of s.
func (s *span) admits(size int64) bool { return size>>(s.minShift%64) != 0 }

// A slab is one piece of memory from the source or, in a side arena, from the main arena. Spans never merge across slabs.
type slab struct {
	sentinel span    // stands before the first span and after the last
	addr     uintptr // as the source gave it, before alignment
	size     int64
	acquired int64 // the size that the source was given, which size rounds up to the alignment
	minShift uint8 // what its spans start with
	loan     *span // in a side arena, the main arena's span that this slab fills
}

// idle reports whether the slab is a single free span.
func (b *slab) idle() bool {
	return b.sentinel.right == b.sentinel.left && b.sentinel.right.kind == kindFree
}

// spans yields the spans of b in the order of their addresses.
func (b *slab) spans(yield func(*span) bool) {
	for s := b.sentinel.right; s != &b.sentinel && yield(s); {
		s = s.right
	}
}

// The methods below need a.mu.

// unlink takes s, which is in no bin, out of its ring and keeps the record for reuse.
func (a *arena) unlink(s *span) {
	s.left.right, s.right.left = s.right, s.left
	s.kind, s.next = kindNone, a.spareRecords
	a.spareRecords = s
}

// addSlab gives b one span, which is returned in no bin.
func (a *arena) addSlab(b *slab, addr uintptr, size int64) *span {
	s := a.newSpan()
	s.minShift = b.minShift
	s.addr, s.size, s.left, s.right = addr, size, &b.sentinel, &b.sentinel
	b.sentinel.left, b.sentinel.right = s, s
	a.slabs = append(a.slabs, b)
	return s
}

// split shortens s, which is in no bin, to size and returns the rest, of the same kind and in no bin either.
func (a *arena) split(s *span, size int64) *span {
	rest := a.newSpan()
	rest.kind, rest.minShift = s.kind, s.minShift
	rest.addr, rest.size, s.size = s.addr+uintptr(size), s.size-size, size
	right := s.right
	rest.left, rest.right, right.left, s.right = s, right, rest, rest
	return rest
}

// mergeInto puts s into b as a span of the given kind, merged with the neighbours of that kind.
func (a *arena) mergeInto(s *span, kind spanKind, b *bins) {
	if l := s.left; l.kind == kind {
		b.remove(l)
		s.addr, s.size = l.addr, s.size+l.size
		a.unlink(l)
	}
	if r := s.right; r.kind == kind {
		b.remove(r)
		s.size += r.size
		a.unlink(r)
	}
	s.kind = kind
	b.insert(s)
}

func (a *arena) makeFree(s *span) { a.mergeInto(s, kindFree, &a.free) }

// takeFromFree takes up to size bytes from the front of the free span s.
func (a *arena) takeFromFree(s *span, size int64) {
	a.free.remove(s)
	if s.size > size {
		a.free.insert(a.split(s, size))
	}
	s.backlog = nil
}

// spans yields every span of the arena.
func (a *arena) spans(yield func(*span) bool) {
	for _, b := range a.slabs {
		for s := range b.spans {
			if !yield(s) {
				return
			}
		}
	}
}
