package cudaenv_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/internal/testing/fakegpu"
)

func capture(t testing.TB, d *cudaenv.Device, record func(*cudaenv.Stream) error) *cudaenv.Graph {
	t.Helper()
	g, err := d.Capture(record)
	require.NoError(t, err)
	return g
}

func TestAGraphRunsNothingUntilItIsLaunched(t *testing.T) {
	d := open(t, cudaenv.Config{}).Device()
	x, add := buffer[uint32](t, d.DevicePool(), 4), kernel(d, "add")
	require.NoError(t, x.Fill(d.Stream(0), 1))
	g := capture(t, d, func(s *cudaenv.Stream) error {
		return errors.Join(s.Launch(add, single, x, int64(4), uint32(10)), s.Launch(add, single, x.Slice(2, 4), int64(2), uint32(100)))
	})
	assert.Equal(t, []uint32{1, 1, 1, 1}, contents(t, x))
	for range 3 {
		require.NoError(t, g.Launch(d.Stream(1)))
	}
	require.NoError(t, g.Close())
	assert.Equal(t, []uint32{31, 31, 331, 331}, contents(t, x), "Download waits for launches, which outlive Close")
	assert.ErrorIs(t, g.Launch(d.Stream(1)), cudaenv.ErrClosed)
	assert.ErrorIs(t, g.Close(), cudaenv.ErrClosed)
}

func TestCopiesAndFillsReplay(t *testing.T) {
	onBothBackends(t, func(t *testing.T, d *cudaenv.Device) {
		for _, pool := range pools(d) {
			in, x, out := buffer[float64](t, d.PinnedPool(), 2), buffer[float64](t, pool, 4), buffer[float64](t, d.PinnedPool(), 4)
			g := capture(t, d, func(s *cudaenv.Stream) error {
				return errors.Join(x.Fill(s, 0.1), x.CopyRowsFrom(s, in, cudaenv.Rows{Count: 2, Length: 1, DstStride: 3}), out.CopyFrom(s, x))
			})
			for _, value := range []float64{1, 2} {
				require.NoError(t, errors.Join(in.Upload(ctx, []float64{value, -value}), g.Launch(d.Stream(0))))
				assert.Equal(t, []float64{value, 0.1, 0.1, -value}, contents(t, out))
			}
		}
	})
}

func TestAGraphKeepsItsBuffersAlive(t *testing.T) {
	onBothBackends(t, func(t *testing.T, d *cudaenv.Device) {
		pool, out := d.DevicePool(), buffer[int32](t, d.PinnedPool(), 64)
		g := capture(t, d, func(s *cudaenv.Stream) error {
			scratch := must(cudaenv.MakeOn[int32](ctx, pool, s, 64))
			return errors.Join(scratch.Fill(s, 5), out.CopyFrom(s, scratch.Slice(0, 64)), scratch.Free())
		})
		other := buffer[int32](t, pool, 64)
		require.NoError(t, errors.Join(other.Upload(ctx, make([]int32, 64)), g.Launch(d.Stream(0))))
		assert.Equal(t, int32(5), contents(t, out)[63])
		assert.Zero(t, contents(t, other)[63])
		require.NoError(t, errors.Join(other.Free(), g.Close()))
		assert.Zero(t, pool.Stats().InUse)
	})
}

func TestAClosedGraphsBufferIsNotReusedUnderItsLaunch(t *testing.T) {
	d := open(t, cudaenv.Config{}).Device()
	x := buffer[byte](t, d.DevicePool(), 4096)
	g := capture(t, d, func(s *cudaenv.Stream) error { return x.Fill(s, 1) })
	hold(t, d.Stream(0))
	require.NoError(t, errors.Join(x.Free(), g.Launch(d.Stream(0)), g.Close()))
	assert.NotEqual(t, x.Addr(), buffer[byte](t, d.DevicePool(), 4096).Addr())
}

func TestALaunchWaitsForTheBuffersPreviousOwner(t *testing.T) {
	d := open(t, cudaenv.Config{}).Device()
	a, b, old := d.Stream(0), d.Stream(1), buffer[byte](t, d.DevicePool(), 1<<20)
	release := hold(t, a)
	require.NoError(t, errors.Join(old.Fill(a, 1), old.Free()))
	x := must(cudaenv.MakeOn[byte](ctx, d.DevicePool(), a, 1<<20))
	require.NoError(t, capture(t, d, func(s *cudaenv.Stream) error { return x.Fill(s, 2) }).Launch(b))
	assert.ErrorIs(t, b.Wait(briefly(t)), context.DeadlineExceeded)
	release()
	assert.Equal(t, byte(2), contents(t, x)[0])
	require.NoError(t, x.Free()) // the environment's Close closes the graph, and then finds no leak
}

func TestWhatCannotBeRecordedIsRefusedAndHarmsNothing(t *testing.T) {
	onBothBackends(t, func(t *testing.T, d *cudaenv.Device) {
		x, running := buffer[int32](t, d.UnifiedPool(), 1), d.Stream(0)
		nothing := func(*cudaenv.Stream) error { return nil }
		event, empty := must(running.Record()), capture(t, d, nothing)
		var private *cudaenv.Stream
		g := capture(t, d, func(s *cudaenv.Stream) error {
			private = s
			for name, err := range map[string]error{
				"Wait": s.Wait(ctx), "WaitMark": s.WaitMark(ctx, s.Mark()), "FinishWith": cudaenv.FinishWith(ctx, s),
				"Record": errOf(s.Record()), "Await": s.Await(event), "Follow": s.Follow(running), "being followed": running.Follow(s),
				"AfterFunc": s.AfterFunc(func(error) {}), "Prefetch": x.Prefetch(s), "a graph": empty.Launch(s),
				"Upload": x.Upload(ctx, []int32{1}), "Download": x.Download(ctx, []int32{1}), "Capture": errOf(d.Capture(nothing)),
			} {
				assert.ErrorContains(t, err, "a graph cannot record this call", name)
			}
			assert.False(t, s.Reached(s.Mark()))
			return x.Fill(s, 7)
		})
		assert.ErrorContains(t, x.Fill(private, 8), "only until its function returns")
		require.NoError(t, errors.Join(empty.Launch(running), g.Launch(running)))
		assert.Equal(t, []int32{7}, contents(t, x))
	})
}

func TestAFailedCaptureKeepsNothing(t *testing.T) {
	onBothBackends(t, func(t *testing.T, d *cudaenv.Device) {
		x, failure := buffer[int32](t, d.DevicePool(), 1), errors.New("no mesh")
		assert.ErrorIs(t, errOf(d.Capture(func(s *cudaenv.Stream) error { return errors.Join(x.Fill(s, 1), failure) })), failure)
		assert.PanicsWithValue(t, "bug", func() {
			_, _ = d.Capture(func(s *cudaenv.Stream) error {
				check(x.Fill(s, 1))
				panic("bug")
			})
		})
		assert.ErrorContains(t, errOf(d.Capture(nil)), "function is nil")
		require.NoError(t, errors.Join(x.Upload(ctx, []int32{2}), x.Free()))
		assert.Zero(t, d.DevicePool().Stats().InUse)
		assert.ErrorContains(t, new(cudaenv.Graph).Launch(d.Stream(0)), "no graph")
		if !fakegpu.Real() {
			assert.Zero(t, fakegpu.Count("graphs"))
		}
	})
}

func TestOtherGoroutinesUseTheDeviceDuringACapture(t *testing.T) {
	d := open(t, cudaenv.Config{}).Device()
	x := buffer[uint32](t, d.DevicePool(), 1)
	g := capture(t, d, func(s *cudaenv.Stream) error {
		check(x.Fill(s, 1))
		var others sync.WaitGroup
		others.Go(func() {
			assert.NoError(t, roundTrip(must(cudaenv.Instance()))) // which makes every pool grow
			for _, pool := range pools(d) {
				assert.NoError(t, errOf(pool.Trim()))
			}
			assert.NoError(t, errors.Join(d.Stream(0).Launch(kernel(d, "empty"), single), d.Stream(0).Wait(ctx)))
		})
		others.Go(func() { assert.NoError(t, errOf(d.Capture(func(s *cudaenv.Stream) error { return x.Fill(s, 9) }))) })
		others.Wait()
		return s.Launch(kernel(d, "add"), single, x, int64(1), uint32(2))
	})
	require.NoError(t, g.Launch(d.Stream(0)))
	assert.Equal(t, []uint32{3}, contents(t, x))
}

func TestClosingAGraphWhileOthersLaunchIt(t *testing.T) {
	onBothBackends(t, func(t *testing.T, d *cudaenv.Device) {
		for range 50 {
			x := must(cudaenv.Make[uint32](d.DevicePool(), 64))
			g := capture(t, d, func(s *cudaenv.Stream) error { return errors.Join(x.Fill(s, 1), x.Free()) })
			var launchers sync.WaitGroup
			for range 3 {
				launchers.Go(func() {
					if err := g.Launch(d.Stream(0)); err != nil {
						assert.ErrorIs(t, err, cudaenv.ErrClosed)
					}
				})
			}
			require.NoError(t, g.Close())
			launchers.Wait()
			require.Zero(t, d.DevicePool().Stats().InUse)
		}
	})
}

func TestAGraphRunsOnlyOnItsOwnDevice(t *testing.T) {
	fakegpu.NeedFake(t)
	devices := open(t, cudaenv.Config{GPUsPerRank: 2}).Devices()
	x := must(cudaenv.Make[int32](devices[1].UnifiedPool(), 1))
	g := capture(t, devices[0], func(s *cudaenv.Stream) error { return errors.Join(x.Fill(s, 1), x.Free()) })
	assert.ErrorContains(t, g.Launch(devices[1].Stream(0)), "recorded on device 0 and the stream is of device 1")
}

func TestAGraphRunsAsAWholeAmongOtherGoroutinesWork(t *testing.T) {
	onBothBackends(t, func(t *testing.T, d *cudaenv.Device) {
		const copies = 200
		scratch := buffer[int32](t, d.DevicePool(), 1)
		var launchers sync.WaitGroup
		for value := range int32(2) {
			out := buffer[int32](t, d.DevicePool(), copies)
			g := capture(t, d, func(s *cudaenv.Stream) error {
				err := scratch.Fill(s, value)
				for i := range copies {
					err = errors.Join(err, out.Slice(i, i+1).CopyFrom(s, scratch))
					if i == 0 {
						err = errors.Join(err, s.Do(func() error { time.Sleep(time.Millisecond); return nil }))
					}
				}
				return err
			})
			launchers.Go(func() {
				for range 10 {
					assert.NoError(t, g.Launch(d.Stream(0)))
					assert.NotContains(t, contents(t, out), 1-value)
				}
			})
		}
		launchers.Wait()
	})
}
