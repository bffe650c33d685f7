package cudaenv_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/internal/testing/fakegpu"
	"github.com/taenv/taenv/internal/testing/testrig"
	"github.com/taenv/taenv/umpool"
)

func makeField(pool *umpool.Pool, size int) { must(cudaenv.Make[byte](pool, size)) }
func loadMesh(pool *umpool.Pool)            { makeField(pool, 8<<20) }
func loadState(pool *umpool.Pool)           { makeField(pool, 4<<20) }

func TestOutOfMemoryAndLeakReportsTellAHelpersCallersApart(t *testing.T) {
	env := open(t, cudaenv.Config{MemoryLimit: umpool.Size{Bytes: 16 << 20}, TrackSites: true})
	pool := env.Device().DevicePool()
	loadMesh(pool)
	loadState(pool)
	const holders = `(?s)8.00 MiB in 1 block allocated by \S+makeField \S+\s+called from \S+loadMesh .*` +
		`4.00 MiB in 1 block allocated by \S+makeField \S+\s+called from \S+loadState `

	full := errOf(cudaenv.Make[byte](pool, 12<<20))
	require.ErrorIs(t, full, umpool.ErrExhausted)
	assert.Contains(t, full.Error(), "the pool is full, with 4.00 MiB free")
	assert.Regexp(t, holders, full.Error())

	leaks := env.Close()
	require.ErrorIs(t, leaks, umpool.ErrLeak)
	assert.Regexp(t, holders, leaks.Error())
}

func TestPoolDebugGivesEachBufferItsOwnAllocation(t *testing.T) {
	fakegpu.NeedFake(t)
	t.Setenv("TA_POOL_DEBUG", "1")
	d := open(t, cudaenv.Config{DevicePoolExpandable: true, DevicePoolInitial: umpool.Size{Share: 0.5}}).Device()
	s := d.Stream(0)
	for _, pool := range pools(d) {
		must(pool.Trim())
		before := fakegpu.Count("allocations")
		x, y := buffer[byte](t, pool, 1000), buffer[byte](t, pool, 2000)
		assert.Equal(t, before+2, fakegpu.Count("allocations"))
		require.NoError(t, errors.Join(x.Fill(s, 7), s.Wait(ctx)))
		assert.Equal(t, slices.Repeat([]byte{7}, 1000), contents(t, x))
		require.NoError(t, d.CopyUnchecked(y.Addr(), x.Addr(), 1000))
		if pool == d.DevicePool() {
			assert.Error(t, d.CopyUnchecked(y.Addr(), x.Addr(), 1001), "the driver knows where the buffer ends")
		}
	}
}

func init() { programs["overrun"] = underMain(overrun) } //nolint:gochecknoinits // the program stays beside its test

// overrun writes one element past a buffer that has a neighbour, in the pool whose index is the last argument.
func overrun(ctx context.Context, env *cudaenv.Env) error {
	const n = 1024
	d := env.Device()
	pool, s := pools(d)[must(strconv.Atoi(os.Args[len(os.Args)-1]))], d.Stream(0)
	x, neighbour := must(cudaenv.Make[float32](pool, n)), must(cudaenv.Make[float32](pool, n))
	return errors.Join(s.Launch(kernel(d, "ramp"), single, x, int32(n+1)), s.Wait(ctx), x.Free(), neighbour.Free())
}

func TestPoolDebugLetsComputeSanitizerSeeAnOverrun(t *testing.T) {
	fakegpu.NeedReal(t)
	sanitizer, err := exec.LookPath("compute-sanitizer")
	require.NoError(t, err)
	for _, c := range []struct{ pool, debug, want string }{
		{"1", "0", "ERROR SUMMARY: 0 errors"},
		{"0", "1", "Invalid __global__ write"},
		{"1", "1", "Invalid __global__ write"},
		{"2", "1", "Invalid __global__ write"},
	} {
		t.Run(fmt.Sprintf("pool=%s/debug=%s", c.pool, c.debug), func(t *testing.T) {
			t.Parallel()
			argv := slices.Concat([]string{sanitizer, "--padding", "4096"}, testrig.Self("overrun", c.pool))
			r := testrig.Run(t, testrig.Job{Argv: argv, Env: []string{"TA_POOL_DEBUG=" + c.debug}})
			assert.Contains(t, r.Stdout, c.want, r)
		})
	}
}
