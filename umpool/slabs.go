package umpool

import (
	"cmp"
	"errors"
	"math/bits"
	"slices"
)

// slabs is the backing of an ordinary pool: each growth is one call of Source.Acquire.
type slabs struct {
	pool       *Pool
	src        Source
	exchanges  bool
	unit       int64   // slab sizes are multiples of this, where the limit allows
	misaligned []*slab // acquired, but too small once aligned, and not yet given back
	smallest   int64   // no slab has had less usable memory
	pad        int64   // added to each request once the source has returned an address that is not aligned
}

func newSlabs(p *Pool, src Source) *slabs {
	// Under a small limit, one pool's first slab must not be all there is.
	unit := int64(1) << (bits.Len64(uint64(p.limit.bytes/16|1)) - 1)
	if p.account.grain > 0 {
		unit = min(unit, p.account.grain&-p.account.grain)
	}
	return &slabs{pool: p, src: src, smallest: maxSize, exchanges: !p.cfg.KeepIdle && p.account.initial == 0, unit: max(min(unit, slabUnit), p.alignment)}
}

func (b *slabs) grow(r request) error {
	p := b.pool
	p.noteNeed(&r)
	need := r.rounded + b.pad
	usual := max(b.sizeFor(need), roundUp(p.account.initial, b.unit))
	b.exchangeBeforeGrowing(&r, usual)
	size, minShift := b.planSlab(&r, usual)
	p.keepWithinBound(size)

	s, err := b.acquire(&r, size, 0)
	if s != nil {
		s.minShift = minShift
		b.add(s)
		p.noteGrowth(size > usual)
	}
	return err
}

// acquire gets a slab for r, of want bytes if it can. The source is asked for short bytes less than are booked. It
// returns no slab and no error if the caller should ask again, because the slab turned out to need padding.
func (b *slabs) acquire(r *request, want, short int64) (*slab, error) {
	p, s := b.pool, new(slab)
	var err error
	s.size, err = p.account.acquire(r.rounded+b.pad, want, p.alignment, func(size int64) (err error) {
		s.acquired = size - short
		s.addr, err = b.src.Acquire(s.acquired)
		return err
	})
	if err != nil {
		return nil, err
	}
	if s.addr%uintptr(p.alignment) != 0 {
		b.pad = p.alignment
		if s.size-b.pad < r.rounded {
			b.misaligned = append(b.misaligned, s)
			_, err = b.releaseAll(&b.misaligned)
			return nil, err
		}
	}
	return s, nil
}

// aligned returns the part of s that blocks can use.
func (b *slabs) aligned(s *slab) (addr uintptr, size int64) {
	skip := -s.addr & uintptr(b.pool.alignment-1)
	return s.addr + skip, roundDown(s.size-int64(skip), b.pool.alignment)
}

// add makes s free memory of the main arena.
func (b *slabs) add(s *slab) {
	main := b.pool.main
	addr, size := b.aligned(s)
	b.smallest = min(b.smallest, size)
	main.lock()
	defer main.unlock()
	main.makeFree(main.addSlab(s, addr, size))
}

// removeIdle takes idle slabs of want bytes in all out of the main arena.
func (b *slabs) removeIdle(want int64, order releaseOrder) (removed []*slab) {
	main := b.pool.main
	main.lock()
	defer main.unlock()
	var idle []*span
	for s := range main.free.atLeast(b.smallest) {
		if s.left == s.right {
			idle = append(idle, s)
		}
	}
	if len(idle) == 0 {
		return nil
	}
	if order == smallestFirst {
		slices.Reverse(idle)
	}
	for _, s := range idle {
		if want > 0 {
			want -= s.size
			main.free.remove(s)
			main.unlink(s)
		}
	}
	main.slabs = slices.DeleteFunc(main.slabs, func(s *slab) bool {
		empty := s.sentinel.right == &s.sentinel
		if empty {
			removed = append(removed, s)
		}
		return empty
	})
	return removed
}

func (b *slabs) release(s *slab) error {
	return b.pool.account.giveBack(s.addr, s.size, func(addr uintptr, _ int64) error { return b.src.Release(addr, s.acquired) })
}

// releaseAll gives the slabs in list back, and leaves there those that the source would not take. The list is right even
// if the source panics.
func (b *slabs) releaseAll(list *[]*slab) (gone int64, err error) {
	for i := len(*list) - 1; i >= 0; i-- {
		s := (*list)[i]
		if failed := b.release(s); failed != nil {
			err = cmp.Or(err, failed)
			continue
		}
		gone += s.size
		*list = slices.Delete(*list, i, i+1)
	}
	return gone, err
}

func (b *slabs) shrink(want int64, order releaseOrder) (int64, error) {
	misaligned, firstErr := b.releaseAll(&b.misaligned)
	idle := b.removeIdle(want, order)
	defer func() {
		for _, s := range idle {
			b.add(s)
		}
	}()
	gone, err := b.releaseAll(&idle)
	return misaligned + gone, cmp.Or(firstErr, err)
}

func (b *slabs) afterStreams(size int64) (idle, need int64) {
	need = size + b.pad
	for run := range b.pool.unusedRuns {
		if run.length >= size {
			need = 0
		}
		if run.isSlab {
			idle += run.length
		}
	}
	return idle, need
}

func (b *slabs) close() (err error) {
	for _, s := range slices.Concat(b.pool.main.slabs, b.misaligned) {
		err = errors.Join(err, b.release(s))
	}
	return err
}
