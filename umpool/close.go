package umpool

import (
	"errors"
	"slices"
)

// Close gives all memory back to the source, and reports the blocks that were still allocated with ErrLeak. It does not
// wait for streams: finish their work first. Allocations that are waiting fail with ErrClosed, as do later calls.
// Once Close has returned, the pool calls neither its source nor a stream.
func (p *Pool) Close() error {
	if p.cfg.BeforeClose != nil {
		if err := p.cfg.BeforeClose(); err != nil {
			return p.errorf("close: %w", err)
		}
	}
	p.slowMu.Lock()
	defer p.slowMu.Unlock()
	if p.closed() {
		return p.errorf("close: %w", errPoolClosed)
	}
	p.sidesMu.Lock()
	p.cancel() // under the lock, so that no arena is added from here on
	p.sidesMu.Unlock()
	p.setSurplusChecks(0) // which now turns the fast paths off
	p.waiters.Wait()

	defer func() { // even if the source panics, the other pools get the limit back
		p.account.subtract(p.account.reserved.Load())
		p.limit.leave(p)
	}()

	leaks := holders{}
	for _, a := range slices.Backward(p.arenas()) { // the main one last, when none can borrow from it
		a.close(leaks)
	}
	err := errors.Join(p.leakReport(leaks), p.backing.close())
	if err != nil {
		return p.errorf("close: %w", err)
	}
	return nil
}

// closed reports whether Close has begun. That cannot change while p.slowMu or p.sidesMu is held.
func (p *Pool) closed() bool { return p.closing.Err() != nil }

// close stops the arena from serving, and adds its live blocks to leaks.
func (a *arena) close(leaks holders) {
	a.lock()
	defer a.unlock()
	leaks.add(a)
	a.closed, a.lastStream = true, streamID{}
	a.free.init()
	a.backlogs, a.byStream, a.lastBacklog, a.pendingMany, a.sites = nil, nil, nil, 0, nil
}
