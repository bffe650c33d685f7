package fence

import "sync/atomic"

// Poll is Wait for a caller that has other things to look at, and so asks again and again. It reports whether the mark
// is reached, or else the error with which the line has failed. Such a caller must also call LookForFault now and then.
func (l *Line) Poll(mark uint64) (reached bool, err error) {
	if !l.Passed(mark) {
		l.Request(mark)
		return false, l.Err()
	}
	l.noteDrained()
	return true, nil
}

// LookForFault asks the driver, in the background, whether the stream has faulted. A later Poll gives the answer.
func (l *Line) LookForFault() { l.checkOnWaiters(true) }

// PollIdle is Poll without a fence, which takes as long to queue as a short copy takes to run. It asks whether the line's
// whole queue has drained. That may never be so while others add work, so a caller that has waited long should turn to Poll.
func (l *Line) PollIdle(queue Queue) (idle bool, err error) {
	queued := l.queued.Load()
	if idle, err = queue.Finished(); idle {
		l.drained.Store(queued)
	}
	return idle, err
}

// PassIfIdle reaches the newest mark at once if the stream has nothing to do. A fence would take some microseconds to come
// back, and the stream would look busy meanwhile. idle must report whether all work queued so far has ended well.
func (l *Line) PassIfIdle(mark uint64, idle func() bool) {
	if l.Err() != nil || !l.IsOpen(mark) || !l.Passed(mark-1) || !idle() || !l.issuing.TryLock() {
		return
	}
	defer l.issuing.Unlock()
	if l.wanted.CompareAndSwap(mark-1, mark); !l.fenceWanted() {
		return
	}
	l.signalBy(func(addr uintptr, value uint32) error {
		if !idle() { // the mark also covers work that was queued since the first look
			return l.queue.Signal(addr, value)
		}
		atomic.StoreUint32(l.word, value)
		return nil
	})
}
