package order

import "github.com/taenv/taenv/internal/device/backend"

// Point is the end of some queued work, for a caller that waits for several things at once and so looks again and again. The
// caller is inside the gate. The zero Point has been reached.
type Point struct {
	stream   *Stream
	mark     uint64
	unfenced bool // the end is found by asking the driver whether the whole stream has drained
	reached  bool
	err      error
}

// QueueCopy queues a copy of taenv's own, such as a chunk of an upload, and returns its end. The caller is inside the gate, and
// must keep both sides from being reused until then.
func (s *Stream) QueueCopy(rows backend.Rows, route backend.Route) (Point, error) {
	s.line.BeforeWork()
	if err := s.queue.Copy(rows, route); err != nil {
		return Point{}, err
	}
	return Point{stream: s, mark: s.Mark(), unfenced: true}, nil
}

// Mark returns the stream's mark at the point.
func (p *Point) Mark() uint64 { return p.mark }

// Pending reports whether the work was neither finished nor failed at the last Look.
func (p *Point) Pending() bool { return p.Unreached() && p.err == nil }

// Unreached reports whether the work may still be using its memory. That stays so after a failure.
func (p *Point) Unreached() bool { return p.stream != nil && !p.reached }

// Err returns the failure of the stream that Look has found.
func (p *Point) Err() error { return p.err }

// Look finds out whether the work is over.
func (p *Point) Look() {
	switch {
	case !p.Pending():
	case p.unfenced:
		p.reached, p.err = p.stream.line.PollIdle(p.stream.queue)
	default:
		p.reached, p.err = p.stream.line.Poll(p.mark)
	}
}

// LookForFault asks the driver, in the background, whether the stream has faulted. A later Look gives the answer.
func (p *Point) LookForFault() { p.stream.line.LookForFault() }

// Fence makes the point stand for its own work alone. Until then, the end of a copy also waits for whatever is queued after it,
// which saves a fence that takes as long as a short copy.
func (p *Point) Fence() {
	if p.unfenced = false; p.stream != nil {
		p.stream.line.Request(p.mark)
	}
}

// Unfenced reports whether the point is the end of a copy on which Fence has not been called.
func (p *Point) Unfenced() bool { return p.unfenced }
