package ranks

import (
	"context"
	"errors"
	"sync"

	"github.com/taenv/taenv/internal/native/mpi"
)

// foreignComms holds the hidden part of each MPI_Comm that FromHandle has wrapped. Making one is collective and wrapping is
// not, so it must not depend on how often each rank has wrapped the handle. It lasts until the owner frees the MPI_Comm.
type foreignComms struct {
	mu       sync.Mutex
	byHandle map[mpi.Comm]foreignComm // nil once the job is closed
}

type foreignComm struct {
	holder *Comm // owns the hidden part, and is never handed out
	watch  mpi.Watch
}

// FromHandle returns the Comm that has the handle, if this package made it, and otherwise a new one over it.
func (j *Job) FromHandle(handle uintptr) (*Comm, error) {
	if j.Library == nil {
		return nil, errors.New("this process has no MPI library: start it with mpirun, or set TA_MPI_LIBRARY")
	}
	raw, err := j.Library.Foreign(handle)
	if err != nil {
		return nil, err
	}
	if err := j.World.enter(); err != nil {
		return nil, err
	}
	defer j.World.leave()
	if c := j.find(raw); c != nil {
		return c, nil
	}
	return j.wrapForeign(raw)
}

// wrapForeign returns a new Comm for a communicator of other code.
func (j *Job) wrapForeign(raw mpi.Comm) (*Comm, error) {
	f := &j.foreign
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byHandle == nil {
		return nil, ErrCommClosed
	}
	if err := f.dropFreed(); err != nil {
		return nil, err
	}
	known, ok := f.byHandle[raw]
	if !ok {
		var err error
		if known, err = j.holdForeign(raw); err != nil {
			return nil, err
		}
		f.byHandle[raw] = known
	}
	h := known.holder
	return j.add(&Comm{job: j, raw: raw, hidden: h.hidden, owns: ownsNothing, rank: h.rank, size: h.size}), nil
}

func (j *Job) holdForeign(raw mpi.Comm) (foreignComm, error) {
	holder, err := j.newComm(raw, 0, ownsHidden)
	if err != nil {
		return foreignComm{}, err
	}
	if err := j.lock(context.Background()); err != nil {
		return foreignComm{}, err
	}
	defer j.unlock()
	watch, err := j.Library.Watch(raw)
	return foreignComm{holder, watch}, err
}

// dropFreed forgets the communicators that their owner has freed. The caller holds mu.
func (f *foreignComms) dropFreed() error {
	for raw, known := range f.byHandle {
		if !known.watch.Freed() {
			continue
		}
		delete(f.byHandle, raw)
		known.watch.Close()
		if err := known.holder.release(); err != nil {
			return err
		}
	}
	return nil
}

// close refuses further wrapping. The job then releases the holders with its other Comms.
func (f *foreignComms) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, known := range f.byHandle {
		known.watch.Close()
	}
	f.byHandle = nil
}
