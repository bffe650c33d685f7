// Package nccl is the transport that performs a clique's operations through NCCL.
//
// NCCL itself waits for ever: a dead peer on the same node gives it no error, and an aborted operation ends as if it had
// finished. This package adds the deadline and the failure.
//
// A [Clique] has a member for each of the rank's devices in it (member.go). A caller queues a group of operations between two
// events, its bracket (queue.go). A watcher looks at the brackets, and aborts the clique if a group has been running for too
// long (watch.go). Before NCCL lets the streams move on, the unfinished work is marked as spoiled in package order, so that no
// wait can take its results for good ones.
package nccl
