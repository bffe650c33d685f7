package fence

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// manual is a queue whose fences pass when the test says so.
type manual struct {
	last    atomic.Uint32
	signals atomic.Int32
	fault   atomic.Pointer[error]
}

func (q *manual) Signal(_ uintptr, value uint32) error {
	q.last.Store(value)
	q.signals.Add(1)
	return nil
}

func (q *manual) Finished() (bool, error) {
	if err := q.fault.Load(); err != nil {
		return false, *err
	}
	return false, nil
}

func newLine(t *testing.T) (*Line, *manual, *uint32) {
	w, q, word := new(Watcher), new(manual), new(uint32)
	l := w.NewLine(q, word)
	t.Cleanup(func() {
		l.Close(errors.New("closed"))
		w.Close()
	})
	return l, q, word
}

func TestMarksSurviveTheWordWrapping(t *testing.T) {
	l, q, word := newLine(t)
	l.issued.Store(math.MaxUint32 - 2)
	l.signalled.Store(math.MaxUint32 - 2)
	*word = math.MaxUint32 - 2
	for range 6 {
		mark := l.Mark()
		l.Request(mark)
		require.False(t, l.Passed(mark))
		atomic.StoreUint32(word, q.last.Load())
		require.True(t, l.Passed(mark))
	}
}

func TestWaitersShareFencesAndAllLearnOfAFault(t *testing.T) {
	l, q, _ := newLine(t)
	fault := errors.New("fault")
	var started, finished sync.WaitGroup
	for range 1000 {
		started.Add(1)
		finished.Go(func() {
			mark := l.Mark()
			l.Request(mark)
			started.Done()
			assert.Same(t, fault, l.Wait(context.Background(), mark))
		})
	}
	started.Wait()
	q.fault.Store(&fault)
	finished.Wait()
	assert.LessOrEqual(t, q.signals.Load(), int32(maxIdleFences+1))
}

func TestLaterWorkNeverOvertakesAFence(t *testing.T) {
	l, q, _ := newLine(t)
	for range 2000 { // the backlog soon has other goroutines queue the fences
		mark := l.Mark()
		l.Request(mark)
		l.BeforeWork()
		require.Equal(t, uint32(mark), q.last.Load())
	}
}

func TestACancelledWaitLeavesNothingToWatch(t *testing.T) {
	l, _, _ := newLine(t)
	ctx, cancel := context.WithCancelCause(context.Background())
	cause := errors.New("a signal")
	cancel(cause)
	err := l.Wait(ctx, l.Mark())
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, cause)
	l.watcher.mu.Lock()
	defer l.watcher.mu.Unlock()
	assert.Empty(t, l.watcher.lines)
}
