package cudaenv

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/device/backend"
	"github.com/taenv/taenv/umpool"
)

// SetTimeout shortens the deadline without putting start-up at risk.
func (e *Env) SetTimeout(timeout time.Duration) { e.job.Settings.Timeout = timeout }

// Sources returns sources like those that the device's pools draw on, by name. Exchange must not be used afterwards.
func (d *Device) Sources(t testing.TB, expandable bool) map[string]umpool.Source {
	named := map[string]umpool.Source{}
	for kind := range backend.Kinds {
		source, err := d.core().Backend().Source(kind, expandable)
		require.NoError(t, err)
		if kind == backend.DeviceOnly {
			source = d.core().Link().Share(source)
		}
		named[kind.String()] = source
	}
	return named
}

// CopyUnchecked copies between any addresses that the device can reach.
func (d *Device) CopyUnchecked(to, from uintptr, size int64) error {
	_, err := d.core().H2D().QueueCopy(backend.OneRow(to, from, size), backend.AnyRoute)
	return cmp.Or(err, d.H2D().Wait(context.Background()))
}
