package mpienv

import "github.com/taenv/taenv/internal/native/mpi"

func init() {
	mpi.OpenChannel = func(comm interface{ Handle() uintptr }) (mpi.Channel, error) {
		c, _ := comm.(*Comm)
		return c.core().OpenChannel()
	}
}
