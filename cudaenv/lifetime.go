package cudaenv

import (
	"context"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/deadline"
	"github.com/taenv/taenv/internal/device/order"
	"github.com/taenv/taenv/internal/job"
	"github.com/taenv/taenv/umpool"
)

// jobDevices takes an environment's devices through their life, as package job calls for each step. It is a type of its own
// to keep these methods out of the public API.
type jobDevices struct{ *Env }

func (e jobDevices) Open(ctx context.Context, j *job.Job, gpus []job.GPU) error {
	e.settings = j.Settings
	opened, err := deadline.Get(ctx, "create the context and streams", func() (*order.Env, error) { return e.openDevices(gpus) }, (*order.Env).Discard)
	if err == nil {
		e.core = opened
	}
	return err
}

func (e jobDevices) readMemory(ctx context.Context) ([]memory, error) {
	return deadline.Get(ctx, "read free memory", func() ([]memory, error) { return readMemory(e.Devices()) }, nil)
}

func (e jobDevices) MakePools(ctx context.Context) error {
	memory, err := e.readMemory(ctx)
	for i, d := range e.Devices() {
		if err == nil {
			err = d.makePools(&e.settings, memory[i])
		}
	}
	return err
}

func (e jobDevices) Measure(ctx context.Context, entries []report.Device) error {
	memory, err := e.readMemory(ctx)
	for i, d := range e.Devices() {
		entry := &entries[i]
		if entry.FreeUnknown = err != nil; err == nil {
			entry.FreeBytes, entry.TotalBytes = memory[i].free, memory[i].total
		}
		entry.ComputeStreams, entry.IOStreams = d.NumStreams(), order.CopyStreams
		entry.Pools = &report.Pools{Unified: figures(d.UnifiedPool()), Device: figures(d.DevicePool()), Pinned: figures(d.PinnedPool())}
	}
	return err
}

func figures(pool *umpool.Pool) report.Pool {
	s := pool.Stats()
	return report.Pool{
		InUseBytes: s.InUse, PeakBytes: s.Peak, ReservedBytes: s.Reserved, PeakReservedBytes: s.PeakReserved, LimitBytes: s.Limit,
		LargestFreeBytes: s.LargestFree, Allocations: s.Allocations, Frees: s.Frees, SourceCalls: s.SourceCalls,
	}
}

func (e jobDevices) FinishCallbacks(ctx context.Context) error { return e.core.FinishCallbacks(ctx) }

func (e jobDevices) Release(ctx context.Context) (leaks, err error) {
	defer openEnv.CompareAndSwap(e.Env, nil)
	return e.core.Close(ctx)
}
