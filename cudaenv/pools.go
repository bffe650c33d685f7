package cudaenv

import (
	"fmt"

	"github.com/taenv/taenv/internal/device/backend"
	"github.com/taenv/taenv/internal/job/settings"
	"github.com/taenv/taenv/internal/text"
	"github.com/taenv/taenv/umpool"
)

// A context grows after start-up, with each kernel loaded and each library's workspace. The default limit leaves it this
// much, or an eighth of the rank's part if that is less.
const headroom = 512 << 20

type memory struct{ free, total int64 }

func readMemory(devices []*Device) ([]memory, error) {
	all := make([]memory, len(devices))
	for i, d := range devices {
		var err error
		if all[i].free, all[i].total, err = d.Memory(); err != nil {
			return nil, fmt.Errorf("%v: %w", d.core().Identity(), err)
		}
	}
	return all, nil
}

func limitFor(asked umpool.Size, m memory, sharers int) int64 {
	switch {
	case asked.Bytes > 0:
		return asked.Bytes
	case asked.Share > 0:
		return max(int64(asked.Share*float64(m.total)/float64(sharers)), 1)
	}
	part := m.free / int64(sharers)
	return max(part-min(part/8, headroom), 1)
}

func (d *Device) makePools(set *settings.Values, m memory) error {
	sharers := d.core().Identity().SharedBy
	limit := umpool.NewLimit(limitFor(set.MemoryLimit, m, sharers))
	users := "1 rank uses"
	if sharers > 1 {
		users = fmt.Sprintf("%d ranks share", sharers)
	}
	hint := fmt.Sprintf("%s %v, which had %s of %s free at start-up; TA_MEMORY_LIMIT sets the limit",
		users, d.core().Identity(), text.Bytes(m.free), text.Bytes(m.total))
	if !set.TrackSites {
		hint += ", and TA_TRACK_SITES=1 shows what holds the memory"
	}
	configs := [backend.Kinds]umpool.Config{
		backend.Unified:    {Limit: limit, Grain: set.PoolGrain, Initial: set.UnifiedInitial, Hint: hint},
		backend.DeviceOnly: {Limit: limit, Grain: set.PoolGrain, Initial: set.DeviceInitial, Hint: hint},
		backend.Pinned:     {KeepIdle: true, Hint: "pinned memory is the host's, so ask the scheduler for more of that"},
	}
	for kind := range configs {
		cfg := &configs[kind]
		cfg.Capacity, cfg.TrackSites, cfg.SeparateBlocks = m.total, set.TrackSites, set.PoolDebug
	}
	return d.core().OpenPools(configs)
}
