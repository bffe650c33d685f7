// Package comm moves GPU buffers between ranks.
//
// This package says what a clique is to do. An [Op] is one operation among its members, and package kind names what it
// may be. A [Plan] checks a group of them for one member, and gives the steps that it must perform.
//
// The other packages below it are the transports, which do the moving:
//
//   - nccl queues a plan's steps on a stream through NCCL, and holds them to a deadline.
//   - exchange moves buffers between pairs of ranks while the caller waits, through pinned memory and MPI.
//   - ipc lets exchange read another process's device memory directly.
//
// A transport takes its buffers through package order, so that they stay alive and carry any failure.
package comm
