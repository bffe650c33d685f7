package comm

import (
	"reflect"

	"github.com/taenv/taenv/internal/device/order"
)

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

func (k Kind) hasPeer() bool { return k == Reduce || k == Broadcast || k == Send || k == Receive }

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

// Step is an operation on two buffers, which may be one.
type Step struct {
	Kind      Kind
	Dst, Src  *order.Buffer
	Element   Element // only where Kind reduces, as is the next
	Reduction Reduction
	Peer      int // or the root. In an Op it is a device of the job, and in a Plan that device's place among the members.
}

// Op is an operation as the program has described it. It is one step, or an all-to-all.
type Op struct {
	step  Step
	parts *parts
}

// NewOp returns the operation of one step.
func NewOp(step Step) Op { return Op{step: step} }
