package ranks

import (
	"context"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/taenv/taenv/internal/native/mpi"
)

const (
	// Go's timers round an idle program's sleep up to this. A shorter nap is a system call, which a new waiter cannot end.
	timerResolution   = time.Millisecond
	longestSystemCall = 250 * time.Microsecond
	longestNap        = 20 * time.Millisecond
	napsPerSweep      = 4 // a nap is at least this many times as long as the sweep before it
	// Some libraries poll their slower transports only once in several calls.
	probesPerSweep = 16
)

// napAfter returns how long to sleep between polls once a wait has lasted this long.
func napAfter(waited time.Duration) time.Duration {
	return min(waited/16, max(timerResolution, waited/1000), longestNap)
}

// poller polls for all the calls that have waited a while, on one goroutine that runs only while there are any. However
// many they are, it leaves most of the time, and MPI's locks, to the calls that are getting somewhere.
type poller struct {
	mu      sync.Mutex // held during a sweep, so that a waiter that has left is no longer touched
	waiters map[*waiter]struct{}
	joined  chan struct{} // ends a nap; nil while the goroutine is not running
}

// waiter is a call that sleeps. It has entered its communicator.
type waiter struct {
	comm  *Comm
	ops   []*mpi.Operation
	ready func() bool // may be nil
	began time.Time
	woken chan error
}

// await sleeps until something has happened that the waiter should look at.
func (p *poller) await(ctx context.Context, w *waiter) error {
	c := w.comm
	c.job.waiting.Add(-1)
	defer c.job.waiting.Add(1)
	w.woken = make(chan error, 1)
	p.mu.Lock()
	if p.joined == nil {
		p.waiters, p.joined = map[*waiter]struct{}{}, make(chan struct{}, 1)
		go p.run(c.job, p.joined)
	} else if len(p.joined) == 0 {
		p.joined <- struct{}{}
	}
	p.waiters[w] = struct{}{}
	p.mu.Unlock()

	select {
	case err := <-w.woken:
		return err
	case <-ctx.Done():
	case <-c.lifetime.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.waiters, w)
	if len(p.joined) == 0 && p.joined != nil {
		p.joined <- struct{}{} // lets the goroutine end
	}
	if len(w.woken) > 0 {
		return <-w.woken
	}
	return nil // the caller polls once more, and then finds the interruption
}

func (p *poller) run(j *Job, joined <-chan struct{}) {
	for {
		began := time.Now()
		newest, more := p.sweep(j)
		if !more {
			return
		}
		length := max(napAfter(time.Since(newest)), min(napsPerSweep*time.Since(began), longestNap))
		if length < timerResolution {
			runtime.Gosched()
			spec := unix.NsecToTimespec(int64(min(length, longestSystemCall)))
			_ = unix.Nanosleep(&spec, nil) // waking early is harmless
			continue
		}
		select {
		case <-time.After(length):
		case <-joined:
		}
	}
}

// sweep wakes the waiters for which something has happened. It returns when the newest of the rest began, or false if
// none is left.
func (p *poller) sweep(j *Job) (newest time.Time, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	locked := j.tryLock()
	if locked {
		defer j.unlock()
	}
	arrivals := map[mpi.Comm]bool{}
	for w := range p.waiters {
		wake, err := j.stuck.Err() != nil, error(nil) // the lock may never come free
		if locked {
			wake, err = w.poll(arrivals)
		}
		if wake || err != nil {
			delete(p.waiters, w)
			w.woken <- err
		} else if w.began.After(newest) {
			newest = w.began
		}
	}
	if len(p.waiters) == 0 {
		p.joined = nil
	}
	return newest, p.joined != nil
}

// poll reports whether the waiter has something to do. arrivals says which communicators have messages, so that one probe
// in a sweep answers for all the receives on a quiet one.
func (w *waiter) poll(arrivals map[mpi.Comm]bool) (wake bool, err error) {
	raw := w.comm.twin()
	if len(w.ops) > 0 {
		raw = w.ops[0].Comm()
	}
	began := time.Time{}
	if pendingBytes(w.ops) >= largeTransfer {
		began = time.Now()
	}
	arrived, known := arrivals[raw]
	if !known && raw != 0 {
		probes := 1
		if len(arrivals) == 0 {
			probes = probesPerSweep
		}
		for ; probes > 0 && !arrived && err == nil; probes-- {
			arrived, err = w.comm.job.Library.HasMessages(raw)
		}
		arrivals[raw] = arrived
	}
	for _, op := range w.ops {
		if err == nil && !wake && (arrived || !op.Unmatched()) {
			wake, err = op.Peek()
		}
	}
	copying := !began.IsZero() && time.Since(began) > 2*copyingTime
	return wake || copying || w.ready != nil && w.ready(), err
}
