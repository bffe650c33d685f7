package umpool

import (
	"errors"
	"fmt"
	"strings"

	"github.com/taenv/taenv/internal/closed"
	"github.com/taenv/taenv/internal/text"
)

var (
	// ErrExhausted means that neither the pool, its limit nor its source has room for a request.
	ErrExhausted = errors.New("out of memory")
	// ErrClosed means that the pool has been closed.
	ErrClosed = closed.Err
	// ErrLeak means that blocks were still allocated at Close.
	ErrLeak = errors.New("memory leak")
	// ErrBadBlock means that a block was freed twice, into the wrong pool, or without having been allocated.
	ErrBadBlock = errors.New("bad block")

	errOverLimit  = errors.New("over the limit")
	errPoolClosed = fmt.Errorf("pool is %w", ErrClosed)
)

func (p *Pool) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p.label, fmt.Errorf(format, args...))
}

// exhausted explains why size bytes cannot be had. cause is errOverLimit or the source's error.
func (p *Pool) exhausted(size int64, cause error) error {
	st := p.Stats()
	use := text.Bytes(st.InUse) + " in use and no limit"
	if st.Limit > 0 {
		use = fmt.Sprintf("%s in use and a limit of %s", text.Bytes(st.InUse), text.Bytes(st.Limit))
	}
	var notes strings.Builder
	free := st.Reserved - st.InUse - st.Pending
	if st.Limit > 0 && errors.Is(cause, errOverLimit) {
		free += p.limit.room()
	}
	if free < size {
		fmt.Fprintf(&notes, "the pool is full, with %s free", text.Bytes(free))
	} else {
		fmt.Fprintf(&notes, "%s is free but fragmented (largest block %s)", text.Bytes(free), text.Bytes(st.LargestFree))
	}
	if st.Pending > 0 {
		fmt.Fprintf(&notes, ", %s awaits streams", text.Bytes(st.Pending))
	}
	if others := p.limit.held.Load() - st.Reserved; others > 0 {
		fmt.Fprintf(&notes, ", other pools hold %s of the limit", text.Bytes(others))
	}
	err := p.errorf("allocate %s with %s: %w: %s", text.Bytes(size), use, ErrExhausted, notes.String())
	if !errors.Is(cause, errOverLimit) {
		err = fmt.Errorf("%w; %w", err, cause)
	}
	if p.cfg.Hint != "" {
		err = fmt.Errorf("%w; %s", err, p.cfg.Hint)
	}
	if list := p.largestHolders(); list != "" {
		err = fmt.Errorf("%w; the largest holders are:%s", err, list)
	}
	return err
}

// A caughtPanic carries a panic of the user's source or stream from a goroutine of the pool's to the one that called it.
type caughtPanic struct{ value any }

func (c caughtPanic) Error() string { return fmt.Sprint("panic: ", c.value) }

func catchPanic(do func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = caughtPanic{value}
		}
	}()
	return do()
}

// resumePanic panics again if err came from catchPanic.
func resumePanic(err error) {
	if c, ok := errors.AsType[caughtPanic](err); ok {
		panic(c.value)
	}
}
