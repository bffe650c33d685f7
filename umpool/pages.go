package umpool

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/taenv/taenv/internal/text"
)

// defaultCapacity sizes the address range of an expandable pool that has neither a capacity nor a limit.
const defaultCapacity = 128 << 30

// pages is the backing of an expandable pool. Each slab of the main arena is an address range, in which the pages that
// are not mapped are spans of kindHole. One range is usually enough, so that all free neighbours merge.
//
// Small blocks that outlive the large ones around them break a range into pieces. When that has made the pool wasteful,
// the range gets a minimum block size, as a large slab has, and smaller blocks move to another range.
type pages struct {
	pool      *Pool
	src       Source
	mapper    Mapper
	page      int64
	rangeSize int64
	holes     bins // guarded by the main arena's lock
}

func newPages(p *Pool, src Source) (*pages, error) {
	mapper, ok := src.(Mapper)
	if !ok {
		return nil, fmt.Errorf("Config.Expandable needs a source that is a Mapper, and %T is not", src)
	}
	page := mapper.PageSize()
	if page < p.alignment || page > maxSize || bits.OnesCount64(uint64(page)) != 1 {
		return nil, fmt.Errorf("the source's page size is %d: want a power of two, at least the alignment of %d", page, p.alignment)
	}
	if p.limit.bytes < page {
		return nil, fmt.Errorf("the limit of %s is less than one page of %s: raise it, or do not set Expandable",
			text.Bytes(p.limit.bytes), text.Bytes(page))
	}
	// Twice the memory, because unmapped holes use up addresses.
	size := 2 * roundUp(min(cmp.Or(p.cfg.Capacity, p.cfg.Limit.Bytes(), defaultCapacity), maxSize), page)
	b := &pages{pool: p, src: src, mapper: mapper, page: page, rangeSize: size}
	b.holes.init()
	return b, nil
}

// addRange reserves an address range.
func (b *pages) addRange() error {
	p := b.pool
	p.account.calls.Add(1)
	addr, err := b.src.Acquire(b.rangeSize)
	if err != nil {
		return fmt.Errorf("the source refused an address range of %s: %w", text.Bytes(b.rangeSize), err)
	}
	if addr%uintptr(p.alignment) != 0 {
		p.account.calls.Add(1)
		return errors.Join(fmt.Errorf("the source's address range at %#x is not aligned to %d", addr, p.alignment),
			b.src.Release(addr, b.rangeSize))
	}
	p.main.lock()
	defer p.main.unlock()
	p.main.mergeInto(p.main.addSlab(&slab{addr: addr, size: b.rangeSize}, addr, b.rangeSize), kindHole, &b.holes)
	return nil
}

// rangeOf returns the range that holds addr. It needs the main arena's lock.
func (b *pages) rangeOf(addr uintptr) *slab {
	ranges := b.pool.main.slabs
	return ranges[slices.IndexFunc(ranges, func(s *slab) bool { return addr-s.addr < uintptr(s.size) })]
}

func (b *pages) grow(r request) error {
	p, main := b.pool, b.pool.main
	if r.rounded > b.rangeSize {
		return fmt.Errorf("an address range has only %s", text.Bytes(b.rangeSize))
	}
	p.noteNeed(&r)
	wasteful := p.account.reserved.Load() > p.wasteLine()
	hole, need := b.cheapestHole(&r, wasteful)
	if reserved := p.account.reserved.Load(); reserved+need > p.bound() {
		// Unmapping may take the free pages beside the hole, and then the whole request needs new ones.
		p.keepWithinBound(roundUp(r.rounded, b.page))
		hole, need = b.cheapestHole(&r, wasteful)
	}
	if hole == nil {
		return b.addRange()
	}

	// Only the holder of p.slowMu changes holes, so this one stays as it is while the arena is unlocked.
	want := min(roundUp(max(need, p.account.initial, p.account.grain), b.page), hole.size)
	size, err := p.account.acquire(need, want, b.page, func(size int64) error { return b.mapper.Map(hole.addr, size) })
	if err != nil {
		return err
	}
	p.noteGrowth(false)
	main.lock()
	defer main.unlock()
	b.holes.remove(hole)
	if hole.size > size {
		b.holes.insert(main.split(hole, size))
	}
	main.makeFree(hole)
	if minShift := minShiftFor(r.rounded, strictRatio); wasteful && r.rounded > b.page && minShift > hole.minShift {
		b.raiseMinimum(b.rangeOf(hole.addr), minShift)
	}
	return nil
}

// raiseMinimum keeps new blocks of under 1<<minShift bytes out of a range. It needs the main arena's lock.
func (b *pages) raiseMinimum(addresses *slab, minShift uint8) {
	for s := range addresses.spans {
		s.minShift = minShift
		var in *bins
		switch s.kind {
		case kindFree:
			in = &b.pool.main.free
		case kindPending:
			in = &s.backlog.pending
		case kindHole:
			in = &b.holes
		default:
			continue
		}
		in.remove(s) // it may have become a remnant
		in.insert(s)
	}
}

// cheapestHole returns the hole where r needs the fewest new bytes, counting the usable memory on either side of the
// hole. In a wasteful pool, the range with the highest minimum that admits r comes before that.
func (b *pages) cheapestHole(r *request, wasteful bool) (best *span, need int64) {
	main := b.pool.main
	main.lock()
	defer main.unlock()
	q := main.backlogOf(r.stream)
	if q != nil && !r.short && !main.maySearchRuns(q) {
		q = nil // the search that follows would not join pending spans to the new pages
	}
	for hole := range b.holes.all {
		var before, after int64
		for s := hole.left; s.usableBy(q) && before < r.rounded; s = s.left {
			before += s.size
		}
		for s := hole.right; s.usableBy(q) && after < r.rounded; s = s.right {
			after += s.size
		}
		if !hole.admits(r.rounded) || before+hole.size+after < r.rounded {
			continue
		}
		n := min(roundUp(max(r.rounded-before, 1), b.page), hole.size)
		if best == nil || cmp.Or(int(bit(wasteful))*cmp.Compare(best.minShift, hole.minShift), cmp.Compare(n, need), cmp.Compare(hole.addr, best.addr)) < 0 {
			best, need = hole, n
		}
	}
	return best, need
}

// wholePages returns the whole pages within a run of addresses. Their size is not positive if there are none. It needs
// the main arena's lock.
func (b *pages) wholePages(addr uintptr, size int64) (uintptr, int64) {
	base := b.rangeOf(addr).addr
	offset := int64(addr - base)
	first := roundUp(offset, b.page)
	return base + uintptr(first), roundDown(offset+size, b.page) - first
}

func (b *pages) shrink(want int64, _ releaseOrder) (gone int64, err error) {
	for gone < want {
		s := b.removeIdle(roundUp(want-gone, b.page))
		if s == nil {
			break
		}
		size := s.size
		if err := b.unmap(s); err != nil {
			return gone, err
		}
		gone += size
	}
	return gone, nil
}

// unmap makes s a hole. If the source fails or panics, s is free again.
func (b *pages) unmap(s *span) error {
	main := b.pool.main
	kind, in := kindFree, &main.free
	defer func() {
		main.lock()
		defer main.unlock()
		main.mergeInto(s, kind, in)
	}()
	err := b.pool.account.giveBack(s.addr, s.size, b.mapper.Unmap)
	if err == nil {
		kind, in = kindHole, &b.holes
	}
	return err
}

// removeIdle cuts up to most bytes of whole pages from the end of a large free span, or returns nil.
func (b *pages) removeIdle(most int64) *span {
	main := b.pool.main
	main.lock()
	defer main.unlock()
	for s := range main.free.atLeast(b.page) {
		addr, size := b.wholePages(s.addr, s.size)
		if size <= 0 {
			continue
		}
		if size > most {
			addr, size = addr+uintptr(size-most), most
		}
		main.free.remove(s)
		if addr > s.addr {
			s = main.split(s, int64(addr-s.addr))
			main.free.insert(s.left)
		}
		if s.size > size {
			main.free.insert(main.split(s, size))
		}
		s.kind = kindNone
		return s
	}
	return nil
}

func (b *pages) afterStreams(size int64) (idle, need int64) {
	need = roundUp(size, b.page)
	for run := range b.pool.unusedRuns {
		if run.length >= size {
			need = 0
		}
		_, whole := b.wholePages(run.addr, run.length)
		idle += max(whole, 0)
	}
	return idle, need
}

func (b *pages) close() (err error) {
	account := &b.pool.account
	for _, addresses := range b.pool.main.slabs {
		start := addresses.addr
		unmapTo := func(end uintptr) {
			if end > start {
				err = errors.Join(err, account.giveBack(start, int64(end-start), b.mapper.Unmap))
			}
		}
		for s := range addresses.spans {
			if s.kind == kindHole {
				unmapTo(s.addr)
				start = s.addr + uintptr(s.size)
			}
		}
		unmapTo(addresses.addr + uintptr(addresses.size))
		account.calls.Add(1)
		err = errors.Join(err, b.src.Release(addresses.addr, addresses.size))
	}
	return err
}
