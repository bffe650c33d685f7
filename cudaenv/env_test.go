package cudaenv_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/devmap"
	"github.com/taenv/taenv/internal/testing/fakegpu"
	"github.com/taenv/taenv/internal/testing/kernels"
	"github.com/taenv/taenv/umpool"
)

func TestGoroutinesThatRaceGetOneEnvironment(t *testing.T) {
	fakegpu.Use(t)
	envs := make([]*cudaenv.Env, 32)
	var wg sync.WaitGroup
	for i := range envs {
		wg.Go(func() { envs[i] = must(cudaenv.Init(ctx, cudaenv.Config{})) })
	}
	wg.Wait()
	for _, env := range append(envs, must(cudaenv.Instance())) {
		assert.Same(t, envs[0], env)
	}
	assert.Equal(t, cudaenv.BackendCUDA, envs[0].Backend())
	require.NoError(t, envs[0].Close())
	assert.ErrorIs(t, errOf(cudaenv.Instance()), cudaenv.ErrClosed)
}

func TestStreamsByIndexAndKey(t *testing.T) {
	t.Setenv("TA_CUDA_NUM_STREAMS", "5")
	onBothBackends(t, func(t *testing.T, d *cudaenv.Device) {
		require.Equal(t, 5, d.NumStreams())
		for key, index := range map[int]int{0: 0, 4: 4, 5: 0, 13: 3, -1: 4, math.MinInt: 2, math.MaxInt: 2} {
			assert.Same(t, d.Stream(index), d.StreamFor(key))
		}
		for index, s := range map[int]*cudaenv.Stream{0: d.Stream(0), 4: d.Stream(4), 5: d.H2D(), 6: d.D2H()} {
			assert.ErrorContains(t, s.WaitMark(ctx, math.MaxUint64), fmt.Sprintf("wait for stream %d of", index))
		}
		assert.PanicsWithError(t, "runtime error: index out of range [5] with length 5", func() { d.Stream(5) })
		assert.Panics(t, func() { d.Stream(-1) })
	})
}

func TestStartUpPrefersSharedMemoryAndReservesNothing(t *testing.T) {
	fakegpu.NeedFake(t)
	before := fakegpu.Count("prefer-shared")
	d := open(t, cudaenv.Config{}).Device()
	assert.Equal(t, before+1, fakegpu.Count("prefer-shared"))
	assert.Equal(t, int64(5), fakegpu.Count("streams"))
	for _, pool := range pools(d) {
		assert.Zero(t, pool.Stats().Reserved)
	}
}

func TestBadConfigNamesTheField(t *testing.T) {
	for want, cfg := range map[string]cudaenv.Config{
		`Config.Streams is "-2": use a whole number from 1 to 1024`: {Streams: -2},
		`Config.Backend is "opencl"`:                                {Backend: "opencl"},
		`Config.MemoryLimit is "{5 0.5}"`:                           {MemoryLimit: umpool.Size{Bytes: 5, Share: 0.5}},
		"TA_REPORT":                                                 {Backend: cudaenv.BackendHost, Report: "/nonexistent/r.json"},
	} {
		assert.ErrorContains(t, errOf(cudaenv.Init(ctx, cfg)), want)
		assert.ErrorContains(t, errOf(cudaenv.Instance()), want, "Instance does not start again on its own")
	}
}

func TestAFieldBeatsItsVariable(t *testing.T) {
	t.Setenv("TA_DEVICE_POLICY", "block")
	r := must(open(t, cudaenv.Config{Policy: devmap.RoundRobin}).Report(ctx))
	assert.Equal(t, "round-robin", r.Policy)
}

func TestCloseWithALiveBuffer(t *testing.T) {
	env := open(t, cudaenv.Config{TrackSites: true})
	d := env.Device()
	s, k := d.Stream(0), kernel(d, "ramp")
	x := must(cudaenv.Make[float32](d.UnifiedPool(), 1000))
	event := must(s.Record())
	require.NoError(t, s.Launch(k, d.Info().Cover(x.Len()), x, int32(x.Len())))
	err := env.Close()
	assert.ErrorIs(t, err, umpool.ErrLeak)
	assert.ErrorContains(t, err, "env_test.go")

	if !fakegpu.Real() {
		calls := fakegpu.Count("calls")
		defer func() { assert.Equal(t, calls, fakegpu.Count("calls"), "no driver call after teardown") }()
		for name, live := range fakegpu.Live() {
			assert.Zero(t, live, name)
		}
	}
	nothing := func() error { return nil }
	_, _, memoryErr := d.Memory()
	for i, err := range []error{
		x.Free(), env.Close(), memoryErr, s.Wait(ctx), s.Launch(k, single, x, int32(1)), x.Fill(s, 1), x.CopyFrom(s, x), x.Prefetch(s),
		x.Advise(cudaenv.ReadMostly), x.Upload(ctx, make([]float32, 1000)), x.Download(ctx, make([]float32, 1000)), errOf(x.Host()),
		errOf(cudaenv.Make[byte](d.DevicePool(), 1)), errOf(s.Record()), s.Await(event), event.Wait(ctx), event.Close(),
		s.AfterFunc(func(error) {}), s.Do(nothing), d.Do(nothing), errOf(d.LoadKernel(kernels.PTX, "ramp")), errOf(env.Report(ctx)),
		errOf(env.DeviceOf(x.Addr())), env.OnClose(func(context.Context) error { return nil }),
	} {
		assert.ErrorIs(t, err, cudaenv.ErrClosed, "call %d", i)
	}
	assert.ErrorIs(t, errOf(d.PinnedPool().Alloc(1)), umpool.ErrClosed)
}

func TestThingsOfAClosedEnvironmentAreRefusedByTheNext(t *testing.T) {
	old := open(t, cudaenv.Config{})
	k, x := kernel(old.Device(), "empty"), must(cudaenv.Make[float32](old.Device().DevicePool(), 1))
	require.ErrorIs(t, old.Close(), umpool.ErrLeak)
	s := open(t, cudaenv.Config{}).Device().Stream(0)
	assert.ErrorIs(t, s.Launch(k, single), cudaenv.ErrClosed)
	assert.ErrorIs(t, x.Fill(s, 0), cudaenv.ErrClosed)
}

func TestCloseWhileGoroutinesWork(t *testing.T) {
	env := open(t, cudaenv.Config{})
	d := env.Device()
	var working, wg sync.WaitGroup
	for i := range 8 {
		working.Add(1)
		wg.Go(func() {
			started := sync.OnceFunc(working.Done)
			defer started()
			for {
				x, err := cudaenv.MakeOn[uint32](ctx, d.DevicePool(), d.StreamFor(i), 256)
				if err == nil {
					err = errors.Join(x.Fill(d.StreamFor(i), 1), x.Download(ctx, make([]uint32, 256)), x.Free())
				}
				if started(); err != nil {
					assert.ErrorContains(t, err, "closed")
					return
				}
			}
		})
	}
	working.Wait()
	if err := env.Close(); err != nil {
		assert.ErrorIs(t, err, umpool.ErrLeak)
	}
	wg.Wait()
}

func TestCloseRunsHooksFirstAndLastFirst(t *testing.T) {
	env := open(t, cudaenv.Config{})
	var order []int
	failure := errors.New("from a hook")
	require.NoError(t, env.OnClose(func(context.Context) error { order = append(order, 1); return failure }))
	require.NoError(t, env.OnClose(func(context.Context) error { order = append(order, 2); return env.Device().Stream(0).Wait(ctx) }))
	require.Error(t, env.OnClose(nil))
	assert.ErrorIs(t, env.Close(), failure)
	assert.Equal(t, []int{2, 1}, order)
}

func TestCloseWaitsForFunctionsAndKeepsTheirMemoryIfTheyOutlastIt(t *testing.T) {
	env := open(t, cudaenv.Config{})
	finished := 0
	for range 3 {
		require.NoError(t, env.Device().Stream(0).AfterFunc(func(err error) {
			time.Sleep(20 * time.Millisecond)
			assert.NoError(t, errors.Join(err, env.Device().Stream(1).Wait(ctx)))
			finished++
		}))
	}
	require.NoError(t, env.Close())
	assert.Equal(t, 3, finished)

	env = open(t, cudaenv.Config{Backend: cudaenv.BackendHost, Timeout: 300 * time.Millisecond})
	host, closed, done := must(buffer[byte](t, env.Device().PinnedPool(), 1).Host()), make(chan struct{}), make(chan struct{})
	require.NoError(t, env.Device().Stream(0).AfterFunc(func(error) {
		<-closed
		host[0] = 1
		close(done)
	}))
	assert.ErrorContains(t, env.Close(), "finish the functions of AfterFunc: no answer within 300ms")
	close(closed)
	<-done
}

func TestARefusedCallDoesNotCountAsOrdered(t *testing.T) {
	fakegpu.NeedFake(t)
	devices := open(t, cudaenv.Config{GPUsPerRank: 2}).Devices()
	s, other := devices[0].Stream(0), devices[1].Stream(0)
	x, src := buffer[byte](t, devices[0].DevicePool(), 64), buffer[byte](t, devices[1].DevicePool(), 64)
	release := hold(t, s)
	require.NoError(t, errors.Join(x.Fill(s, 1), x.Free(), src.Fill(other, 7)))
	y := must(cudaenv.MakeOn[byte](ctx, devices[0].DevicePool(), s, 64))
	require.Error(t, y.Fill(other, 0))
	require.NoError(t, y.CopyFrom(other, src))
	require.Error(t, other.Wait(briefly(t)))
	release()
	assert.Equal(t, byte(7), contents(t, y)[0])
	require.NoError(t, y.Free())
}

func TestReportAtCloseHoldsThePeak(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r.json")
	env := open(t, cudaenv.Config{Report: path, Timeout: time.Minute})
	require.NoError(t, must(cudaenv.Make[byte](env.Device().DevicePool(), 3<<20)).Free())
	require.NoError(t, env.Close())
	pool := parse(t, string(must(os.ReadFile(path)))).Ranks[0].Devices[0].Pools.Device
	assert.Equal(t, []int64{3 << 20, 0, 1, 1}, []int64{pool.PeakBytes, pool.InUseBytes, pool.Allocations, pool.Frees})
}

func TestSeveralDevicesHaveTheirOwnStreamsAndPools(t *testing.T) {
	fakegpu.NeedFake(t)
	env := open(t, cudaenv.Config{GPUsPerRank: devmap.AllGPUs})
	require.Len(t, env.Devices(), 2)
	a, b := env.Devices()[0], env.Devices()[1]
	x, y := buffer[float32](t, a.DevicePool(), 4), buffer[float32](t, b.DevicePool(), 4)
	assert.Same(t, a, must(env.DeviceOf(x.Addr())))
	assert.Same(t, b, must(env.DeviceOf(y.Addr()+4)))
	assert.Error(t, errOf(env.DeviceOf(8)))

	assert.ErrorContains(t, b.Stream(0).Launch(kernel(b, "ramp"), single, x, int32(4)), "buffer is on device 0 and the stream on device 1")
	assert.ErrorContains(t, b.Stream(0).Launch(kernel(a, "ramp"), single, y, int32(4)), "kernel is loaded on device 0")
	require.NoError(t, a.Stream(0).Launch(kernel(a, "ramp"), single, x, int32(4)))
	require.NoError(t, b.Stream(0).Await(must(a.Stream(0).Record())))
	require.NoError(t, y.CopyFrom(b.Stream(0), x))
	assert.Equal(t, []float32{0, 1, 2, 3}, contents(t, y))
}

func TestHostBackEndNeverPosesAsAGPU(t *testing.T) {
	env := open(t, cudaenv.Config{Backend: cudaenv.BackendHost})
	d := env.Device()
	assert.ErrorIs(t, errOf(d.LoadKernel(kernels.PTX, "ramp")), errors.ErrUnsupported)
	assert.ErrorContains(t, errOf(d.CompileKernel(kernels.Source, "ramp")), "host back end")
	assert.Equal(t, "host memory", d.Info().Name)
	assert.Zero(t, d.Handle()+d.Stream(0).Handle())
	assert.Equal(t, "host-backend", env.Warnings()[0].Code)
	free, total, err := d.Memory()
	require.NoError(t, err)
	assert.True(t, 0 < free && free <= total)
}
