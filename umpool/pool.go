package umpool

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/taenv/taenv/internal/deadline"
)

// Pool divides the memory of a Source into blocks. Any goroutine may call any method.
type Pool struct {
	cfg           Config
	label         string
	alignment     int64
	maxFastSize   atomic.Uint64 // the largest size that the fast path serves; 0 while it is off
	limit         *Limit        // if cfg has none, a private one that is never reached
	main          *arena
	empty         *span // the span that every empty block refers to
	closing       context.Context
	cancel        context.CancelFunc
	all           atomic.Pointer[[]*arena]      // the main arena, then the side arenas; never shrinks
	need          atomic.Int64                  // see noteNeed
	surplusChecks atomic.Int32                  // see bound.go
	noBorrowing   atomic.Bool                   // memory is short, so side arenas may not borrow
	routes        [routes]atomic.Pointer[arena] // the arena of each goroutine, indexed by callerRoute

	_           cacheLine
	approxInUse atomic.Int64 // the sum of the arenas' demand.published
	_           cacheLine

	sidesMu            sync.Mutex // taken after any other lock
	reroutes, maxSides int

	// slowMu guards the fields below, and is held to call the source or to query a stream.
	slowMu   deadline.Lock
	backing  backing
	account  account
	awaited  []streamMark   // what the last collect left unfinished
	peakNeed int64          // the most that need has been
	waiters  sync.WaitGroup // the goroutines that are in Stream.WaitMark
}

// New makes a pool over src. It reserves nothing until the first allocation.
func New(src Source, cfg Config) (*Pool, error) {
	p := &Pool{cfg: cfg, label: "umpool", alignment: cmp.Or(cfg.Alignment, defaultAlignment), limit: cfg.Limit, slowMu: deadline.NewLock()}
	if cfg.Name != "" {
		p.label = fmt.Sprintf("umpool: %s pool", cfg.Name)
	}
	if src == nil {
		return nil, p.errorf("the source is nil")
	}
	if err := cfg.validate(); err != nil {
		return nil, p.errorf("%w", err)
	}
	p.closing, p.cancel = context.WithCancel(context.Background())
	p.setSurplusChecks(0)
	if p.limit == nil {
		p.limit = NewLimit(maxSize)
	}
	p.account = account{limit: p.limit, initial: cfg.Initial.of(cfg.Capacity), grain: cfg.Grain.of(cfg.Capacity)}
	p.main = p.newArena()
	p.empty = &span{arena: p.main, pool: p}
	p.all.Store(&[]*arena{p.main})
	p.maxSides = min(2*runtime.GOMAXPROCS(0), maxArenas)
	for i := range p.routes {
		p.routes[i].Store(p.main)
	}
	switch {
	case cfg.SeparateBlocks:
		p.backing = separate{newSlabs(p, src)}
	case cfg.Expandable:
		var err error
		if p.backing, err = newPages(p, src); err != nil {
			return nil, p.errorf("%w", err)
		}
	default:
		p.backing = newSlabs(p, src)
	}
	p.limit.join(p)
	return p, nil
}

func (p *Pool) newArena() *arena {
	a := &arena{pool: p, byStream: map[Stream]*backlog{}, sites: map[*span]site{}}
	a.free.init()
	return a
}

func (p *Pool) arenas() []*arena { return *p.all.Load() }

// Alloc returns a block of size bytes, with undefined contents. Size 0 gives an empty block, which holds no memory and
// may be freed. When memory is short, Alloc waits for the streams of blocks freed with FreeOn, if those would make room,
// and for the source to take idle memory back.
func (p *Pool) Alloc(size int64) (Block, error) {
	route := callerRoute()
	a := p.routes[route].Load()
	if uint64(size-1) < p.maxFastSize.Load() {
		rounded := roundUp(size, p.alignment)
		if word, ok := a.lease.offers(rounded); ok && a.lease.backlog.Load() == nil {
			if b, ok := a.lease.take(word, size); ok {
				return b, nil
			}
		}
		if !a.mu.TryLock() {
			a.lockContended(route)
		}
		a.lastRoute = route
		a.endLease()
		if s := a.takeFree(rounded); s != nil {
			b := s.block(size)
			a.unlock()
			return b, nil
		}
		a.unlock()
	}
	return p.allocSlow(context.Background(), a, nil, size)
}

// AllocOn returns a block for work that is queued on s from now on. It may be one that was freed on s and that earlier
// work there still uses, so the host and other streams must wait for s before they touch it. ctx ends a wait for
// memory. With a nil stream, AllocOn is Alloc with a context.
func (p *Pool) AllocOn(ctx context.Context, s Stream, size int64) (Block, error) {
	route := callerRoute()
	a := p.routes[route].Load()
	if uint64(size-1) < p.maxFastSize.Load() {
		rounded := roundUp(size, p.alignment)
		if word, ok := a.lease.offers(rounded); ok {
			if q := a.lease.backlog.Load(); q == nil || q.isOf(s) {
				if b, ok := a.lease.take(word, size); ok {
					return b, nil
				}
			}
		}
		if !a.mu.TryLock() {
			a.lockContended(route)
		}
		a.lastRoute = route
		a.endLease()
		if got := a.takeOn(s, rounded); got != nil {
			b := got.block(size)
			a.unlock()
			return b, nil
		}
		a.unlock()
	}
	return p.allocSlow(ctx, a, s, size)
}

// allocSpecialSize handles a size that is zero, negative or above the limit.
func (p *Pool) allocSpecialSize(size int64) (Block, error) {
	switch {
	case p.closed():
		return Block{}, p.errorf("allocate: %w", errPoolClosed)
	case size < 0:
		return Block{}, p.errorf("allocate %d bytes: the size must not be negative", size)
	case size > 0:
		return Block{}, p.exhausted(size, errOverLimit)
	}
	return Block{span: p.empty, serial: emptySerial}, nil
}

// emptySerial is the serial of every empty block. No real allocation reaches it.
const emptySerial = 1<<64 - 1

// Block is a piece of a pool's memory. It may be copied; freeing one copy frees them all.
type Block struct {
	span   *span
	serial uint64 // differs for each allocation that uses span, which reveals a second free
	addr   uintptr
	size   int64
}

// Addr returns the block's first address, or 0 for an empty block.
func (b Block) Addr() uintptr { return b.addr }

// Size returns the number of bytes that were asked for.
func (b Block) Size() int64 { return b.size }
