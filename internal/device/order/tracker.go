package order

import (
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/taenv/taenv/internal/closed"
	"github.com/taenv/taenv/internal/device/backend"
	"github.com/taenv/taenv/umpool"
)

// tracker is shared by a buffer and its slices. It remembers which streams have been given work on their block, so that
// freeing it is safe at any moment.
//
// A tracker serves one block after another, since a new one for each would keep the collector busy. Each Free starts a new
// generation, which tells a freed buffer from the tracker's next one. Read the fields after state only under a hold.
type tracker struct {
	device   *Device
	kind     backend.Kind
	foreign  bool // there is no block: other code owns the memory
	reusable bool

	// state has the generation in its upper half. The lower half counts the holds: the calls that are queueing work on the
	// block, and the graphs that use it. Whoever leaves a freed block with no hold gives it back.
	state atomic.Uint64

	block umpool.Block
	// origin is set by MakeOn: until that point, earlier work may still be using the block.
	origin use
	// latest is the tag of the use that was noted last, so that noting it again needs no lock.
	latest atomic.Uint64

	mu       sync.Mutex
	uses     []use // at most one for each stream
	firstUse [1]use
	trouble  *trouble // see spoil.go
}

const (
	generationShift = 32
	// One in this many new trackers is reusable. A loop soon has all that it needs, and a million buffers that are freed at
	// once do not leave a million spares on the heap.
	reusableOneIn = 32
)

func generationOf(state uint64) uint32 { return uint32(state >> generationShift) }

func (d *Device) newTracker(kind backend.Kind) *tracker {
	t, _ := d.spareTrackers[kind].Get().(*tracker)
	if t == nil {
		t = &tracker{device: d, kind: kind, reusable: rand.IntN(reusableOneIn) == 0}
		t.uses = t.firstUse[:0]
	}
	return t
}

// start gives a new or spare tracker its block.
func (t *tracker) start(block umpool.Block, origin use) {
	t.block, t.origin = block, origin
	var tag uint64
	if origin.stream != nil {
		t.uses, tag = append(t.uses, origin), origin.tag()
	}
	if t.latest.Load() != tag { // an atomic store is slow
		t.latest.Store(tag)
	}
}

// release needs a block that is freed and not held, which nobody else can then reach.
func (t *tracker) release() error {
	if t.foreign {
		return nil
	}
	err := t.giveBlockBack()
	// A generation must never come twice.
	if t.reusable && generationOf(t.state.Load()) < lastGeneration {
		t.block, t.uses, t.trouble = umpool.Block{}, t.uses[:0], nil
		t.device.spareTrackers[t.kind].Put(t)
	}
	if errors.Is(err, closed.Err) {
		return ErrEnvClosed
	}
	return err
}

// giveBlockBack stays out of the gate where it can, since all goroutines would meet there.
func (t *tracker) giveBlockBack() error {
	pool := t.device.pools[t.kind]
	if len(t.uses) == 0 {
		return pool.Free(t.block)
	}
	if u := t.uses[0]; len(t.uses) == 1 && u.stream.line.IsOpen(u.mark) {
		return pool.FreeOn(t.block, u.stream.forPools)
	}
	closing := t.device.env.gate.enter() != nil // every use then counts as pending
	if !closing {
		defer t.device.env.gate.leave()
	}
	busy := make([]umpool.Stream, 0, 4)
	for _, u := range t.uses {
		if closing || u.pending() {
			busy = append(busy, u.stream.forPools)
		}
	}
	return pool.FreeOn(t.block, busy...)
}
