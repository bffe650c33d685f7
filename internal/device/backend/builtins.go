package backend

import (
	"bytes"
	"cmp"
	_ "embed" // for the kernels
	"encoding/binary"
	"errors"

	"github.com/taenv/taenv/internal/native/cuda"
)

//go:generate go run ../../native/nvrtc/ptxgen builtins.cu

// BuiltinSource is the CUDA C of the kernels that fill and copy. The fake driver compiles it for the CPU.
//
//go:embed builtins.cu
var BuiltinSource string

//go:embed builtins.ptx
var builtinPTX []byte

// The kernels are compiled for compute capability 5.3, so every GPU of this major version or later takes them.
const oldestForBuiltins = 6

// builtins are loaded with the context, because loading a module later could wait for running kernels.
type builtins struct {
	module     cuda.Module
	fill, copy cuda.Function
}

// loadBuiltins returns nil where the driver cannot compile PTX, as in a container that lacks its compiler. The driver's own
// fills and copies then give the same results.
func loadBuiltins(ctx *cuda.Context) (_ *builtins, err error) {
	var b builtins
	if b.module, err = ctx.LoadModule(builtinPTX); cuda.CannotCompile(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if b.fill, err = b.module.Function("taenv_fill"); err == nil {
		b.copy, err = b.module.Function("taenv_copy")
	}
	if err != nil {
		return nil, cmp.Or(err, b.close())
	}
	return &b, nil
}

func (b *builtins) close() error {
	if b == nil {
		return nil
	}
	return b.module.Close()
}

// launch runs a built-in kernel over count pieces. Each of its parameters has 8 bytes.
func (w *cudaWork) launch(kernel *cuda.Function, count int64, args ...uint64) error {
	const threads, mostBlocks = 256, 8192
	shape := cuda.Shape{uint32(min((count-1)/threads+1, mostBlocks)), 1, 1, threads, 1, 1, 0}
	return kernel.Launch(w.Handle(), &shape, args, []uint32{0, 1, 2, 3, 4, 5, 6}[:len(args)], false)
}

func (w *cudaWork) Fill(p Pattern) (err error) {
	value := p.Value[:p.Width]
	repeats := func(n int64) bool {
		return p.Pitch == p.Width && n <= p.Width && bytes.Equal(value[n:], value[:p.Width-n])
	}
	switch {
	case repeats(1):
		return w.SetBytes(p.Addr, value[0], p.Count*p.Width)
	case repeats(4):
		return w.SetWords(p.Addr, binary.NativeEndian.Uint32(value), p.Count*p.Width/4)
	case w.device.builtins != nil:
		return w.launch(&w.device.builtins.fill, p.Count, uint64(p.Addr), uint64(p.Pitch), uint64(p.Count), uint64(p.Width),
			binary.NativeEndian.Uint64(p.Value[:8]), binary.NativeEndian.Uint64(p.Value[8:]))
	}
	for i := 0; err == nil && i < len(value); i++ {
		err = w.SetSpacedBytes(p.Addr+uintptr(i), value[i], p.Pitch, p.Count)
	}
	return err
}

// Copy avoids the driver's copy where that would not do. Within the host it waits for the stream, unless it is being
// recorded. Within a device it may refuse pitches that it did not choose itself. Between devices it cannot use
// mapped pages that the queue's device does not reach.
func (w *cudaWork) Copy(r Rows, route Route) error {
	switch hasKernels := w.device.builtins != nil; {
	case hasKernels && (route == WithinHost || route == WithinDevice && r.Count > 1):
		return w.copyByKernel(r)
	case route == WithinHost && !w.recording:
		return w.CopyRowsOnHost(cuda.Rows(r))
	case route == BetweenDevices && w.device.mapped:
		return w.copyMappedPages(r)
	}
	return w.CopyRows(cuda.Rows(r))
}

func (w *cudaWork) copyMappedPages(r Rows) error {
	switch to, from := w.device.ownerOf(r.To), w.device.ownerOf(r.From); {
	case w.device.Reaches(to) && w.device.Reaches(from):
		return w.CopyRows(cuda.Rows(r))
	case w.recording:
		return errors.New("a graph cannot record a copy between the expandable pools of GPUs that are no peers; copy through a pinned buffer")
	default:
		return w.CopyRowsBetween(cuda.Rows(r), to, from)
	}
}

func (w *cudaWork) copyByKernel(r Rows) error {
	width := WidestPiece(int64(r.To|r.From) | r.ToPitch | r.FromPitch | r.Width)
	count := r.Width / width * r.Count
	return w.launch(&w.device.builtins.copy, count, uint64(r.To), uint64(r.ToPitch), uint64(count), uint64(width),
		uint64(r.From), uint64(r.FromPitch), uint64(r.Width/width))
}

// WidestPiece returns the largest power of two that divides n, up to the 16 bytes that a GPU can store at once.
func WidestPiece(n int64) int64 { return (n | 16) & -(n | 16) }
