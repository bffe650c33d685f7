// Package exchange moves device buffers between ranks, with an MPI that need know nothing of GPUs.
//
// [Run] checks and holds all the buffers of a call (exchange.go). What a rank sends to itself is copied (local.go). Every other
// transfer is a short conversation on the communicator's private channel, whose messages package ranks matches:
//
//  1. Once the work on its buffer has finished, the sender makes an offer. That gives the length and, for memory that can
//     be shared, where it lies. A short buffer that is not expected to go by IPC travels in the offer itself.
//  2. Once the work on its own buffer has finished, the receiver takes the offer and alone chooses the way, so the two
//     cannot disagree. It copies from the offer, or straight from the sender's memory, or asks for chunks.
//  3. Chunks pass through pinned memory on both sides, several at a time, so that the copies overlap.
//  4. The receiver's last answer gives the outcome and the way.
//
// A side that fails says so in place of its next message, and both return an error. Only the receiver ever writes to its
// buffer, and MPI touches nothing but pinned chunks.
//
// All the transfers of a call advance on the caller's goroutine, which waits for MPI and for the streams at once (remote.go).
package exchange
