package order

import "sync"

// lease counts the calls that have a driver's object in hand, so that it can be closed at any moment without waiting for
// them. The last to leave a closed object destroys it.
type lease struct {
	mu    sync.Mutex
	users int
	cause error // why it is closed
}

func (l *lease) acquire() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause == nil {
		l.users++
	}
	return l.cause
}

// release reports whether the caller must destroy the object.
func (l *lease) release() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users--
	return l.users == 0 && l.cause != nil
}

// close makes acquire fail with cause. The caller has acquired the lease.
func (l *lease) close(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause == nil {
		l.cause = cause
	}
}

func (l *lease) err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cause
}

// leased is an event or a graph. Its device destroys it in the end, unless it has been closed.
type leased interface{ destroy() error }

func (d *Device) adopt(object leased) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leased[object] = struct{}{}
}

// withLease runs fn while the object, which has that lease, cannot be destroyed.
func (d *Device) withLease(object leased, l *lease, fn func() error) (err error) {
	if err := d.env.gate.enter(); err != nil {
		return err
	}
	defer d.env.gate.leave()
	if err := l.acquire(); err != nil {
		return err
	}
	defer func() {
		if !l.release() {
			return
		}
		d.mu.Lock()
		delete(d.leased, object)
		d.mu.Unlock()
		if failure := object.destroy(); err == nil {
			err = failure
		}
	}()
	return fn()
}
