// Package raw shows memory as another type, without copying it. The elements of every slice here must hold no pointers.
package raw

import "unsafe"

// Pointer turns the address of memory outside the Go heap into a pointer.
func Pointer(addr uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&addr)) }

// At returns count values at an address that the host can reach, outside the Go heap.
func At[T any](addr uintptr, count int64) []T { return unsafe.Slice((*T)(Pointer(addr)), count) }

// Bytes returns the memory of a slice.
func Bytes[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), uintptr(len(values))*unsafe.Sizeof(*new(T)))
}

// Values undoes Bytes, and never returns nil. The memory must be aligned for T.
func Values[T any](memory []byte) []T {
	if len(memory) == 0 {
		return []T{}
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), uintptr(len(memory))/unsafe.Sizeof(*new(T)))
}
