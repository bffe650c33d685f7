package umpool

import (
	"cmp"
	"math/bits"
)

// A slab can go back to the source only when all of it is free, so one small block could pin gigabytes. To prevent that,
// a slab that was acquired for one large block has a minimum block size. Smaller blocks go to slabs of their own.

const (
	// slabUnit is what GPU drivers round an allocation to.
	slabUnit = 2 << 20
	// By default the pool grows by this part of what it needs, up to maxGrain.
	grainDivisor = 24
	maxGrain     = 96 << 20
	// Unless the pool is strict, the slab for a block of up to this size admits anything.
	smallSlab = 8 << 20
	// The slab for a larger block admits blocks that are about this many times smaller.
	usualRatio = 64
	// A pool is strict when it is wasteful, or when the block is over an eighth of all that it can hold.
	strictRatio = 4
	manyBlocks  = 8
)

// minShiftFor returns the span.minShift that admits blocks of size/ratio bytes, and none of half that.
func minShiftFor(size, ratio int64) uint8 { return uint8(bits.Len64(uint64(size/ratio|1)) - 1) }

// grain returns the least by which the pool should grow now. It needs no lock.
func (b *slabs) grain() int64 {
	p := b.pool
	if p.account.grain > 0 {
		return p.account.grain
	}
	return roundUp(min(min(p.account.reserved.Load(), p.need.Load())/grainDivisor, maxGrain), b.unit)
}

// sizeFor returns the usual size of a slab for a block of size bytes. It needs no lock.
func (b *slabs) sizeFor(size int64) int64 {
	if b.pool.account.grain > 0 {
		return roundUp(max(size, b.grain()), b.unit)
	}
	// Make room for a whole number of such blocks, since more of the same size are likely to follow.
	return roundUp(max(b.grain()/size, 1)*size, b.unit)
}

// planSlab decides the size and the span.minShift of the slab for r, whose usual size is given. It needs Pool.slowMu.
func (b *slabs) planSlab(r *request, usual int64) (size int64, minShift uint8) {
	p, size := b.pool, usual
	wasteful := p.account.reserved.Load()+usual > p.wasteLine()
	// A slab that is not sized for its block admits anything, until the pool is wasteful. Even then it does so if it holds many
	// such blocks, or each smaller size would take a slab of its own.
	if r.rounded <= max(p.account.grain, p.account.initial, b.unit) && (!wasteful || r.rounded <= usual/manyBlocks) {
		return size, 0
	}
	switch {
	case wasteful || r.rounded > p.ceiling()/8:
		minShift = minShiftFor(r.rounded, strictRatio)
	case r.rounded > max(smallSlab, b.grain()):
		minShift = minShiftFor(r.rounded, usualRatio)
	}
	if wasteful && p.hasOutgrown(r) {
		// Sizes are rising, and idle slabs are not being exchanged. A slab with room to spare lasts longer, so fewer are
		// outgrown. Near the limit there is little to spare.
		extra := max(r.rounded/2, min(p.peakNeed, p.account.reserved.Load()/3)-usual)
		size += roundDown(max(min(extra, (p.room()-usual)/4), 0), b.unit)
	}
	return size, minShift
}

// ceiling returns the most that the pool can ever hold, as far as it knows.
func (p *Pool) ceiling() int64 { return min(p.limit.bytes, cmp.Or(p.cfg.Capacity, maxSize)) }

// room returns what the pools under the limit have left of that.
func (p *Pool) room() int64 { return p.ceiling() - p.limit.held.Load() }

// hasOutgrown reports whether the pool holds a span that r could have used, had it been a little smaller.
func (p *Pool) hasOutgrown(r *request) bool {
	main, near := p.main, r.rounded-r.rounded/3
	main.lock()
	defer main.unlock()
	return main.closestFit(main.backlogOf(r.stream), near) != nil
}
