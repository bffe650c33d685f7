package mpienv_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/launcher"
	"github.com/taenv/taenv/internal/testing/testrig"
	"github.com/taenv/taenv/mpienv"
)

func TestMain(m *testing.M) {
	testrig.Main(m, map[string]func(){"timing": func() { timingRank(rankT{}) }})
}

var background = context.Background()

// rankT lets a rank use testify. A failure ends the process, and with it the job.
type rankT struct{}

func (rankT) Errorf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
func (rankT) FailNow()                          { launcher.Exit(1) }

func open(t require.TestingT) *mpienv.MPI {
	m, err := mpienv.Init(background, mpienv.Config{})
	require.NoError(t, err)
	return m
}

func second[T any](_ T, err error) error { return err }
