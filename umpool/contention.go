package umpool

import (
	"slices"
	"unsafe"
)

const (
	routes    = 4096
	maxArenas = 128
	// collisionsToReroute is how often allocating goroutines meet at an arena's lock before one of them is moved.
	collisionsToReroute = 8
	// A side arena borrows a quarter of what it holds, within these bounds. Larger requests go to the main arena.
	minLoan = 64 << 10
	maxLoan = 32 << 20
)

// callerRoute picks the caller's entry in Pool.routes from the address of its stack, which tells goroutines apart at no
// cost. Any entry gives correct results: a stack that moves, or two stacks that share an entry, only lose speed.
func callerRoute() uint32 {
	var local byte
	return uint32(uintptr(unsafe.Pointer(&local))>>11) % routes
}

// lockContended takes a.mu for an allocation that found it held. If that keeps happening, it reroutes the caller.
func (a *arena) lockContended(route uint32) {
	a.mu.Lock()
	if a.lastRoute == route {
		return // the lock was held for a free, which rerouting would not avoid
	}
	if a.collisions++; a.collisions%collisionsToReroute == 0 {
		a.pool.reroute(route)
	}
}

// reroute gives route the next side arena in turn.
func (p *Pool) reroute(route uint32) {
	p.sidesMu.Lock()
	defer p.sidesMu.Unlock()
	if p.closed() {
		return
	}
	i := 1 + p.reroutes%p.maxSides
	p.reroutes++
	all := p.arenas()
	if i == len(all) {
		all = append(slices.Clip(all), p.newArena())
		p.all.Store(&all)
	}
	p.routes[route].Store(all[i])
}

// lockArenas locks every arena, and returns them for unlockArenas.
func (p *Pool) lockArenas() []*arena {
	all := p.arenas()
	for _, a := range slices.Backward(all) {
		a.lock()
	}
	return all
}

func unlockArenas(all []*arena) {
	for _, a := range all {
		a.unlock()
	}
}

// borrow takes a slab with room for r from the main arena, if that has one free or awaiting r's stream. It needs a.mu.
func (a *arena) borrow(r *request) bool {
	main := a.pool.main
	if a == main || a.closed || a.pool.cfg.SeparateBlocks || r.rounded > maxLoan/2 || a.pool.noBorrowing.Load() {
		return false
	}
	want := roundUp(max(r.rounded, min(max(a.borrowed/4, minLoan), maxLoan)), a.pool.alignment)
	main.lock()
	defer main.unlock()
	loan := main.lendable(want, r)
	if loan == nil {
		if loan = main.lendable(r.rounded, r); loan == nil {
			return false
		}
	}
	pending := loan.kind == kindPending
	main.takeFrom(loan, want)
	loan.kind = kindLent
	a.borrowed += loan.size
	s := a.addSlab(&slab{loan: loan, minShift: loan.minShift}, loan.addr, loan.size)
	if pending {
		s.backlog, s.mark = a.ensureBacklog(r.stream), loan.mark
		a.makePending(s)
	} else {
		a.makeFree(s)
	}
	return true
}

// lendable returns a span of size bytes or more in which r may be placed, or nil. It needs a.mu.
func (a *arena) lendable(size int64, r *request) *span {
	if q := a.backlogOf(r.stream); q != nil {
		if s := q.pending.skipFrom(q.pending.find(size, binOf(size)), r.rounded); s != nil {
			return s
		}
	}
	return a.free.skipFrom(a.free.find(size, binOf(size)), r.rounded)
}

// takeBackLoans returns the side arenas' idle slabs to the main arena. With pieces set, it returns all their other free
// spans too. It reports how many free bytes they keep.
func (p *Pool) takeBackLoans(pieces bool) (kept int64) {
	for _, a := range p.arenas()[1:] {
		a.lock()
		p.main.lock()
		for i := 0; i < len(a.slabs); i++ { // returnFreeSpan appends
			if b := a.slabs[i]; pieces || b.idle() {
				a.returnFreeSpan(b)
			}
		}
		a.slabs = slices.DeleteFunc(a.slabs, func(b *slab) bool { return b.loan == nil })
		kept += a.borrowed - a.inUse - a.pendingBytes()
		if a.mayExchange() {
			p.main.allowExchanges(a.demand.allowance) // only the main arena can spend it
			a.allowExchanges(0)
		}
		p.main.unlock()
		a.unlock()
	}
	return kept
}

// returnFreeSpan returns the first free span of b to the main arena. The spans after it become a new slab. If none came
// before it, b is left empty, with no loan. It needs both arenas' locks.
func (a *arena) returnFreeSpan(b *slab) {
	main := a.pool.main
	s := b.sentinel.right
	for s != &b.sentinel && s.kind != kindFree {
		s = s.right
	}
	if s == &b.sentinel {
		return
	}
	piece := b.loan
	if s.addr > piece.addr {
		piece = main.split(piece, int64(s.addr-piece.addr))
	} else {
		b.loan = nil
	}
	if piece.size > s.size {
		rest := &slab{loan: main.split(piece, s.size)}
		rest.sentinel.right, rest.sentinel.left = s.right, b.sentinel.left
		rest.sentinel.right.left, rest.sentinel.left.right = &rest.sentinel, &rest.sentinel
		s.right, b.sentinel.left = &b.sentinel, s
		a.slabs = append(a.slabs, rest)
	}
	a.borrowed -= s.size
	a.free.remove(s)
	a.unlink(s)
	main.makeFree(piece)
}
