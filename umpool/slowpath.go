package umpool

import (
	"context"
	"slices"

	"github.com/taenv/taenv/internal/deadline"
	"github.com/taenv/taenv/internal/text"
)

// allocSlow serves a request that the fast path could not.
func (p *Pool) allocSlow(ctx context.Context, home *arena, stream Stream, size int64) (Block, error) {
	if size <= 0 || size > min(p.limit.bytes, maxSize) {
		return p.allocSpecialSize(size)
	}
	r := &request{size: size, rounded: roundUp(size, p.alignment), stream: stream}
	if p.cfg.TrackSites {
		r.site = callSite()
	}
	if p.surplusChecks.Load() > 0 {
		p.checkSurplus()
	}
	if b, ok := home.tryAlloc(r, quick); ok {
		return b, nil
	}
	if home != p.main {
		if b, ok := p.main.tryAlloc(r, quick); ok {
			return b, nil
		}
	}
	if !p.slowMu.LockUnless(ctx, nil) {
		return Block{}, p.errorf("allocate %s: wait for another call to finish with the source: %w", text.Bytes(size), deadline.Err(ctx))
	}
	if b, ok := p.collectOrGrow(home, r); ok {
		return b, nil
	}
	if ctx.Done() == nil || !slices.ContainsFunc(p.limit.members(), (*Pool).busy) {
		return p.retryUntilRoom(ctx, *r)
	}
	return p.retryInBackground(ctx, *r)
}

// tryAlloc allocates from what the arena holds. In a quick search, a side arena may also borrow.
func (a *arena) tryAlloc(r *request, e effort) (Block, bool) {
	a.lock()
	defer a.unlock()
	s := a.search(r, e)
	if s == nil && e == quick && a.borrow(r) {
		s = a.search(r, quick)
	}
	if s == nil {
		return Block{}, false
	}
	a.markLive(s, binOf(r.rounded))
	if a.pool.cfg.TrackSites {
		a.sites[s] = r.site
	}
	return s.block(r.size), true
}

// collectOrGrow finds room among the spans that streams or side arenas hold, and otherwise grows the pool. It needs p.slowMu,
// and releases it.
func (p *Pool) collectOrGrow(home *arena, r *request) (Block, bool) {
	defer p.slowMu.Unlock()
	if p.closed() {
		return Block{}, false
	}
	p.collect()
	r.splitIdle = p.streamsBusy()
	if b, ok := home.tryAlloc(r, bounded); ok {
		return b, true
	}
	// Side arenas keep some free memory, or they would have to borrow at every turn.
	if kept := p.takeBackLoans(false); kept > max(r.rounded, p.account.reserved.Load()/4) {
		p.takeBackLoans(true)
	}
	for {
		if b, ok := p.main.tryAlloc(r, bounded); ok {
			return b, true
		}
		if !r.splitIdle && p.busy() {
			r.splitIdle = true // a slab that cannot be exchanged is not worth keeping whole
			continue
		}
		if p.backing.grow(*r) != nil {
			return Block{}, false // reclaimAndAlloc asks again, and reports a refusal that lasts
		}
		r.splitIdle = true
		p.main.lock()
		p.main.runSteps = min(p.main.runSteps+stepsPerGrowth, maxSavedSteps)
		p.main.unlock()
	}
}

// Trim gives every idle slab, or every free page of an expandable pool, back to the source, and returns the bytes given
// back. Blocks that await streams stay in the pool, as does memory that the source will not take. A GPU driver first
// waits for all queued work. Trim also frees the Go memory that recorded blocks which are gone.
func (p *Pool) Trim() (int64, error) {
	p.slowMu.Lock()
	defer p.slowMu.Unlock()
	if p.closed() {
		return 0, p.errorf("trim: %w", errPoolClosed)
	}
	p.collect()
	p.takeBackLoans(true)
	gone, err := p.backing.shrink(maxSize, largestFirst)
	for _, a := range p.arenas() {
		a.lock()
		a.forgetStreams()
		a.dropSpareRecords()
		a.unlock()
	}
	if err != nil {
		return gone, p.errorf("trim: %w", err)
	}
	return gone, nil
}
