// Package order decides who waits for whom on a rank's devices. Every launch, copy, fill and graph passes through it.
//
// An [Env] has [Device]s, and a device has [Stream]s and pools. A stream runs its work in order. A mark is a number that names
// all the work queued on a stream so far, and package fence tells when the stream has reached it.
//
// A call that queues work stands between [Stream.Begin] and [Stream.End], which are in submit.go:
//
//  1. Begin enters the gate, so that the environment cannot close under the call (gate.go).
//  2. It holds each [Buffer], so that no block goes back to its pool meanwhile. If another stream may still be working for the
//     block's previous owner, it makes this stream wait for that one (uses.go).
//  3. It passes on any failure that has spoiled a buffer which the work reads (spoil.go).
//  4. The caller queues the work.
//  5. End notes the stream and its mark on each buffer. Such a note is a use.
//
// The uses tell an upload or an exchange what to wait for, and tell a pool when a freed block is idle. Apart from steps 2 and 3,
// work on two streams is ordered only by [Stream.Follow] and [Stream.Await].
//
// The stream of a capture records its work instead of running it. Its [Graph] keeps the buffers held, and takes steps 2, 3 and 5
// at each launch.
//
// cudaenv gives these types public names, and would expose any exported field, so they have none. Any goroutine may call anything.
package order
