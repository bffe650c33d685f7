package order

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/taenv/taenv/internal/device/fence"
	"github.com/taenv/taenv/umpool"
)

// Env is what the devices of a rank have in common. The zero Env has no devices, and can be closed.
type Env struct {
	abort          func(error)
	streamForPools func(*Stream) umpool.Stream

	devices  []*Device
	gate     gate
	watcher  fence.Watcher
	troubled atomic.Bool // some stream or buffer has had trouble; see spoil.go

	recordings       atomic.Int32 // calls of Capture that are under way
	recordingThreads sync.Map     // their threads' ids
}

// NewEnv returns an environment that AddDevice and then Open make ready. abort ends the job. streamForPools returns a stream as
// programs know it. Pools are given that, so that a program which calls a pool itself can reuse at once the block of a buffer that
// it has freed.
func NewEnv(abort func(error), streamForPools func(*Stream) umpool.Stream) *Env {
	return &Env{abort: abort, streamForPools: streamForPools}
}

// Open gives every device its sources of memory, that many compute streams, and its two streams for copies. With expandable,
// device memory is mapped pages. Even if it fails, the devices must be closed.
func (e *Env) Open(computeStreams int, expandable bool) error {
	// Mapped pages are granted to the peers that are known when their source is made, so all peers come first.
	for _, step := range []func(*Device) error{
		(*Device).reachPeers,
		func(d *Device) error { return d.openSources(expandable) },
		func(d *Device) error { return d.openStreams(computeStreams) },
	} {
		for _, d := range e.devices {
			if err := step(d); err != nil {
				return fmt.Errorf("set up %v: %w", &d.id, err)
			}
		}
	}
	return nil
}

// Devices returns the devices. The caller must not change the list.
func (e *Env) Devices() []*Device { return e.devices }

// CheckOpen fails once Close has begun to refuse calls.
func (e *Env) CheckOpen() error {
	if e.gate.isShut() {
		return ErrEnvClosed
	}
	return nil
}

// WhileOpen runs fn inside the gate, so that the environment cannot close under it.
func (e *Env) WhileOpen(fn func() error) error {
	if err := e.gate.enter(); err != nil {
		return err
	}
	defer e.gate.leave()
	return fn()
}

// DeviceOf returns the device on which the memory at addr was allocated.
func (e *Env) DeviceOf(addr uintptr) (owner *Device, err error) {
	err = e.WhileOpen(func() error {
		for _, d := range e.devices {
			if owns, err := d.backend.Owns(addr); err != nil {
				return err
			} else if owns {
				owner = d
				return nil
			}
		}
		return fmt.Errorf("%#x belongs to a context that is not one of this rank's devices", addr)
	})
	return owner, err
}

func (e *Env) streams() (all []*Stream) {
	for _, d := range e.devices {
		all = append(all, d.streams...)
	}
	return all
}

// busy reports whether the driver's free would wait for work. It waits for the work of a device's peers too.
func (e *Env) busy() bool {
	if e.gate.enter() != nil {
		return false
	}
	defer e.gate.leave()
	return slices.ContainsFunc(e.streams(), func(s *Stream) bool { return s.queue.Busy() })
}
