package umpool

import (
	"cmp"
	"math"
)

// A request is a call to allocate that has left the fast path.
type request struct {
	size      int64 // as asked
	rounded   int64
	stream    Stream // nil for none
	site      site
	short     bool // the limit or the source has refused it, so searches are exhaustive
	splitIdle bool // it may split even an idle slab that an exchange could replace with a smaller one
}

// An effort says how hard to search for a fit.
type effort int

const (
	quick      effort = iota // the first span of each bin, and a loan from the main arena
	bounded                  // also behind those, and runs of neighbours, at a constant mean cost
	exhaustive               // misses no fit in a slab that admits the block
	anySlab                  // misses no fit, though a small block may then pin a large slab
)

// The methods below need a.mu.

// takeFree allocates size bytes of free memory, or returns nil. It leaves it to search to split a much larger idle slab.
func (a *arena) takeFree(size int64) *span {
	i := binOf(size)
	s := a.free.find(size, i)
	if s != nil && !s.admits(size) {
		s = a.free.skipFrom(s, size)
	}
	if s == nil || s.isOversizedSlab(size) && a.mayExchange() {
		return nil
	}
	a.takeFromFree(s, size)
	a.markLive(s, i)
	return s
}

// takeOn is takeFree that also considers the spans that await stream, and takes the closer fit.
func (a *arena) takeOn(stream Stream, size int64) *span {
	q := a.backlogOf(stream)
	if q == nil {
		return a.takeFree(size)
	}
	i := binOf(size)
	s := q.pending.find(size, i)
	if s != nil && !s.admits(size) {
		s = q.pending.skipFrom(s, size)
	}
	if s == nil || s.size > size {
		free := a.free.find(size, i)
		if s = closer(s, free); s != nil && !s.admits(size) {
			s = a.closestFit(q, size)
		}
		if s == nil || s.isOversizedSlab(size) && a.mayExchange() {
			return nil
		}
	}
	if a.prefersRuns(s, q, size) {
		return nil
	}
	a.takeFrom(s, size)
	a.markLive(s, i)
	return s
}

// closestFit returns the closer of the fits among the free spans and those of q, which may be nil.
func (a *arena) closestFit(q *backlog, size int64) *span {
	free := a.free.skipFrom(a.free.find(size, binOf(size)), size)
	if q == nil {
		return free
	}
	return closer(q.pending.skipFrom(q.pending.find(size, binOf(size)), size), free)
}

// closer returns the smaller span, either of which may be nil. In a tie it leaves the free one for other streams.
func closer(pending, free *span) *span {
	if pending == nil || free != nil && free.size < pending.size {
		return free
	}
	return pending
}

// search returns a span of r's size that is in no bin, or nil.
func (a *arena) search(r *request, e effort) *span {
	if a.pool.cfg.SeparateBlocks {
		return a.claimSeparate(r, e)
	}
	q := a.backlogOf(r.stream)
	if e > quick {
		steps := math.MaxInt
		if e == bounded {
			steps = boundedSteps
		}
		a.free.moveBestToFront(r.rounded, steps)
		if q != nil {
			q.pending.moveBestToFront(r.rounded, steps)
		}
	}
	var fit run
	if s := a.closestFit(q, r.rounded); s != nil {
		fit = run{s, s, s.size}
	}
	if q != nil && a.wantsRuns(fit.first, q, r.rounded, e) {
		fit = cmp.Or(a.shortestRun(q, r.rounded, e), fit)
	}
	if fit.first == nil && e == anySlab {
		for s := range a.free.atLeast(r.rounded) {
			fit = run{s, s, s.size} // the last is about the smallest
		}
	}
	if fit.first == nil || !r.splitIdle && fit.isSlab() && a.keepsWhole(fit.length, r.rounded) {
		return nil
	}
	a.takeFromRun(fit.first, r.rounded)
	return fit.first
}
