package nccl

import (
	"reflect"

	"github.com/taenv/taenv/internal/comm"
	library "github.com/taenv/taenv/internal/native/nccl"
)

// NCCL's names for those of package comm. It sees a complex number as two real ones.
var (
	kinds = [...]library.Kind{
		comm.AllReduce: library.AllReduce, comm.Reduce: library.Reduce, comm.ReduceScatter: library.ReduceScatter,
		comm.Broadcast: library.Broadcast, comm.AllGather: library.AllGather, comm.Send: library.Send, comm.Receive: library.Receive,
	}
	reductions = [...]library.Reduction{
		comm.Sum: library.Sum, comm.Product: library.Product, comm.Min: library.Min, comm.Max: library.Max, comm.Average: library.Average,
	}
	numbers = [...]library.Type{
		reflect.Int8: library.Int8, reflect.Int32: library.Int32, reflect.Int64: library.Int64,
		reflect.Uint8: library.Uint8, reflect.Uint32: library.Uint32, reflect.Uint64: library.Uint64,
		comm.Float16: library.Float16, comm.BFloat16: library.BFloat16, reflect.Float32: library.Float32, reflect.Float64: library.Float64,
		reflect.Complex64: library.Float32, reflect.Complex128: library.Float64,
	}
)

// translate returns a step as NCCL takes it. What is only moved goes as bytes.
func translate(s *comm.Step) library.Op {
	op := library.Op{Kind: kinds[s.Kind], Dst: s.Dst.Addr(), Src: s.Src.Addr(), Peer: s.Peer, Count: uintptr(s.Src.Size()), Type: library.Uint8}
	if s.Kind.Reduces() {
		op.Count, op.Type, op.Reduction = uintptr(s.Dst.Len()), numbers[s.Element], reductions[s.Reduction]
		if s.Element.IsComplex() {
			op.Count *= 2
		}
	}
	return op
}
