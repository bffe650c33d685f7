package mpiowner

import (
	"embed"
	"testing"

	"github.com/taenv/taenv/internal/testing/testrig"
)

//go:embed testdata/traffic.c
var trafficSources embed.FS

// CountTraffic is Link for a program that calls Traffic, and nothing else of this package. Its ranks hold every round by messages.
func CountTraffic(t testing.TB, m testrig.MPI, argv []string) []string {
	t.Helper()
	return preload(m.Program(t, "libtraffic.so", trafficSources, "-shared", "-fPIC"), argv)
}

// Traffic returns, on rank 0, how many rounds its collectives have had, and the bytes of those rounds and of the results that
// MPI's own collectives gave it. A collective has one round, and the first on a communicator two more. A message that the
// program sends to rank 1 counts as a round too.
func Traffic() (rounds, bytes int) { return int(call("rounds", 0)), int(call("bytes", 0)) }
