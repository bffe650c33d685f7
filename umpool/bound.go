package umpool

// A pool keeps what it reserves within 3 times its peak need plus 64 MiB, by giving idle memory back before it grows. It
// cannot do so while the source is busy: a GPU driver's free waits for all queued work, and that work may be waiting for
// the caller. It then grows all the same, and asks at each of the next allocations whether the source has become idle.

const (
	boundFactor = 3
	boundSlack  = 64 << 20
	// maxSurplusChecks is how many allocations ask after each such growth. A program whose GPU is never idle must not pay
	// for the question for ever.
	maxSurplusChecks = 4096
)

func (p *Pool) busy() bool { return p.cfg.Busy != nil && p.cfg.Busy() }

// The methods below need p.slowMu.

// releaseWouldWait reports whether the source, or a stream at the last collect, has unfinished work.
func (p *Pool) releaseWouldWait() bool { return p.streamsBusy() || p.busy() }

// noteNeed records how much memory the pool needs as it grows for r. That counts r, the live blocks, and the freed
// blocks that r cannot have because they await other streams.
func (p *Pool) noteNeed(r *request) {
	all := p.lockArenas()
	defer unlockArenas(all)
	need := r.rounded
	for _, a := range all {
		need += a.inUse + a.pendingBytes()
		if q := a.backlogOf(r.stream); q != nil {
			need -= q.bytes
		}
		p.peakNeed = max(p.peakNeed, a.demand.peak)
	}
	p.need.Store(need)
	p.peakNeed = max(p.peakNeed, need)
}

// asked returns the memory that the Config asks the pool to hold, whatever it needs.
func (p *Pool) asked() int64 { return p.cfg.Initial.of(p.cfg.Capacity) + p.account.grain }

// bound returns the most that the pool should reserve.
func (p *Pool) bound() int64 { return p.asked() + boundFactor*p.peakNeed + boundSlack }

// wasteLine is half of the bound. A pool that reserves more is wasteful, and places blocks with more care.
func (p *Pool) wasteLine() int64 { return (p.asked() + p.bound()) / 2 }

// keepWithinBound gives idle memory back, if the source allows, so that size more bytes do not pass the bound.
func (p *Pool) keepWithinBound(size int64) {
	if excess := p.account.reserved.Load() + size - p.bound(); excess > 0 && !p.releaseWouldWait() {
		p.releaseSurplus(excess)
	}
}

func (p *Pool) releaseSurplus(bytes int64) {
	p.takeBackLoans(true)
	_, _ = p.backing.shrink(bytes, smallestFirst) // what the source will not take stays, and Trim or Close reports it
}

// noteGrowth starts the checks if the pool has passed its bound, or will soon do so because sizes are rising.
func (p *Pool) noteGrowth(rising bool) {
	if rising || p.account.reserved.Load() > p.bound() {
		p.setSurplusChecks(maxSurplusChecks)
	}
}

// setSurplusChecks turns the fast path off for the next n allocations, so that they call checkSurplus.
func (p *Pool) setSurplusChecks(n int32) {
	p.surplusChecks.Store(n)
	if n > 0 || p.closed() || p.cfg.TrackSites || p.cfg.SeparateBlocks {
		p.maxFastSize.Store(0)
	} else {
		p.maxFastSize.Store(maxSize)
	}
}

// checkSurplus gives back what the pool holds above the waste line, if the source is idle. It takes p.slowMu, unless
// that would mean waiting.
func (p *Pool) checkSurplus() {
	if !p.slowMu.TryLock() {
		return
	}
	defer p.slowMu.Unlock()
	p.setSurplusChecks(max(p.surplusChecks.Load()-1, 0))
	if p.closed() || p.busy() {
		return
	}
	if p.collect(); p.streamsBusy() {
		return
	}
	if surplus := p.account.reserved.Load() - p.wasteLine(); surplus > 0 {
		p.releaseSurplus(surplus)
	}
	if p.account.reserved.Load() <= p.bound() {
		p.setSurplusChecks(0)
	}
}
