package cudaenv_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/internal/launcher"
	"github.com/taenv/taenv/internal/raw"
	"github.com/taenv/taenv/internal/testing/fakegpu"
	"github.com/taenv/taenv/internal/testing/testrig"
	"github.com/taenv/taenv/mpienv"
	"github.com/taenv/taenv/umpool"
)

// ring is one rank of an exchange test, with its neighbours. It is the testing.TB of that process, in which a failure ends
// the job.
type ring struct {
	testing.TB
	cleanups []func()

	env                 *cudaenv.Env
	dev                 *cudaenv.Device
	comm                *mpienv.Comm
	rank, before, after int
}

func (r *ring) Helper()           {}
func (r *ring) Name() string      { return fmt.Sprint("rank ", r.rank) }
func (r *ring) FailNow()          { launcher.Exit(1) }
func (r *ring) Cleanup(fn func()) { r.cleanups = append(r.cleanups, fn) }

func (r *ring) Errorf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	r.FailNow()
}

func (r *ring) cleanUp() {
	for _, fn := range slices.Backward(r.cleanups) {
		fn()
	}
	r.cleanups = nil
}

func newRing(env *cudaenv.Env, comm *mpienv.Comm) *ring {
	rank, size := comm.Rank(), comm.Size()
	return &ring{env: env, dev: env.Device(), comm: comm, rank: rank, before: (rank + size - 1) % size, after: (rank + 1) % size}
}

// ringProgram registers a program that runs the checks in turn, and prints "passed" on each rank.
func ringProgram(name string, checks ...func(*ring)) string {
	programs[name] = underMain(func(_ context.Context, env *cudaenv.Env) error {
		r := newRing(env, env.World())
		for _, check := range checks {
			check(r)
			r.cleanUp()
			r.meet()
		}
		fmt.Println("passed")
		return nil
	})
	return name
}

// ringJob runs on the real GPU if the tests are to, and otherwise on the machine.
func ringJob(t testing.TB, machine fakegpu.Machine, ranks int, program string, args ...string) testrig.Job {
	env := append(machine.JobEnv(t), "TA_TEST_GPU="+os.Getenv("TA_TEST_GPU"))
	return testrig.Job{Ranks: ranks, Argv: testrig.Self(program, args...), Env: env}
}

func allRanksPassed(t testing.TB, ranks int, result testrig.Result) {
	t.Helper()
	require.Equal(t, ranks, strings.Count(succeed(t, result), "passed"), result.String())
	require.Empty(t, messages(result), result.String())
}

// anyMPI is for a test whose outcome does not depend on the MPI.
func anyMPI(t testing.TB) testrig.MPI {
	all := testrig.MPIs(t)
	return all[len(all)-1]
}

func (r *ring) meet() { require.NoError(r, r.comm.Barrier(ctx)) }

func (r *ring) exchange(transfers ...cudaenv.Transfer) error {
	return cudaenv.Exchange(ctx, r.comm, transfers...)
}

// Lengths, in words, that travel in an offer, and in more chunks than are under way at once.
const shortWords, longWords = 1027, 2_100_003

// pattern returns words that differ for each seed and place. The race detector would take seconds to watch it.
//
//go:norace
func pattern(seed, n int) []uint32 {
	words := make([]uint32, n)
	for i := range words {
		words[i] = uint32(seed+1)*0x9e3779b9 + uint32(i)
	}
	return words
}

// patterned returns a buffer that holds a pattern.
func (r *ring) patterned(pool *umpool.Pool, seed, n int) *cudaenv.Buffer[uint32] {
	b := buffer[uint32](r, pool, n)
	require.NoError(r, b.Upload(ctx, pattern(seed, n)))
	return b
}

// blank is the seed of what a buffer holds before it is received into.
const blank = -7

func (r *ring) holds(b *cudaenv.Buffer[uint32], seed int, about ...any) {
	require.True(r, bytes.Equal(raw.Bytes(pattern(seed, b.Len())), raw.Bytes(contents(r, b))), "%d words are not those of seed %d %v", b.Len(), seed, about)
}

// pass sends n words round the ring, checks what comes, and returns the two transfers.
func (r *ring) pass(from, to *umpool.Pool, n int) (send, receive cudaenv.Transfer) {
	out, in := r.patterned(from, r.rank, n), r.patterned(to, blank, n)
	send, receive = cudaenv.SendTo(out, r.after, 1), cudaenv.ReceiveFrom(in, r.before, 1)
	require.NoError(r, r.exchange(send, receive))
	r.holds(in, r.before)
	require.NoError(r, out.Free())
	require.NoError(r, in.Free())
	return send, receive
}

func wayOf(t cudaenv.Transfer) string {
	way, reason := t.Way()
	return fmt.Sprint(way, ": ", reason)
}

func (r *ring) eventually(what string, holds func() bool) {
	require.Eventually(r, holds, 20*time.Second, time.Millisecond, what)
}

// onceBegun returns a context that a call cannot find ended before it has begun to wait, however loaded the machine is.
func onceBegun() context.Context {
	late := new(lateContext)
	late.Context, late.cancel = context.WithCancel(ctx)
	return late
}

type lateContext struct {
	context.Context
	cancel context.CancelFunc
	looks  int
}

// Done is called when a wait goes to sleep.
func (c *lateContext) Done() <-chan struct{} {
	if c.looks++; c.looks == 1 {
		time.AfterFunc(10*time.Millisecond, c.cancel)
	}
	return c.Context.Done()
}
