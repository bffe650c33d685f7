package nccl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/taenv/taenv/internal/closed"
	"github.com/taenv/taenv/internal/comm"
	"github.com/taenv/taenv/internal/comm/kind"
	"github.com/taenv/taenv/internal/device/order"
	library "github.com/taenv/taenv/internal/native/nccl"
)

// Callers take back the brackets of finished work at every so many calls, which keeps the brackets few and in the cache.
const callsPerLook = 256

// Queue puts the operations on s as one group, for the member on the stream's device.
func (c *Clique) Queue(ctx context.Context, s *order.Stream, ops []comm.Op) error {
	m, err := c.takeTurn(ctx, s)
	if err == nil {
		defer m.turn.Unlock()
		err = m.queue(ctx, s, ops)
	}
	return c.failed("queue", err)
}

// Handle returns the ncclComm_t of the member on a device, or 0 if there is none or the clique has ended.
func (c *Clique) Handle(d *order.Device) uintptr {
	if m := c.memberOn(d); m != nil && c.Alive() {
		return m.handle
	}
	return 0
}

// takeTurn waits until the caller is the only one of the member on the stream's device. On success it must unlock the turn.
func (c *Clique) takeTurn(ctx context.Context, s *order.Stream) (*member, error) {
	if err := c.report(); err != nil {
		return nil, err
	}
	m, err := c.memberOf(s)
	if err != nil {
		return nil, err
	}
	if !m.turn.LockUnless(ctx, c.life.Done()) {
		c.abort(context.Cause(ctx)) // this does nothing if the clique has ended
		return nil, c.report()
	}
	return m, nil
}

func (m *member) queue(ctx context.Context, s *order.Stream, ops []comm.Op) error {
	if err := m.plan.Set(ops); err != nil {
		return err
	}
	m.group.Reset()
	for i := range m.plan.Steps {
		m.group.Add(translate(&m.plan.Steps[i]))
	}
	// This makes s wait for the buffers' previous owners first, so that their work does not count against the deadline.
	if err := s.Begin(m.plan.Buffers); err != nil {
		return err
	}
	q, err := m.beginCall(ctx, s, !m.group.Empty())
	if err == nil && !m.group.Empty() {
		err = m.endCall(q, m.comm.Queue(s.Handle(), &m.group, q.bracket))
	}
	return cmp.Or(err, s.End(m.plan.Buffers))
}

// translate returns a step as NCCL takes it. What is only moved goes as bytes.
func translate(s *comm.Step) library.Op {
	op := library.Op{Kind: s.Kind, Dst: s.Dst.Addr(), Src: s.Src.Addr(), Peer: s.Peer, Count: s.Src.Size(), Element: kind.Element(reflect.Uint8)}
	if s.Kind.Reduces() {
		op.Count, op.Element, op.Reduction = int64(s.Dst.Len()), s.Element, s.Reduction
	}
	return op
}

// Enclose runs fn, which queues work of the clique's on s, and watches that work as it would a group. The device's
// context is current.
func (c *Clique) Enclose(ctx context.Context, s *order.Stream, fn func() error) (err error) {
	m, err := c.takeTurn(ctx, s)
	if err != nil {
		return c.failed("queue", err)
	}
	defer m.turn.Unlock()
	q, err := m.beginCall(ctx, s, true)
	if err != nil {
		return c.failed("queue", err)
	}
	failure := errors.New("the function given to Do did not return")
	defer func() { err = cmp.Or(c.failed("queue", m.endCall(q, failure)), err) }()
	failure = q.bracket.Enclose(s.Handle(), func() { err = fn() })
	return err
}

// beginCall puts a call of NCCL under the watcher's eye. Unless it fails or there is no work, endCall must follow. It
// needs the turn.
func (m *member) beginCall(ctx context.Context, s *order.Stream, hasWork bool) (q queued, err error) {
	c := m.clique
	if ctx.Err() != nil {
		c.abort(context.Cause(ctx))
	}
	if err := c.report(); err != nil || !hasWork {
		return q, err
	}
	if failure := s.Failure(); failure != nil { // the other members would take its data for good
		return q, fmt.Errorf("the stream or a buffer is spoiled; call Env.Recover first: %w", failure)
	}
	q = queued{stream: s, mark: s.Mark()}
	graph := s.Recording()

	m.mu.Lock()
	if closed.Is(c.cfg.Closing) {
		m.mu.Unlock()
		return q, ErrRunClosed
	}
	m.call = ctx
	m.calls++
	if m.asleep {
		m.asleep = false
		select {
		case m.wake <- struct{}{}:
		default:
		}
	}
	if graph != nil && !slices.Contains(m.graphs, graph) {
		m.graphs = append(slices.DeleteFunc(m.graphs, (*order.Graph).Ended), graph)
	} else if last := len(m.spare) - 1; graph == nil && last >= 0 {
		q.bracket, m.spare = m.spare[last], m.spare[:last]
	}
	lookDue := m.calls%callsPerLook == 0
	m.mu.Unlock()

	if graph != nil {
		// Nothing runs yet. Each launch of the whole graph is watched instead, which adds no node to it.
		graph.Supervise(c)
		return q, nil
	}
	if lookDue && m.looking.TryLock() {
		_, err = m.forgetFinished()
		m.looking.Unlock()
	}
	if err == nil && q.bracket == (library.Bracket{}) {
		q.bracket, err = m.comm.NewBracket()
	}
	if err != nil {
		return q, m.endCall(q, err)
	}
	return q, nil
}

// AroundLaunch watches the launch of a graph that has recorded operations of the clique's.
func (c *Clique) AroundLaunch(s *order.Stream, launch func() error) error {
	return c.Enclose(context.Background(), s, launch)
}

// endCall takes the outcome of the call. A failure aborts the clique.
func (m *member) endCall(q queued, failure error) error {
	if failure != nil {
		m.clique.abort(failure)
	}
	m.mu.Lock()
	m.call = nil
	dropped := m.dropped != nil
	switch {
	case q.bracket == library.Bracket{}:
	case failure != nil:
		m.spare = append(m.spare, q.bracket)
	default:
		if m.pending = append(m.pending, q); dropped {
			m.spoil(q)
		}
	}
	m.mu.Unlock()
	if failure != nil || dropped {
		return m.clique.report()
	}
	return nil
}
