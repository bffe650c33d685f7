package order

import (
	"sync/atomic"
	"time"
)

// gate stands before every use of the driver and of its memory, so that Close can refuse new calls and wait out the
// running ones. Unlike a read lock it may be entered twice, as callbacks do.
type gate struct{ state atomic.Int64 }

const gateShut = 1 << 40 // the bits below count the calls inside

func (g *gate) enter() error {
	if g.state.Add(1) >= gateShut {
		g.leave()
		return ErrEnvClosed
	}
	return nil
}

func (g *gate) leave() { g.state.Add(-1) }

func (g *gate) shut() { g.state.Or(gateShut) }

func (g *gate) isShut() bool { return g.state.Load() >= gateShut }

// drain returns when a shut gate has nobody inside.
func (g *gate) drain() {
	for g.state.Load() != gateShut {
		time.Sleep(200 * time.Microsecond)
	}
}
