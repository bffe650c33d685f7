package order

import "cmp"

// Do runs fn, which queues foreign work on the buffers. An error of fn's comes back as it is, and any other names the call.
func (s *Stream) Do(fn func() error, buffers []*Buffer) error {
	const op = "queue foreign work"
	if fn == nil {
		return Failed(op, ErrNoFunction)
	}
	var inner error
	err := s.submit(buffers, false, func() error {
		inner = s.work.Do(fn)
		return nil
	})
	return cmp.Or(Failed(op, err), inner)
}

// submit runs queue between begin and End.
func (s *Stream) submit(buffers []*Buffer, isCopy bool, queue func() error) (err error) {
	if err := s.begin(buffers, isCopy); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, s.End(buffers)) }()
	return queue()
}

// submitUnrecorded is submit for work that a graph cannot hold.
func (s *Stream) submitUnrecorded(buffers []*Buffer, queue func() error) error {
	if err := s.checkRuns(); err != nil {
		return err
	}
	return s.submit(buffers, false, queue)
}

// checkRuns refuses a stream that is missing, or that records its work instead of running it.
func (s *Stream) checkRuns() error {
	switch {
	case s == nil || s.device == nil:
		return ErrNoStream
	case s.graph != nil:
		return errNotRecordable
	}
	return nil
}

// Begin makes ready for work on s that reads and writes the buffers. Unless it fails, End must follow with the same buffers.
func (s *Stream) Begin(buffers []*Buffer) error { return s.begin(buffers, false) }

// begin is Begin for copies too. A copy can reach another device's own memory, and does not read its first buffer.
func (s *Stream) begin(held []*Buffer, isCopy bool) error {
	if s == nil || s.device == nil {
		return ErrNoStream
	}
	if err := s.device.env.gate.enter(); err != nil {
		return err
	}
	for i, b := range held {
		if err := b.holdFor(s, isCopy); err != nil {
			return s.abandon(held[:i], err)
		}
	}
	if s.graph != nil {
		if s.graph.recording.enter() != nil {
			return s.abandon(held, errCaptureOver)
		}
		return nil
	}
	writeOnly := 0
	if isCopy {
		writeOnly = 1
	}
	if err := s.beforeWork(held, writeOnly); err != nil {
		return s.abandon(held, err)
	}
	return nil
}

// abandon undoes a begin that has failed with err.
func (s *Stream) abandon(held []*Buffer, err error) error {
	for _, b := range held {
		err = cmp.Or(err, b.letGo())
	}
	s.device.env.gate.leave()
	return err
}

// beforeWork is the last step before work on blocks that are held. The first writeOnly of them are not read.
func (s *Stream) beforeWork(held []*Buffer, writeOnly int) error {
	if s.device.env.troubled.Load() {
		if err := s.inheritTrouble(held, writeOnly); err != nil {
			return err
		}
	}
	s.line.BeforeWork()
	return nil
}

// End follows the work that Begin has made ready for.
func (s *Stream) End(held []*Buffer) (err error) {
	if s.graph != nil {
		err = s.graph.keep(held)
		s.graph.recording.leave()
	} else {
		for _, b := range held {
			b.NoteUse(s)
			if failure := b.letGo(); failure != nil {
				err = failure
			}
		}
		s.noteWork()
	}
	s.device.env.gate.leave()
	return err
}

// noteWork must follow each piece of work that the program has queued.
func (s *Stream) noteWork() {
	for mark := s.Mark(); ; {
		if last := s.lastWork.Load(); last >= mark || s.lastWork.CompareAndSwap(last, mark) {
			return
		}
	}
}
