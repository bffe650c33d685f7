package order

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/taenv/taenv/internal/closed"
	"github.com/taenv/taenv/internal/device/backend"
)

// Graph is recorded work. It holds its buffers until it is closed. The environment destroys those that are not.
type Graph struct {
	device    *Device
	graph     backend.Graph // nil until it has been recorded
	lease     lease
	closed    atomic.Bool // by its Close
	recording gate        // calls on the stream that records it

	// mu guards the lists while they are recorded, after which they never change. It is also held for each launch, since the
	// driver lets one thread at a time use a graph.
	mu          sync.Mutex
	held        []*Buffer // each with one hold
	isHeld      map[*tracker]bool
	kernels     []Kernel
	supervisors []Supervisor
}

// Kernel is what a graph must know of a kernel that it has recorded.
type Kernel interface {
	// Symbols returns the variables of the kernel's code that the program has as buffers so far.
	Symbols() []*Buffer
	NoteLaunch()
}

// Supervisor is code of another package that each launch of a graph passes through.
type Supervisor interface {
	// AroundLaunch must call launch, which queues the graph on s. The device's context is current.
	AroundLaunch(s *Stream, launch func() error) error
}

var (
	errNoGraph     = errors.New("no graph: make one with Device.Capture")
	errGraphClosed = fmt.Errorf("the graph is %w", closed.Err)
)

// Launch queues the graph's work on a stream of its device. That counts as work on each of its buffers.
func (g *Graph) Launch(s *Stream) error {
	if g == nil || g.device == nil {
		return errNoGraph
	}
	return g.device.withLease(g, &g.lease, func() error { return g.launch(s) })
}

func (g *Graph) launch(s *Stream) error {
	if err := s.checkRuns(); err != nil {
		return err
	}
	if s.device.env != g.device.env {
		return ErrEnvClosed
	}
	if s.device != g.device {
		return fmt.Errorf("the graph was recorded on device %d and the stream is of device %d", g.device.id.Ordinal, s.device.id.Ordinal)
	}
	for _, b := range g.held {
		if err := b.orderAfterOwner(s); err != nil {
			return err
		}
	}
	if g.device.env.troubled.Load() {
		for _, k := range g.kernels { // the graph does not hold the symbols that were asked for after it was recorded
			if err := s.inheritTrouble(k.Symbols(), 0); err != nil {
				return err
			}
		}
	}
	if err := s.beforeWork(g.held, 0); err != nil {
		return err
	}
	defer func() {
		for _, b := range g.held {
			b.NoteUse(s)
		}
		s.noteWork()
		for _, k := range g.kernels {
			k.NoteLaunch()
			for _, symbol := range k.Symbols() {
				symbol.NoteUse(s)
			}
		}
	}()
	if len(g.supervisors) == 0 {
		return g.launchInside(nil, s)
	}
	return g.device.backend.Do(func() error { return g.launchInside(g.supervisors, s) })
}

func (g *Graph) launchInside(supervisors []Supervisor, s *Stream) error {
	if len(supervisors) > 0 {
		return supervisors[0].AroundLaunch(s, func() error { return g.launchInside(supervisors[1:], s) })
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.graph.Launch(s.queue)
}

// Close releases the graph and lets go of its buffers, without waiting. Launches that are queued still run.
func (g *Graph) Close() error {
	switch {
	case g == nil || g.device == nil:
		return errNoGraph
	case g.closed.Swap(true):
		return errGraphClosed
	}
	return g.End(errGraphClosed)
}

// Ended reports whether the graph has been closed or ended.
func (g *Graph) Ended() bool { return g.lease.err() != nil }

// End closes the graph, unless that has been done. Later launches fail with cause, as does a Capture that is still recording it.
func (g *Graph) End(cause error) error {
	err := g.device.withLease(g, &g.lease, func() error {
		g.lease.close(cause)
		return nil
	})
	if errors.Is(err, g.lease.err()) {
		return nil
	}
	return err
}

func (g *Graph) destroy() (err error) {
	if g.graph != nil {
		err = g.graph.Close()
	}
	for _, b := range g.held {
		err = cmp.Or(err, b.letGo())
	}
	g.held = nil
	return err
}

// keep takes over the holds of a call that has been recorded.
func (g *Graph) keep(held []*Buffer) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, b := range held {
		if g.isHeld[b.tracker] {
			err = cmp.Or(err, b.letGo())
		} else {
			g.isHeld[b.tracker], g.held = true, append(g.held, new(*b)) // a copy, since the original is the caller's
		}
	}
	return err
}

// NoteKernel must follow each launch of a kernel on s. A graph keeps its kernels in the order of their last launches.
func (s *Stream) NoteKernel(k Kernel) {
	g := s.graph
	if g == nil {
		k.NoteLaunch()
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.kernels = append(slices.DeleteFunc(g.kernels, func(old Kernel) bool { return old == k }), k)
}

// Supervise makes each launch pass through the supervisor once. It must come while the graph is being recorded.
func (g *Graph) Supervise(supervisor Supervisor) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Contains(g.supervisors, supervisor) {
		g.supervisors = append(g.supervisors, supervisor)
	}
}
