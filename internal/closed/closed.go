// Package closed tells that something has been closed.
package closed

import (
	"context"
	"errors"
	"time"
)

// Err is the ErrClosed of every public package, so errors.Is finds it under any of those names. It ends a sentence such as
// "the pool is ...".
var Err = errors.New("closed")

// Is reports whether a channel that only ever gets closed has been.
func Is(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// Wait waits for a channel that only ever gets closed, and reports false if ctx ends first.
func Wait(ctx context.Context, channel <-chan struct{}) bool {
	select {
	case <-channel:
	case <-ctx.Done():
	}
	return Is(channel)
}

// Within is Wait for a limited time.
func Within(limit time.Duration, channel <-chan struct{}) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return Wait(ctx, channel)
}
