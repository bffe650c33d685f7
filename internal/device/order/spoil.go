package order

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
)

// Some work fails without the driver's knowing: an aborted NCCL operation ends as if it had finished. Such a failure
// sticks to what it spoiled, and spreads as the data does.
//
//   - A stream keeps the ranges of its marks that are spoiled.
//   - A buffer is spoiled if one of its uses lies in such a range. Before it forgets a use, it keeps the failure.
//   - Work that reads a spoiled buffer, or waits for spoiled work, spoils its own stream from there on.
//
// Until the first failure, all of this costs one atomic load for each call.

// spoiledRange is the marks from first to last of one stream.
type spoiledRange struct {
	first, last uint64
	err         error
}

// untilRecover is the last mark of a range that goes on.
const untilRecover = math.MaxUint64

// follower is a stream that has been made to wait for another, its leader. The marks are those of the latest such wait.
type follower struct {
	stream           *Stream
	mark, leaderMark uint64
}

// trouble is what a buffer rarely needs.
type trouble struct {
	failure error
	// lateWrite is what a cancelled upload or exchange has left on its stream. Later work must come after it.
	lateWrite use
}

// Recover waits for all queued work, and then takes any failure off every stream and off the buffers that are still good.
func (e *Env) Recover(ctx context.Context, stillGood []*Buffer) (err error) {
	if err := e.gate.enter(); err != nil {
		return Failed("recover", err)
	}
	defer e.gate.leave()
	streams := e.streams()
	for _, s := range streams {
		if err := s.Finish(ctx, s.Mark()); err != nil {
			return s.waitFailed(err)
		}
	}
	for _, s := range streams {
		s.endSpoiledRanges()
	}
	for _, b := range stillGood {
		if failure := b.Enter(); failure != nil {
			err = cmp.Or(err, failure)
			continue
		}
		b.clearFailure()
		err = cmp.Or(err, b.Leave())
	}
	return Failed("recover", err)
}

// failureAt returns the failure that has spoiled the work at a mark, if any has.
func (s *Stream) failureAt(mark uint64) error {
	if ranges := s.spoiled.Load(); ranges != nil {
		for _, r := range *ranges {
			if r.first <= mark && mark <= r.last {
				return r.err
			}
		}
	}
	return nil
}

// Failure returns the failure that would spoil work queued now, if there is one.
func (s *Stream) Failure() error { return s.failureAt(untilRecover) }

// Spoil says that the work at a mark has failed without the driver's knowing. That spoils all later work on the stream, the
// buffers of that work, and the streams that wait for it. Spoil never calls the driver, and must come before the failed work can be
// seen to end.
func (s *Stream) Spoil(from uint64, err error) {
	if gate := &s.device.env.gate; gate.enter() == nil {
		defer gate.leave()
		s.spoil(from, err)
	} else {
		s.noteSpoiled(from, err) // for Close, which is waiting for the stream
	}
}

// noteSpoiled spoils s alone. It returns its followers, unless s was spoiled from there already.
func (s *Stream) noteSpoiled(from uint64, err error) []follower {
	s.device.env.troubled.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	var ranges []spoiledRange
	if old := s.spoiled.Load(); old != nil {
		ranges = slices.Clone(*old)
	}
	if slices.ContainsFunc(ranges, func(r spoiledRange) bool { return r.first <= from && r.last == untilRecover }) {
		return nil
	}
	ranges = append(ranges, spoiledRange{from, untilRecover, err})
	s.spoiled.Store(&ranges)
	return slices.Clone(s.followers)
}

// spoil spoils the work of s from a mark on, and the streams that still wait for it. The caller is inside the gate.
func (s *Stream) spoil(from uint64, err error) {
	for _, f := range s.noteSpoiled(from, err) {
		if f.leaderMark >= from && !f.stream.line.Passed(f.mark) {
			f.stream.spoil(min(f.mark, f.stream.line.FirstUnfinished()), err)
		}
	}
}

// spoilLaterWork spoils what is queued on s from now on, unless err is nil.
func (s *Stream) spoilLaterWork(err error) {
	if err != nil && s.Failure() == nil {
		s.spoil(s.closeMark()+1, err)
	}
}

// closeMark returns a mark that covers the work queued so far, and no later work.
func (s *Stream) closeMark() uint64 {
	mark := s.Mark()
	s.line.Request(mark)
	s.line.BeforeWork()
	return mark
}

func (s *Stream) endSpoiledRanges() {
	if s.Failure() == nil {
		return
	}
	last := s.closeMark()
	s.mu.Lock()
	defer s.mu.Unlock()
	ranges := slices.Clone(*s.spoiled.Load())
	for i := range ranges {
		ranges[i].last = min(ranges[i].last, last)
	}
	s.spoiled.Store(&ranges)
}

// dependOn notes that the later work of s waits for a mark of leader, and so shares its failure.
func (s *Stream) dependOn(leader *Stream, mark uint64) {
	f := follower{s, s.Mark(), mark}
	leader.mu.Lock()
	if i := slices.IndexFunc(leader.followers, func(old follower) bool { return old.stream == s }); i < 0 {
		leader.followers = append(leader.followers, f)
	} else {
		old := &leader.followers[i]
		old.mark, old.leaderMark = max(old.mark, f.mark), max(old.leaderMark, mark)
	}
	leader.mu.Unlock()
	s.spoilLaterWork(leader.failureAt(mark))
}

// inheritTrouble orders s after any late write into the held blocks, and spoils it if a block that it reads is
// spoiled. The first writeOnly of them are not read.
func (s *Stream) inheritTrouble(held []*Buffer, writeOnly int) error {
	for i, b := range held {
		b.mu.Lock()
		t := b.currentTrouble()
		b.mu.Unlock()
		if t.lateWrite.stream != s && t.lateWrite.pending() {
			if err := s.orderAfter(t.lateWrite.stream); err != nil {
				return err
			}
		}
		if i >= writeOnly && t.failure != nil {
			s.spoilLaterWork(asInherited(t.failure))
		}
	}
	return nil
}

var errInherited = errors.New("work was given a spoiled buffer or symbol; overwrite that, or pass it to Env.Recover")

// asInherited says how a failure has reached a stream, since the program may have recovered from it long ago.
func asInherited(failure error) error {
	if errors.Is(failure, errInherited) {
		return failure
	}
	return fmt.Errorf("%w: %w", errInherited, failure)
}

// The methods below need a block that is held.

// currentTrouble needs mu.
func (b *Buffer) currentTrouble() trouble {
	for _, u := range b.uses {
		b.keepFailureOf(u)
	}
	if b.trouble == nil {
		return trouble{}
	}
	return *b.trouble
}

// troubled returns the block's trouble, to be changed. It needs mu.
func (b *Buffer) troubled() *trouble {
	b.device.env.troubled.Store(true)
	if b.trouble == nil {
		b.trouble = new(trouble)
	}
	return b.trouble
}

// keepFailureOf needs mu.
func (b *Buffer) keepFailureOf(u use) {
	if err := u.stream.failureAt(u.mark); err != nil {
		t := b.troubled()
		t.failure = cmp.Or(t.failure, err)
	}
}

// Spoiled returns the failure that has spoiled the block, if any has.
func (b *Buffer) Spoiled() error {
	if !b.device.env.troubled.Load() {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.currentTrouble().failure; err != nil {
		return fmt.Errorf("the buffer was spoiled: %w", err)
	}
	return nil
}

// Spoil says that the block's contents are undefined because of err.
func (b *Buffer) Spoil(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.troubled()
	t.failure = cmp.Or(t.failure, err)
}

// clearFailure leaves spoiled work that has not ended, since that may still write to the block.
func (b *Buffer) clearFailure() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.uses = slices.DeleteFunc(b.uses, func(u use) bool { return !u.pending() })
	if b.trouble != nil {
		b.trouble.failure = nil
	}
}

// NoteOverwritten says that every element of the buffer has been, or will be, written with good data.
func (b *Buffer) NoteOverwritten() {
	if b.stamp&isPart == 0 && b.device.env.troubled.Load() {
		b.clearFailure()
	}
}

// NoteLateWrite is for a call that returns while s may still write to the block. Later work comes after that.
func (b *Buffer) NoteLateWrite(s *Stream) {
	b.NoteUse(s)
	late := use{s, s.Mark()}
	s.line.Request(late.mark)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.troubled().lateWrite = late
}
