package umpool

// separate is the backing for Config.SeparateBlocks. Each block is a slab of its own. A freed one is never reused: it goes
// back to the source at the next allocation that finds the source idle, since Free itself may not call the source.
type separate struct{ *slabs }

func (b separate) grow(r request) error {
	p := b.pool
	if !p.releaseWouldWait() {
		_, _ = b.shrink(maxSize, largestFirst) // a slab that the source will not take stays, and Trim or Close reports it
	}
	// The source gets the exact size, so that even the first byte past the block is outside its allocation.
	s, err := b.acquire(&r, r.rounded+b.pad, r.rounded-r.size)
	if s == nil {
		return err
	}
	addr, size := b.aligned(s)
	b.smallest = min(b.smallest, size)
	p.main.lock()
	defer p.main.unlock()
	p.main.unclaimed = p.main.addSlab(s, addr, size)
	return nil
}

func (b separate) afterStreams(size int64) (idle, need int64) {
	idle, _ = b.slabs.afterStreams(size)
	return idle, size + b.pad
}

// claimSeparate returns the span that grow has just added for r, or nil. A quick search does not hold Pool.slowMu, so it
// cannot be the one that called grow. It needs a.mu.
func (a *arena) claimSeparate(r *request, e effort) *span {
	s := a.unclaimed
	if s == nil || e == quick {
		return nil
	}
	if s.size > r.rounded {
		a.makeFree(a.split(s, r.rounded)) // padding that was not needed
	}
	a.unclaimed, s.backlog = nil, nil
	return s
}
