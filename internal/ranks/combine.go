package ranks

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/taenv/taenv/internal/native/mpi"
	"github.com/taenv/taenv/internal/raw"
)

func checkReduction(op mpi.Reduction, e *Element) error {
	switch {
	case op < 0 || op > mpi.BitwiseXor:
		return fmt.Errorf("reduction %d is none of this package's, such as Sum, Min and Max", op)
	case (op == mpi.Min || op == mpi.Max) && e.datatype >= reflect.Complex64:
		return errors.New("complex numbers have no Min or Max")
	case op >= mpi.LogicalAnd && e.datatype >= reflect.Float32:
		return fmt.Errorf("%s needs integers, not %v", op.Name(), e.goType)
	}
	return nil
}

// combiner reduces src into dst.
type combiner func(op mpi.Reduction, dst, src []byte)

// combiners holds one for each datatype. They reduce the data that travels with a round, and MPI reduces the rest.
var combiners = [...]combiner{
	reflect.Int8: combineIntegers[int8], reflect.Int16: combineIntegers[int16], reflect.Int32: combineIntegers[int32], reflect.Int64: combineIntegers[int64],
	reflect.Uint8: combineIntegers[uint8], reflect.Uint16: combineIntegers[uint16], reflect.Uint32: combineIntegers[uint32], reflect.Uint64: combineIntegers[uint64],
	reflect.Float32: combineReals[float32], reflect.Float64: combineReals[float64],
	reflect.Complex64: combineNumbers[complex64], reflect.Complex128: combineNumbers[complex128],
}

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

func combineNumbers[T integer | float32 | float64 | complex64 | complex128](op mpi.Reduction, dst, src []byte) {
	a := raw.Values[T](dst)
	b := raw.Values[T](src)[:len(a)]
	if op == mpi.Sum {
		for i := range a {
			a[i] += b[i]
		}
		return
	}
	for i := range a {
		a[i] *= b[i]
	}
}

func combineReals[T integer | float32 | float64](op mpi.Reduction, dst, src []byte) {
	if op != mpi.Min && op != mpi.Max {
		combineNumbers[T](op, dst, src)
		return
	}
	a := raw.Values[T](dst)
	for i, b := range raw.Values[T](src)[:len(a)] {
		if op == mpi.Min {
			a[i] = min(a[i], b)
		} else {
			a[i] = max(a[i], b)
		}
	}
}

func combineIntegers[T integer](op mpi.Reduction, dst, src []byte) {
	if op < mpi.LogicalAnd {
		combineReals[T](op, dst, src)
		return
	}
	a := raw.Values[T](dst)
	for i, b := range raw.Values[T](src)[:len(a)] {
		if op < mpi.BitwiseAnd {
			a[i], b = truth(a[i]), truth(b)
		}
		switch op {
		case mpi.LogicalAnd, mpi.BitwiseAnd:
			a[i] &= b
		case mpi.LogicalOr, mpi.BitwiseOr:
			a[i] |= b
		default:
			a[i] ^= b
		}
	}
}

func truth[T integer](x T) T {
	if x != 0 {
		return 1
	}
	return 0
}
