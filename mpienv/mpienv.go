package mpienv

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/taenv/taenv/internal/closed"
	"github.com/taenv/taenv/internal/deadline"
	"github.com/taenv/taenv/internal/native/mpi"
)

var (
	// ErrClosed is matched by the error of a call made after Close or Free, or cut short by one.
	ErrClosed = closed.Err
	// ErrAbandoned is matched by the error of an operation that was given up while MPI had it in hand, and by the
	// errors of the calls that are refused because of it.
	ErrAbandoned = errors.New("abandoned")
)

// Config holds the settings of Init. The zero Config works.
type Config struct {
	// Library is the path of libmpi. It defaults to the variable TA_MPI_LIBRARY, and then to the launcher's own.
	// A library named here is started even with no launcher. One that the process has already always wins.
	Library string
}

// MPI is a reference to the MPI of this process. Each Init returns one, and MPI stays open until all are closed.
type MPI struct {
	job    *job
	closed atomic.Bool
}

// process is the state that all calls of Init share.
var process = struct {
	lock  deadline.Lock // guards the rest, and is held while MPI starts and stops
	job   *job
	users int
	owner *owner // set once we have called MPI_Init
	// unusable is set once an abandoned operation has made it unsafe to open MPI again.
	unusable error
}{lock: deadline.NewLock()}

// Init starts MPI, or adopts the one that is running, and must be matched by Close. It is collective over the whole
// job, unless this process has MPI open already: then it only adds a reference, and cfg is ignored.
//
// An adopted MPI is used through a duplicate of MPI_COMM_WORLD, and is left for its owner to finalise. If the owner
// asked for less than MPI_THREAD_MULTIPLE, this package makes its own calls one at a time, and the owner must not call
// MPI during them.
//
// Starting MPI changes the C environment, so no other thread should be in getenv or be starting CUDA meanwhile.
// If ctx ends first, MPI goes on starting in the background, and a later Init waits for it again.
func Init(ctx context.Context, cfg Config) (*MPI, error) {
	m, err := addReference(ctx, cfg)
	return m, wrap("init", err)
}

func addReference(ctx context.Context, cfg Config) (*MPI, error) {
	if ctx.Err() != nil || !process.lock.LockUnless(ctx, nil) {
		return nil, deadline.Err(ctx)
	}
	defer process.lock.Unlock()
	if process.job == nil {
		j, err := open(ctx, cfg)
		if err != nil {
			return nil, err
		}
		process.job = j
	}
	process.users++
	return &MPI{job: process.job}, nil
}

// World returns the communicator of all ranks. Every Init of the process gives the same one.
func (m *MPI) World() *Comm { return m.job.world }

// Version names the library, as in "Open MPI v4.1.6". It is "" in a world of one that has no library.
func (m *MPI) Version() string {
	if m.job.library == nil {
		return ""
	}
	return m.job.library.Version
}

// Launcher names what started this process, such as "openmpi", "hydra" or "slurm". It is "" for none.
func (m *MPI) Launcher() string { return m.job.launcher.Name }

// FromHandle wraps an MPI_Comm of C code, converted to an integer. The communicator stays its owner's: it keeps its
// error handler, must outlive its use here, and is not freed by Free. For the handle of a communicator that this
// package made, FromHandle returns that Comm itself.
func (m *MPI) FromHandle(handle uintptr) (*Comm, error) {
	c, err := m.fromHandle(handle)
	if err != nil {
		return nil, fmt.Errorf("mpienv: communicator from handle %#x: %w", handle, err)
	}
	return c, nil
}

func (m *MPI) fromHandle(handle uintptr) (*Comm, error) {
	j := m.job
	if m.closed.Load() {
		return nil, errCommClosed
	}
	if j.library == nil {
		return nil, errors.New("this process has no MPI library: start it with mpirun, or set TA_MPI_LIBRARY")
	}
	raw, err := j.library.Foreign(handle)
	if err != nil {
		return nil, err
	}
	if err := j.world.enter(); err != nil {
		return nil, err
	}
	defer j.world.leave()
	if c := j.find(raw); c != nil {
		return c, nil
	}
	return j.wrapForeign(raw)
}

// Close gives up this reference. The last Close of a process frees every communicator, cuts short the calls that are
// waiting on them, and finalises MPI if Init started it. Finalising is collective: it waits, mostly asleep, for as
// long as the other ranks take, and MPI cannot be started again afterwards.
//
// If an operation was abandoned, finalising might never end. Close then skips it and returns an error that matches
// ErrAbandoned, as it does if MPI_Finalize itself hangs for two minutes. The launcher will count this rank as failed.
func (m *MPI) Close() error {
	if m.closed.Swap(true) {
		return wrap("close", fmt.Errorf("already %w", ErrClosed))
	}
	process.lock.Lock()
	defer process.lock.Unlock()
	if process.users--; process.users > 0 {
		return nil
	}
	process.job = nil
	return wrap("close", m.job.close())
}

// wrap names the operation in an error.
func wrap(operation string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(sharedError)):
		return err
	case errors.Is(err, mpi.ErrFinalized):
		return fmt.Errorf("mpienv: %s: MPI is %w, because other code has called MPI_Finalize", operation, ErrClosed)
	}
	return fmt.Errorf("mpienv: %s: %w", operation, err)
}
