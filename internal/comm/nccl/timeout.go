package nccl

import (
	"context"
	"fmt"
	"time"
)

// WithTimeout bounds a wait for other ranks. The error starts with what.
func WithTimeout(ctx context.Context, timeout time.Duration, what string) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, timeoutError{what, timeout})
}

type timeoutError struct {
	what    string
	timeout time.Duration
}

func (e timeoutError) Unwrap() error { return context.DeadlineExceeded }

func (e timeoutError) Error() string {
	return fmt.Sprintf("%s within %v: some rank is stuck, has died or has not made the same call. Raise TA_TIMEOUT if it is only slow", e.what, e.timeout)
}
