package clique

import (
	"reflect"

	"github.com/taenv/taenv/internal/comm/kind"
)

// Element is any type that a clique can reduce. Complex numbers take only Sum and Average.
type Element interface {
	~int8 | ~uint8 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64 | Float16 | BFloat16 | ~complex64 | ~complex128
}

// Float16 holds the bits of CUDA's __half, which is IEEE 754's binary16. cudaenv.View shows a buffer of any other 16-bit
// type as these.
type Float16 uint16

// BFloat16 holds the bits of CUDA's __nv_bfloat16, which are the upper half of a float32's.
type BFloat16 uint16

// Reduction is a way of combining the elements of all members.
type Reduction int

// The reductions. Average is the sum divided by the number of members, which for integers drops the remainder.
const (
	Sum     = Reduction(kind.Sum)
	Product = Reduction(kind.Product)
	Min     = Reduction(kind.Min)
	Max     = Reduction(kind.Max)
	Average = Reduction(kind.Average)
)

func elementOf[T Element]() kind.Element {
	switch any((*T)(nil)).(type) {
	case *Float16:
		return kind.Float16
	case *BFloat16:
		return kind.BFloat16
	}
	return kind.Element(reflect.TypeFor[T]().Kind())
}
