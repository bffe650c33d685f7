package cudaenv_test

import (
	"sync"
	"testing"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/internal/testing/pooltest"
)

func TestSourcesConform(t *testing.T) {
	for name, cfg := range map[string]cudaenv.Config{"cuda": {}, "expandable": {DevicePoolExpandable: true}, "host": {Backend: cudaenv.BackendHost}} {
		t.Run(name, func(t *testing.T) {
			d := open(t, cfg).Device()
			sources, move := d.Sources(t, cfg.DevicePoolExpandable), d.CopyUnchecked
			staging := buffer[byte](t, d.PinnedPool(), 64<<20)
			host := must(staging.Host())
			for kind, source := range sources {
				if cfg.DevicePoolExpandable && kind != "device" {
					continue
				}
				t.Run(kind, func(t *testing.T) {
					var mu sync.Mutex
					pooltest.Conform(t, pooltest.Subject{
						Source: source,
						Write: func(addr uintptr, data []byte) error {
							mu.Lock()
							defer mu.Unlock()
							return move(addr, staging.Addr(), int64(copy(host, data)))
						},
						Read: func(addr uintptr, into []byte) error {
							mu.Lock()
							defer mu.Unlock()
							defer copy(into, host)
							return move(staging.Addr(), addr, int64(len(into)))
						},
					})
				})
			}
		})
	}
}
