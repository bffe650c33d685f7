package clique_test

import (
	"math"
	"slices"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/cudaenv/clique"
)

// reductions needs a clique of three.
func reductions(r *rank, c *clique.Clique) {
	reduce[int8](r, c, -1)
	reduce[uint8](r, c, 200)
	reduce[int32](r, c, -1<<20)
	reduce[uint32](r, c, 1<<31)
	reduce[int64](r, c, -1<<40)
	reduce[uint64](r, c, 1<<63)
	reduce[float32](r, c, -0.5)
	reduce[float64](r, c, -0.25)

	// The members have 6, -3 and 12, whose sum is 15, product -216 and average 5.
	all := []clique.Reduction{clique.Sum, clique.Product, clique.Min, clique.Max, clique.Average}
	r.Equal([]int32{15, -216, -3, 12, 5}, reduced(r, c, []int32{6, -3, 12}, all...))
	r.Equal([]int32{2}, reduced(r, c, []int32{1, 3, 4}, clique.Average))
	r.InDelta(5, reduced(r, c, []float64{6, -3, 12}, clique.Average)[0], 1e-14)
	half := reduced(r, c, []clique.Float16{0x4600, 0xC200, 0x4A00}, all...)
	r.Equal([]clique.Float16{0x4B80, 0xDAC0, 0xC200, 0x4A00}, half[:4])
	r.InDelta(0x4500, int(half[4]), 2) // NCCL multiplies by a third, which is not exact
	upper := func(x float32) clique.BFloat16 { return clique.BFloat16(math.Float32bits(x) >> 16) }
	brain := reduced(r, c, []clique.BFloat16{upper(6), upper(-3), upper(12)}, all...)
	r.Equal([]clique.BFloat16{upper(15), upper(-216), upper(-3), upper(12)}, brain[:4])
	r.InDelta(int(upper(5)), int(brain[4]), 2)
	r.Equal([]complex64{15 + 6i}, reduced(r, c, []complex64{6 + 1i, -3 + 2i, 12 + 3i}, clique.Sum))
	mean := reduced(r, c, []complex128{6 + 1i, -3 + 2i, 12 + 3i}, clique.Average)[0]
	r.InDeltaSlice([]float64{5, 2}, []float64{real(mean), imag(mean)}, 1e-14)

	scale := complex(float64(r.me+1), 0)
	src, dst := put(r, scale, scale*1i, scale*2, scale*2i, scale*3, scale*3i), put(r, make([]complex128, 6)...)
	sums := []complex128{6, 6i, 12, 12i, 18, 18i}
	r.do(c, clique.Reduce(dst, src, clique.Sum, 1))
	r.Equal(map[bool][]complex128{true: sums, false: make([]complex128, 6)}[r.me == 1], get(r, dst))
	onlyRoot := map[int]*cudaenv.Buffer[complex128]{2: dst}[r.me]
	r.do(c, clique.Reduce(onlyRoot, src, clique.Sum, 2))
	if r.me == 2 {
		r.Equal(sums, get(r, dst))
	}
	for _, part := range []*cudaenv.Buffer[complex128]{dst.Slice(0, 2), src.Slice(2*r.me, 2*r.me+2)} {
		r.do(c, clique.ReduceScatter(part, src, clique.Sum))
		r.Equal(sums[2*r.me:2*r.me+2], get(r, part))
	}
}

// reduced returns the result of each reduction over the members' values.
func reduced[T clique.Element](r *rank, c *clique.Clique, values []T, hows ...clique.Reduction) []T {
	src, dst := put(r, values[r.me]), put(r, make([]T, len(hows))...)
	var ops []clique.Op
	for i, how := range hows {
		ops = append(ops, clique.AllReduce(dst.Slice(i, i+1), src, how))
	}
	r.do(c, ops...)
	return get(r, dst)
}

// reduce needs an odd value that the type of the other sign would order differently.
func reduce[T int8 | uint8 | int32 | uint32 | int64 | uint64 | float32 | float64](r *rank, c *clique.Clique, odd T) {
	values := []T{2, odd, 3}
	r.Equal([]T{5 + odd, 6 * odd, slices.Min(values), slices.Max(values)}, reduced(r, c, values, clique.Sum, clique.Product, clique.Min, clique.Max))
}

// allToAll has member i send (2i + j) mod 4 elements to member j, so that some parts are empty.
func allToAll(r *rank, c *clique.Clique) {
	part := func(from, to int) []int16 { return slices.Repeat([]int16{int16(10*from + to)}, (2*from+to)%4) }
	out, in := put(r, make([]int16, 9)...), put(r, make([]int16, 9)...)
	var src, dst []*cudaenv.Buffer[int16]
	var sent, want []int16
	for peer := range 3 {
		src = append(src, out.Slice(len(sent), len(sent)+len(part(r.me, peer))))
		dst = append(dst, in.Slice(len(want), len(want)+len(part(peer, r.me))))
		sent, want = append(sent, part(r.me, peer)...), append(want, part(peer, r.me)...)
	}
	r.NoError(out.Slice(0, len(sent)).Upload(r.ctx, sent))
	r.do(c, clique.AllToAll(dst, src))
	r.Equal(append(want, make([]int16, 9-len(want))...), get(r, in))
}
