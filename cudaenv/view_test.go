package cudaenv_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/internal/testing/fakegpu"
)

func TestAViewSharesMemoryAndLife(t *testing.T) {
	onBothBackends(t, func(t *testing.T, d *cudaenv.Device) {
		x := buffer[complex128](t, d.DevicePool(), 2)
		halves, bytes := must(cudaenv.View[float64](x)), must(cudaenv.View[byte](x))
		require.NoError(t, errors.Join(x.Fill(d.Stream(0), 1+2i), halves.Slice(3, 4).Fill(d.Stream(0), 9)))
		assert.Equal(t, []complex128{1 + 2i, 1 + 9i}, contents(t, x))
		for want, err := range map[string]error{
			"32 bytes do not make whole elements of 12 bytes": errOf(cudaenv.View[[3]float32](x)),
			"whole elements of 0 bytes":                       errOf(cudaenv.View[struct{}](x)),
			"not a multiple of 8":                             errOf(cudaenv.View[float64](bytes.Slice(4, 12))),
			"must hold no pointers":                           errOf(cudaenv.View[*int](x)),
			"no buffer":                                       errOf(cudaenv.View[byte, byte](nil)),
			"free only what Make":                             halves.Free(),
		} {
			assert.ErrorContains(t, err, want)
		}
		require.NoError(t, x.Free())
		assert.ErrorIs(t, halves.Fill(d.Stream(0), 0), cudaenv.ErrFreed)
		assert.ErrorIs(t, errOf(cudaenv.View[byte](x)), cudaenv.ErrFreed)
	})
}

func TestWrapUsesForeignMemoryAndLeavesItToItsOwner(t *testing.T) {
	onBothBackends(t, func(t *testing.T, d *cudaenv.Device) {
		for kind, source := range d.Sources(t, false) {
			addr := must(source.Acquire(4096))
			x := must(cudaenv.Wrap[int32](d, addr+16, 3))
			require.NoError(t, x.Fill(d.Stream(0), 4))
			assert.Equal(t, []int32{4, 4, 4}, contents(t, x), kind)
			if d.Handle() != 0 {
				assert.Equal(t, kind == "device", errOf(x.Host()) != nil, kind)
			}
			require.NoError(t, x.Free())
			assert.ErrorIs(t, download(x), cudaenv.ErrFreed)
			assert.Equal(t, []int32{4}, contents(t, must(cudaenv.Wrap[int32](d, addr+16, 1))), kind)
			require.NoError(t, source.Release(addr, 4096))
		}
	})
}

func TestWrapRefusesWhatTheDeviceCannotUse(t *testing.T) {
	d := open(t, cudaenv.Config{}).Device()
	addr := buffer[byte](t, d.DevicePool(), 64).Addr()
	for want, err := range map[string]error{
		"the address is null":       errOf(cudaenv.Wrap[byte](d, 0, 1)),
		"no CUDA context owns":      errOf(cudaenv.Wrap[byte](d, 4096, 1)),
		"and the allocation ends":   errOf(cudaenv.Wrap[byte](d, addr, 1<<40)),
		"not a multiple of 4":       errOf(cudaenv.Wrap[int32](d, addr+2, 1)),
		"must hold no pointers":     errOf(cudaenv.Wrap[string](d, addr, 1)),
		"the length is negative":    errOf(cudaenv.Wrap[byte](d, addr, -1)),
		"its bytes overflow 64 bit": errOf(cudaenv.Wrap[int64](d, addr, math.MaxInt)),
		"no device":                 errOf(cudaenv.Wrap[byte](nil, addr, 1)),
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestWrapRefusesAnotherDevicesMemory(t *testing.T) {
	fakegpu.NeedFake(t)
	devices := open(t, cudaenv.Config{GPUsPerRank: 2}).Devices()
	addr := buffer[byte](t, devices[1].DevicePool(), 64).Addr()
	assert.ErrorContains(t, errOf(cudaenv.Wrap[byte](devices[0], addr, 1)), "memory of another device")
}
