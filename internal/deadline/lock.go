package deadline

import "context"

// Lock is a mutex for which waiting can be given up. Make one with NewLock.
type Lock chan struct{}

// NewLock returns an unlocked Lock.
func NewLock() Lock { return make(Lock, 1) }

// Lock waits for as long as it takes.
func (l Lock) Lock() { l <- struct{}{} }

// Unlock releases the lock.
func (l Lock) Unlock() { <-l }

// TryLock takes the lock if it is free, and reports whether it did.
func (l Lock) TryLock() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

// LockUnless takes the lock and reports true, unless ctx ends or stop is closed while another holds it. A lock that is
// free is always taken. stop may be nil.
func (l Lock) LockUnless(ctx context.Context, stop <-chan struct{}) bool {
	if l.TryLock() {
		return true
	}
	select {
	case l <- struct{}{}:
		return true
	case <-ctx.Done():
	case <-stop:
	}
	return false
}
