package cuda_test

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/native/cuda"
	"github.com/taenv/taenv/internal/testing/fakegpu"
)

func devices(t *testing.T) []cuda.Device {
	t.Helper()
	fakegpu.Use(t)
	driver, err := cuda.Load()
	require.NoError(t, err)
	require.NoError(t, driver.Init())
	all, err := cuda.Devices()
	require.NoError(t, err)
	return all
}

func retain(t *testing.T, device cuda.Device) *cuda.Context {
	t.Helper()
	ctx, err := device.Retain()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, ctx.Release()) })
	return ctx
}

func TestDevicesAreNamedAsOtherToolsNameThem(t *testing.T) {
	fakegpu.NeedFake(t)
	all := devices(t)
	require.Len(t, all, 2)
	for i, want := range fakegpu.GPUs(2) {
		assert.Equal(t, []string{want.UUID, want.Bus, want.Name}, []string{all[i].UUID, all[i].PCIBusID, all[i].Name})
	}
}

func TestErrorsNameTheOperationAndMatchByCode(t *testing.T) {
	ctx := retain(t, devices(t)[0])
	_, err := ctx.AllocDevice(1 << 50)
	assert.EqualError(t, err, "cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY: out of memory")
	wrapped := fmt.Errorf("grow: %w", err)
	assert.ErrorIs(t, wrapped, cuda.ErrOutOfMemory)
	assert.NotErrorIs(t, wrapped, cuda.ErrNoDevice)
	var failure *cuda.Error
	require.ErrorAs(t, wrapped, &failure)
	assert.Equal(t, 2, failure.Code)
}

func TestUnknownCodeSurvives(t *testing.T) {
	fakegpu.NeedFake(t)
	ctx := retain(t, devices(t)[0])
	fakegpu.Inject(t, fakegpu.Fault{Call: "cuMemGetInfo_v2", Code: 31337})
	_, _, err := ctx.Memory()
	assert.EqualError(t, err, "cuMemGetInfo: CUDA_ERROR_31337: the driver has no name for this code")
}

func TestOwnerOfAPointer(t *testing.T) {
	all := devices(t)
	ctx := retain(t, all[len(all)-1])
	plain, err := ctx.AllocDevice(4096)
	require.NoError(t, err)
	mapper, err := ctx.NewMapper()
	require.NoError(t, err)
	mapped, err := mapper.Acquire(mapper.PageSize())
	require.NoError(t, err)
	require.NoError(t, mapper.Map(mapped, mapper.PageSize()))
	for _, addr := range []uintptr{plain + 100, mapped + 100} {
		region, err := ctx.Region(addr)
		require.NoError(t, err)
		assert.Equal(t, cuda.Region{Start: addr - 100, Size: region.Size, Own: true}, region)
	}
	require.NoError(t, errors.Join(ctx.Free(plain), mapper.Unmap(mapped, mapper.PageSize()), mapper.Release(mapped, mapper.PageSize())))
	_, err = ctx.Region(8)
	assert.ErrorContains(t, err, "no CUDA context owns address 0x8")
}

func TestCallsBindTheirContextAndRestoreAForeignOne(t *testing.T) {
	all := devices(t)
	foreign, ours := retain(t, all[0]), retain(t, all[len(all)-1])
	work := func() error {
		for range 20 {
			addr, err := ours.AllocDevice(256)
			if err != nil {
				return err
			}
			runtime.Gosched()
			if region, err := ours.Region(addr); !region.Own {
				return errors.Join(errors.New("allocated on another device"), err)
			}
			if err := ours.Free(addr); err != nil {
				return err
			}
		}
		return nil
	}
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() { assert.NoError(t, work()) })
		wg.Go(func() {
			assert.NoError(t, foreign.Do(func() error {
				err := work()
				current, _ := fakegpu.CurrentContext()
				assert.Equal(t, foreign.Handle(), current)
				return err
			}))
		})
	}
	wg.Wait()
}

func TestDoRestoresAfterAPanic(t *testing.T) {
	ctx := retain(t, devices(t)[0])
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	assert.Panics(t, func() { _ = ctx.Do(func() error { panic("in foreign code") }) })
	current, err := fakegpu.CurrentContext()
	require.NoError(t, err)
	assert.Zero(t, current)
}

func TestTruncatedImagesNeverReachTheDriver(t *testing.T) {
	ctx := retain(t, devices(t)[0])
	elf := make([]byte, 64)
	copy(elf, "\x7fELF")
	elf[41], elf[58], elf[60] = 1, 64, 2
	for _, image := range [][]byte{elf, elf[:10], []byte("\x50\xed\x55\xba\x01\x00\x10\x00\xff\xff\xff\xff\xff\xff\xff\xff")} {
		_, err := ctx.LoadModule(image)
		assert.ErrorContains(t, err, "cut short")
	}
	_, err := ctx.LoadModule(nil)
	assert.ErrorContains(t, err, "empty")
}
