// Package kind names the kinds of operation, of reduction and of element. It imports nothing of taenv's, so that a library's own
// package can translate these names.
package kind

import "reflect"

// Kind names an operation. Package clique explains each.
type Kind uint8

// The kinds of operation.
const (
	AllReduce Kind = iota
	Reduce
	ReduceScatter
	Broadcast
	AllGather
	Send
	Receive
)

// Reduces reports whether the operation combines elements.
func (k Kind) Reduces() bool { return k == AllReduce || k == Reduce || k == ReduceScatter }

// HasPeer reports whether the operation names a member, as its root or its other end.
func (k Kind) HasPeer() bool { return k == Reduce || k == Broadcast || k == Send || k == Receive }

// Reduction is a way of combining the elements of all members.
type Reduction int

// The reductions.
const (
	Sum Reduction = iota
	Product
	Min
	Max
	Average
)

// Element is the type of the elements that are reduced: the reflect.Kind of a number, or one of two that Go lacks.
type Element reflect.Kind

// The elements that are no reflect.Kind.
const (
	Float16 = Element(reflect.UnsafePointer) + 1 + iota
	BFloat16
)

// IsComplex reports whether each element is two numbers.
func (e Element) IsComplex() bool {
	return e == Element(reflect.Complex64) || e == Element(reflect.Complex128)
}
