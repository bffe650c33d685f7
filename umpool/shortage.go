package umpool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/taenv/taenv/internal/deadline"
	"github.com/taenv/taenv/internal/text"
)

// retryUntilRoom takes idle memory back and waits for streams, in turn, until r is met or cannot be.
func (p *Pool) retryUntilRoom(ctx context.Context, r request) (Block, error) {
	for {
		frees := p.freesUnderLimit()
		b, w, err := p.reclaimAndAlloc(ctx, &r)
		if w == nil {
			return b, err
		}
		err = w.wait(func() bool { return p.freesUnderLimit() != frees || p.closed() })
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return Block{}, p.errorf("allocate %s: wait for a stream to finish with freed memory: %w", text.Bytes(r.size), err)
		}
	}
}

// retryInBackground is retryUntilRoom for when giving memory back will wait for queued work. That wait cannot be
// interrupted, so it is left running if ctx ends, and a block that comes too late is freed.
func (p *Pool) retryInBackground(ctx context.Context, r request) (Block, error) {
	what := fmt.Sprintf("%s: allocate %s: wait for queued work, because memory is short", p.label, text.Bytes(r.size))
	b, err := deadline.Get(ctx, what, func() (b Block, err error) {
		err = catchPanic(func() (err error) {
			b, err = p.retryUntilRoom(ctx, r)
			return err
		})
		return b, err
	}, func(b Block) { _ = p.Free(b) })
	resumePanic(err)
	return b, err
}

// reclaimAndAlloc runs after the limit or the source has refused. It makes the pools under the limit give idle memory
// back, and tries again. If only streams can help, it returns a watch on them. It holds every pool's slowMu, so that no
// other request takes the room meanwhile.
func (p *Pool) reclaimAndAlloc(ctx context.Context, r *request) (Block, *streamWatch, error) {
	pools := p.limit.members()
	for _, q := range pools {
		q.slowMu.Lock()
		q.noBorrowing.Store(true)
		defer q.slowMu.Unlock()
		defer q.noBorrowing.Store(false)
	}
	if p.closed() {
		return Block{}, nil, p.errorf("allocate: %w", errPoolClosed)
	}
	r.short, r.splitIdle = true, true
	// The others come first: an expandable pool's own free pages may be part of the room that it needs.
	pools = slices.DeleteFunc(pools, func(q *Pool) bool { return q.closed() || q == p })
	pools = append(pools, p)
	for _, q := range pools {
		q.collect()
		q.takeBackLoans(true)
	}
	for {
		if b, ok := p.tryArenas(r, exhaustive); ok {
			return b, nil, nil
		}
		refusal := p.backing.grow(*r)
		if refusal == nil {
			continue
		}
		// A small block may pin a large slab as a last resort, or to spare a wait for queued work.
		if slices.ContainsFunc(pools, (*Pool).releaseWouldWait) {
			if b, ok := p.tryArenas(r, anySlab); ok {
				return b, nil, nil
			}
		}
		want := int64(maxSize) // how much a source lacks is unknown
		if errors.Is(refusal, errOverLimit) {
			want = max(r.rounded-p.limit.room(), 1)
		}
		gone, err := shrinkFirst(pools, want)
		if gone > 0 {
			continue
		}
		if b, ok := p.tryArenas(r, anySlab); ok {
			return b, nil, nil
		}
		if err == nil && p.worthWaiting(pools, r.rounded, refusal) {
			if w := watchStreams(ctx, pools); w != nil {
				return Block{}, w, nil
			}
		}
		return Block{}, nil, errors.Join(p.exhausted(r.size, refusal), err)
	}
}

func (p *Pool) tryArenas(r *request, e effort) (Block, bool) {
	for _, a := range p.arenas() {
		if b, ok := a.tryAlloc(r, e); ok {
			return b, true
		}
	}
	return Block{}, false
}

// shrinkFirst shrinks the first of pools that has anything to give back.
func shrinkFirst(pools []*Pool, want int64) (gone int64, err error) {
	for _, q := range pools {
		n, failed := q.backing.shrink(want, largestFirst)
		if n > 0 {
			return n, nil
		}
		err = cmp.Or(err, failed)
	}
	return 0, err
}

// worthWaiting reports whether size bytes could be had once every stream has finished. A request that can never be met
// must fail now, not hang behind a stalled stream. It needs the slowMu of all pools.
func (p *Pool) worthWaiting(pools []*Pool, size int64, refusal error) bool {
	var idle, need int64
	for _, q := range pools {
		n, qNeed := q.backing.afterStreams(size)
		idle += n
		if q == p {
			need = qNeed
		}
	}
	room := p.limit.room()
	if !errors.Is(refusal, errOverLimit) {
		room = min(room, max(p.cfg.Capacity-p.limit.held.Load(), 0))
	}
	return need == 0 || idle > 0 && idle+room >= need
}

// An unusedRun is a run of addresses within one slab that holds no live block.
type unusedRun struct {
	addr   uintptr
	length int64
	isSlab bool // it is the whole slab
}

// unusedRuns yields the pool's unused runs, with every arena locked. A run may include memory that side arenas have borrowed.
func (p *Pool) unusedRuns(yield func(unusedRun) bool) {
	all := p.lockArenas()
	defer unlockArenas(all)
	borrowed := map[*span]*slab{}
	for _, a := range all[1:] {
		for _, b := range a.slabs {
			borrowed[b.loan] = b
		}
	}
	for _, b := range p.main.slabs {
		run := unusedRun{isSlab: true}
		for s := range b.spansWithin(borrowed) {
			if s.kind == kindFree || s.kind == kindPending || s.kind == kindPendingMany {
				if run.length == 0 {
					run.addr = s.addr
				}
				run.length += s.size
				continue
			}
			if run.isSlab = false; run.length > 0 && !yield(run) {
				return
			}
			run.length = 0
		}
		if run.length > 0 && !yield(run) {
			return
		}
	}
}

// spansWithin yields the spans of b in order. In place of a lent span, it yields those of the slab that borrowed it.
func (b *slab) spansWithin(borrowed map[*span]*slab) iter.Seq[*span] {
	return func(yield func(*span) bool) {
		for s := range b.spans {
			parts := func(yield func(*span) bool) { yield(s) }
			if side := borrowed[s]; side != nil {
				parts = side.spans
			}
			for part := range parts {
				if !yield(part) {
					return
				}
			}
		}
	}
}

// freesUnderLimit counts the frees of the pools under p's limit.
func (p *Pool) freesUnderLimit() (n int64) {
	for _, q := range p.limit.members() {
		for _, a := range q.arenas() {
			a.lock()
			n += a.frees
			a.unlock()
		}
	}
	return n
}
