package stage

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/device/backend"
	"github.com/taenv/taenv/internal/device/order"
	"github.com/taenv/taenv/internal/testing/devices"
)

var ctx = context.Background()

func TestEverySizeAtTheEdgeOfAPlanMakesARoundTrip(t *testing.T) {
	d := devices.Open(t, true, nil)
	random := make([]byte, largeTransfer+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	for i, size := range []int{0, 1, uncachedUpload, smallestChunk, smallestChunk + 1, 2 * smallestChunk, 4*smallestChunk + 1, largeTransfer + 1} {
		b, data, back := devices.Bytes(t, d, backend.DeviceOnly, size), random[len(random)-size:], make([]byte, size)
		require.NoError(t, errors.Join(Upload(ctx, b, data, size), Download(ctx, b, back, size), b.Free()))
		require.True(t, bytes.Equal(data, back), "size %d, of %d bytes", i, size)
	}
	assert.Zero(t, d.Pool(backend.Pinned).Stats().InUse, "every chunk has gone back")
}

func TestPlansBoundThePinnedMemory(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(64))
	for size := int64(1); size < 1<<40; size = 3*size/2 + 1 {
		stagers, chunk := (&transfer{up: true}).plan(size)
		require.Positive(t, stagers*chunk, size)
		require.LessOrEqual(t, stagers*chunk, min(size, maxStagers*largestChunk), size)
	}
}

func TestNoChunkIsQueuedBehindWorkThatOutlastsTheContext(t *testing.T) {
	d := devices.Open(t, false, nil)
	for _, busy := range []*order.Stream{d.ComputeStreams()[0], d.H2D()} {
		b := devices.Bytes(t, d, backend.DeviceOnly, 1)
		devices.Contents(b)[0] = 1
		release := devices.Stall(t, busy, b)
		require.ErrorIs(t, Upload(devices.Briefly(t), b, []byte{2}, 1), context.DeadlineExceeded)
		release()
		back := []byte{0}
		require.NoError(t, errors.Join(d.H2D().WaitMark(ctx, d.H2D().Mark()), Download(ctx, b, back, 1)))
		assert.Equal(t, []byte{1}, back)
	}
}

func TestUnequalLengthsNameEachSide(t *testing.T) {
	b := devices.Bytes(t, devices.Open(t, false, nil), backend.Pinned, 3)
	assert.ErrorContains(t, Upload(ctx, b, make([]byte, 2), 2), "the destination has 3 elements and the source 2")
	assert.ErrorContains(t, Download(ctx, b, make([]byte, 2), 2), "the destination has 2 elements and the source 3")
}
