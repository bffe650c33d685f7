package mpi

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
)

// Comm is an MPI_Comm. Zero is no communicator in any ABI.
type Comm uintptr

// World returns MPI_COMM_WORLD.
func (l *Library) World() Comm { return Comm(commWorld.value) }

// Foreign returns the communicator that C code has converted to an integer, refusing what cannot be one.
func (l *Library) Foreign(handle uintptr) (Comm, error) {
	if l.ABI == MPICH && int(handle) < 0 && int(handle) >= math.MinInt32 {
		handle = uintptr(uint32(handle)) // a C int that was widened with its sign
	}
	switch {
	case handle == commNull.value:
		return 0, errors.New("it is MPI_COMM_NULL")
	case !l.ABI.mayBeComm(handle):
		return 0, fmt.Errorf("it is not an MPI_Comm of %s", l.Version)
	}
	return Comm(handle), nil
}

// Describe returns the rank of this process in comm, and the number of ranks.
func (l *Library) Describe(comm Comm) (rank, size int, err error) {
	var r, s, inter C.int
	err = check("MPI_Comm_rank", C.ta_mpi_describe(C.ta_comm(comm), &r, &s, &inter))
	if err == nil && inter != 0 {
		err = errors.New("it is an inter-communicator: merge it with MPI_Intercomm_merge")
	}
	return int(r), int(s), err
}

// Dup is MPI_Comm_dup. Like the splits it blocks, and its result returns errors whatever comm does with them.
func (l *Library) Dup(comm Comm) (Comm, error) {
	var result C.ta_comm
	code := C.ta_mpi_dup(C.ta_comm(comm), &result)
	return l.created("MPI_Comm_dup", code, result)
}

// Twin is Dup without the attributes, so that their owner's callbacks never hear of it.
func (l *Library) Twin(comm Comm) (Comm, error) {
	var result C.ta_comm
	code := C.ta_mpi_twin(C.ta_comm(comm), &result)
	return l.created("MPI_Comm_create", code, result)
}

// Split is MPI_Comm_split. A negative color gives no communicator.
func (l *Library) Split(comm Comm, color, key int32) (Comm, error) {
	if color < 0 {
		color = int32(undefined.value)
	}
	var result C.ta_comm
	code := C.ta_mpi_split(C.ta_comm(comm), C.int(color), C.int(key), &result)
	return l.created("MPI_Comm_split", code, result)
}

// SplitNode groups the ranks that can share memory, keeping their order.
func (l *Library) SplitNode(comm Comm) (Comm, error) {
	var result C.ta_comm
	code := C.ta_mpi_split_type(C.ta_comm(comm), C.int(commTypeShared.value), C.ta_info(infoNull.value), &result)
	return l.created("MPI_Comm_split_type", code, result)
}

func (l *Library) created(function string, code C.int, result C.ta_comm) (Comm, error) {
	if code != 0 || uintptr(result) == commNull.value {
		return 0, check(function, code)
	}
	return Comm(result), l.returnErrors(Comm(result))
}

func (l *Library) returnErrors(comm Comm) error {
	return check("MPI_Comm_set_errhandler", C.ta_mpi_set_errhandler(C.ta_comm(comm), C.ta_errhandler(errorsReturn.value)))
}

// Free is MPI_Comm_free. After MPI_Finalize there is nothing left to free.
func (l *Library) Free(comm Comm) error {
	return check("MPI_Comm_free", C.ta_mpi_free(C.ta_comm(comm)))
}

// Watch tells whether other code has freed its communicator, whose handle MPI may then give to a new one.
type Watch struct{ raw *C.ta_mpi_watch }

// Watch starts to watch comm, in place of any earlier watch on it. Calls must not overlap.
func (l *Library) Watch(comm Comm) (Watch, error) {
	var raw *C.ta_mpi_watch
	err := check("MPI_Comm_set_attr", C.ta_mpi_watch_start(C.ta_comm(comm), &raw))
	return Watch{raw}, err
}

// Freed reports whether the communicator is gone.
func (w Watch) Freed() bool { return bool(C.ta_mpi_watch_freed(w.raw)) }

// Close ends the watch.
func (w Watch) Close() { C.ta_mpi_watch_release(w.raw) }
