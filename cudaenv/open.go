package cudaenv

import (
	"cmp"
	"fmt"
	"os"

	"github.com/taenv/taenv/internal/comm/exchange"
	"github.com/taenv/taenv/internal/device/backend"
	"github.com/taenv/taenv/internal/device/kernel"
	"github.com/taenv/taenv/internal/device/order"
	"github.com/taenv/taenv/internal/job"
	"github.com/taenv/taenv/internal/node/topology"
	"github.com/taenv/taenv/umpool"
)

// openDevices opens all or none. They get their pools later.
func (e *Env) openDevices(gpus []job.GPU) (_ *order.Env, err error) {
	env := order.NewEnv(order.Front{Abort: e.Abort, Stream: func(s *order.Stream) umpool.Stream { return (*Stream)(s) }})
	defer func() {
		if err != nil {
			env.Discard()
		}
	}()
	files := os.DirFS(cmp.Or(string(topology.Local()), "/"))
	for _, g := range gpus {
		id := order.Identity{Ordinal: g.Ordinal, UUID: g.UUID, PCIBusID: g.PCIBusID, Name: g.Name, NUMANode: g.NUMANode, SharedBy: g.SharedBy}
		opened := backend.OpenHost()
		if g.Driver != nil {
			if opened, err = backend.OpenCUDA(*g.Driver, g.Properties, files); err != nil {
				return nil, fmt.Errorf("create a context on %v: %w; see with nvidia-smi whether another process has the GPU", id, err)
			}
		}
		kernel.Attach(env.AddDevice(id, opened))
	}
	expandable := e.settings.Expandable && !e.settings.PoolDebug // whole mapped pages would hide an overrun
	if err := env.Open(e.settings.Streams, expandable); err != nil {
		return nil, err
	}
	for _, d := range env.Devices() {
		exchange.Attach(d, exchange.Policy(e.settings.Exchange))
	}
	return env, nil
}
