package nccl

// #include "shim.h"
import "C"
import (
	"reflect"

	"github.com/taenv/taenv/internal/comm/kind"
)

// NCCL's names for those of package kind. It sees a complex number as two real ones.
var (
	kinds = [...]uint32{
		kind.AllReduce: C.TA_ALL_REDUCE, kind.Reduce: C.TA_REDUCE, kind.ReduceScatter: C.TA_REDUCE_SCATTER,
		kind.Broadcast: C.TA_BROADCAST, kind.AllGather: C.TA_ALL_GATHER, kind.Send: C.TA_SEND, kind.Receive: C.TA_RECEIVE,
	}
	reductions = [...]C.ncclRedOp_t{kind.Sum: C.ncclSum, kind.Product: C.ncclProd, kind.Min: C.ncclMin, kind.Max: C.ncclMax, kind.Average: C.ncclAvg}
	numbers    = [...]C.ncclDataType_t{
		reflect.Int8: C.ncclInt8, reflect.Int32: C.ncclInt32, reflect.Int64: C.ncclInt64,
		reflect.Uint8: C.ncclUint8, reflect.Uint32: C.ncclUint32, reflect.Uint64: C.ncclUint64,
		kind.Float16: C.ncclFloat16, kind.BFloat16: C.ncclBfloat16, reflect.Float32: C.ncclFloat32, reflect.Float64: C.ncclFloat64,
		reflect.Complex64: C.ncclFloat32, reflect.Complex128: C.ncclFloat64,
	}
)

// Op is one operation. Count is the elements of the shorter of its two buffers.
type Op struct {
	Kind      kind.Kind
	Src, Dst  uintptr
	Count     int64
	Element   kind.Element
	Reduction kind.Reduction
	Peer      int // or the root
}

// Group is operations that proceed together. The zero Group is empty.
type Group struct{ ops []C.struct_ta_nccl_op }

// Reset empties the group, and keeps its memory.
func (g *Group) Reset() { g.ops = g.ops[:0] }

// Empty reports whether the group has nothing to do.
func (g *Group) Empty() bool { return len(g.ops) == 0 }

// Add adds an operation, unless it has no elements.
func (g *Group) Add(op Op) {
	if op.Element.IsComplex() {
		op.Count *= 2
	}
	if op.Count > 0 {
		g.ops = append(g.ops, C.struct_ta_nccl_op{
			kind: kinds[op.Kind], src: C.uintptr_t(op.Src), dst: C.uintptr_t(op.Dst), count: C.size_t(op.Count),
			datatype: numbers[op.Element], reduction: reductions[op.Reduction], peer: C.int(op.Peer),
		})
	}
}
