package order

import "github.com/taenv/taenv/internal/device/backend"

// Point is the end of some queued work, for a caller that waits for several things at once and so looks again and again. The
// caller is inside the gate. The zero Point has been reached.
type Point struct {
	Mark     uint64 // the stream's, at the point
	Err      error  // the failure of the stream that Look has found
	Unfenced bool   // the end of a copy is found by asking the driver whether the whole stream has drained, until Fence

	stream  *Stream
	reached bool
}

// QueueCopy queues a copy of taenv's own, such as a chunk of an upload, and returns its end. The caller is inside the gate, and
// must keep both sides from being reused until then.
func (s *Stream) QueueCopy(rows backend.Rows, route backend.Route) (Point, error) {
	s.line.BeforeWork()
	if err := s.queue.Copy(rows, route); err != nil {
		return Point{}, err
	}
	return Point{stream: s, Mark: s.Mark(), Unfenced: true}, nil
}

// Pending reports whether the work was neither finished nor failed at the last Look.
func (p *Point) Pending() bool { return p.Unreached() && p.Err == nil }

// Unreached reports whether the work may still be using its memory. That stays so after a failure.
func (p *Point) Unreached() bool { return p.stream != nil && !p.reached }

// Look finds out whether the work is over.
func (p *Point) Look() {
	switch {
	case !p.Pending():
	case p.Unfenced:
		p.reached, p.Err = p.stream.line.PollIdle()
	default:
		p.reached, p.Err = p.stream.line.Poll(p.Mark)
	}
}

// LookForFault asks the driver, in the background, whether the stream has faulted. A later Look gives the answer.
func (p *Point) LookForFault() { p.stream.line.LookForFault() }

// Fence makes the point stand for its own work alone. Until then, the end of a copy also waits for whatever is queued after it,
// which saves a fence that takes as long as a short copy.
func (p *Point) Fence() {
	if p.Unfenced = false; p.stream != nil {
		p.stream.line.Request(p.Mark)
	}
}
