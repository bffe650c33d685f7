package nccl

import (
	"context"
	"errors"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/comm"
	"github.com/taenv/taenv/internal/comm/kind"
	"github.com/taenv/taenv/internal/device/backend"
	"github.com/taenv/taenv/internal/device/order"
	"github.com/taenv/taenv/internal/native/dl"
	library "github.com/taenv/taenv/internal/native/nccl"
	"github.com/taenv/taenv/internal/testing/devices"
	"github.com/taenv/taenv/internal/testing/fakegpu"
	"github.com/taenv/taenv/internal/testing/fakenccl"
)

func TestStepsAreCountedAsNCCLCountsThem(t *testing.T) {
	buffer := func(length int, elementSize int64) *order.Buffer {
		return new(new(order.Device).Foreign(backend.DeviceOnly, 0x100, length, elementSize))
	}
	whole, part := buffer(6, 16), buffer(2, 16)
	assert.Equal(t, library.Op{Kind: kind.AllGather, Dst: 0x100, Src: 0x100, Count: 32, Element: kind.Element(reflect.Uint8)},
		translate(&comm.Step{Kind: kind.AllGather, Dst: whole, Src: part}))
	assert.Equal(t, library.Op{Kind: kind.ReduceScatter, Dst: 0x100, Src: 0x100, Count: 2, Element: kind.Element(reflect.Complex128), Reduction: kind.Average},
		translate(&comm.Step{Kind: kind.ReduceScatter, Dst: part, Src: whole, Element: kind.Element(reflect.Complex128), Reduction: kind.Average}))
	assert.Equal(t, library.Op{Kind: kind.Reduce, Dst: 0x100, Src: 0x100, Count: 3, Element: kind.BFloat16, Reduction: kind.Min, Peer: 2},
		translate(&comm.Step{Kind: kind.Reduce, Dst: buffer(3, 2), Src: buffer(3, 2), Element: kind.BFloat16, Reduction: kind.Min, Peer: 2}))
}

// alone returns a working clique of one member, and a function that closes it.
func alone(t *testing.T, d *order.Device) (_ *Clique, closeIt func() error) {
	if !fakegpu.Real() {
		_, err := dl.Open("the fake NCCL", dl.Local, filepath.Join(fakenccl.Dir(t), "libnccl.so.2"))
		require.NoError(t, err)
		t.Setenv("TMPDIR", t.TempDir())
	}
	closing := make(chan struct{})
	c := New(Config{Name: "4", Members: []int{4}, Local: map[int]*order.Device{4: d}, Timeout: time.Minute, Closing: closing})
	require.NoError(t, c.Create(t.Context(), func(context.Context) (library.ID, error) { return library.NewID() }))
	return c, func() error {
		close(closing)
		return Close([]*Clique{c}, time.Minute)
	}
}

func TestAnAbortEndsTheCliqueAndItsGraphs(t *testing.T) {
	d := devices.Open(t, true, nil)
	c, closeIt := alone(t, d)
	s, dst, src := d.ComputeStreams()[0], devices.Bytes(t, d, backend.Pinned, 2), devices.Bytes(t, d, backend.Pinned, 2)
	gather := []comm.Op{comm.NewOp(comm.Step{Kind: kind.AllGather, Dst: dst, Src: src})}
	g, err := d.Capture(func(s *order.Stream) error { return c.Queue(t.Context(), s, gather) })
	require.NoError(t, err)
	copy(devices.Contents(src), "ab")
	require.NoError(t, errors.Join(g.Launch(s), c.Wait(t.Context(), s)))
	assert.Equal(t, "ab", string(devices.Contents(dst)))

	c.Abort()
	assert.EqualError(t, c.Queue(t.Context(), s, gather), "clique {4}: queue: aborted")
	assert.Zero(t, c.Handle(d))
	assert.NoError(t, closeIt(), "the program knows of the failure")
	assert.ErrorIs(t, g.Launch(s), ErrAborted)
	assert.NoError(t, s.Failure(), "no work was unfinished")
}

func TestACliqueThatGetsNoIDFailsForEveryCaller(t *testing.T) {
	c, refused := New(Config{Name: "0-1", Members: []int{0, 1}, Timeout: time.Millisecond}), make(chan error)
	go func() { refused <- c.WaitUntilCreated(t.Context()) }()
	err := c.Create(t.Context(), func(ctx context.Context) (library.ID, error) {
		<-ctx.Done()
		return library.ID{}, context.Cause(ctx)
	})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "clique {0-1}: create: the members did not meet within 1ms")
	assert.Equal(t, err, <-refused)
	assert.False(t, c.Alive())
	assert.NoError(t, Close([]*Clique{c}, time.Minute))
}
