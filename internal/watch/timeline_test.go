package watch

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const gib = 1 << 30

func TestTimelinesAreBoundedAndKeepEveryPeakAndTheMean(t *testing.T) {
	for seed := range 100 {
		gaps := rapid.SliceOfN(rapid.Int64Range(0, int64(time.Hour)), 1, 400).Example(seed)
		sizes := rapid.SliceOfN(rapid.Int64Range(0, 80*gib), len(gaps), len(gaps)).Example(seed)
		line, mean := peaks{grid: fine}, means{grid: coarse}
		var area float64
		times := make([]time.Duration, len(gaps))
		var at time.Duration
		for i, gap := range gaps {
			at += time.Duration(gap)
			times[i] = at
			line.add(at, sizes[i])
			mean.add(at, float64(sizes[i]%101))
			area += float64(sizes[i]%101) * time.Duration(gap).Seconds()
		}
		require.LessOrEqual(t, len(line.steps), fine.maxSteps)
		require.Equal(t, slices.Max(sizes), line.peak)
		require.Equal(t, line.peak, slices.Max(line.steps))
		if got, known := mean.mean(); known {
			require.InDelta(t, area/at.Seconds(), got, 1e-6)
			require.LessOrEqual(t, len(mean.timeline()), coarse.maxSteps)
			require.LessOrEqual(t, slices.Max(mean.timeline()), int32(100))
		}
		for i, size := range sizes {
			require.GreaterOrEqual(t, line.steps[times[i]/line.step], size)
		}
	}
}

func TestPacerKeepsToTheBudget(t *testing.T) {
	for cost, want := range map[time.Duration]time.Duration{
		10 * time.Microsecond: minInterval, 2 * time.Millisecond: 2 * budget * time.Millisecond, time.Second: maxInterval,
	} {
		var p pacer
		var interval time.Duration
		for round := range time.Duration(100) {
			interval = p.next(round * cost)
		}
		assert.InEpsilon(t, want, interval, 0.01)
	}
}
