package testrig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	Main(m, map[string]func(){
		"print": func() { fmt.Println(os.ExpandEnv(os.Args[1])) },
		"stall": func() {
			fmt.Println("ready")
			time.Sleep(time.Hour)
		},
	})
}

func source(text string) fstest.MapFS { return fstest.MapFS{"main.c": {Data: []byte(text)}} }

func sortedLines(text string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSpace(text), "\n"))
}

func TestRunHidesInheritedSettings(t *testing.T) {
	t.Setenv("TA_BACKEND", "host")
	t.Setenv("PMI_RANK", "3")
	result := Run(t, Job{Argv: Self("print", "[$TA_BACKEND$PMI_RANK] $TA_TIMEOUT"), Env: []string{"TA_TIMEOUT=1s"}})
	assert.Equal(t, "[] 1s\n", result.Stdout)
}

func TestSignal(t *testing.T) {
	result := Run(t, Job{Argv: Self("stall"), During: func(p *Process) {
		p.WaitFor("ready", 1)
		p.Signal(syscall.SIGTERM)
	}})
	assert.Equal(t, 128+int(syscall.SIGTERM), result.Status)
}

func TestTimeoutEndsEveryProcess(t *testing.T) {
	result := Run(t, Job{Argv: []string{"sh", "-c", "setsid sleep 1000 & wait"}, Timeout: 100 * time.Millisecond, MayTimeOut: true})
	assert.True(t, result.TimedOut)
}

func TestLibraryAndProgram(t *testing.T) {
	dir := SharedLibrary(t, "libseven.so.1", source("int seven(void) { return 7; }"))
	exe := Program(t, "seven", source("int seven(void); int main(void) { return seven(); }"), filepath.Join(dir, "libseven.so.1"))
	assert.Equal(t, 7, Run(t, Job{Argv: []string{exe}, Env: []string{"LD_LIBRARY_PATH=" + dir}}).Status)
	assert.NotEqual(t, dir, SharedLibrary(t, "libseven.so.1", source("int seven(void) { return 8; }")))
}

const leaders = `#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(void) {
	MPI_Comm node;
	int rank, leader;
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Allreduce(&rank, &leader, 1, MPI_INT, MPI_MIN, node);
	printf("%d %d %s\n", rank, leader, getenv("WORD"));
	return MPI_Finalize();
}`

func TestNodesAndRankEnv(t *testing.T) {
	if testing.Short() {
		t.Skip("starts several MPI jobs")
	}
	EveryMPI(t, func(t *testing.T, m MPI) {
		exe := m.Program(t, "leaders", source(leaders))
		for name, job := range map[string]Job{
			"one":           {Ranks: 2},
			"block":         {Nodes: []int{2, 1}},
			"cyclic":        {Nodes: []int{2, 1}, Cyclic: true},
			"uneven cyclic": {Nodes: []int{2, 3}, Cyclic: true},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				job.Argv, job.Env, job.RankEnv = []string{exe}, []string{"WORD=all"}, map[int][]string{1: {"WORD=it's one"}}
				var want []string
				nodes := job.NodeOfRanks()
				for rank, node := range nodes {
					want = append(want, fmt.Sprint(rank, slices.Index(nodes, node), map[bool]string{false: " all", true: " it's one"}[rank == 1]))
				}
				result := m.Run(t, job)
				require.Zero(t, result.Status, result)
				assert.Equal(t, want, sortedLines(result.Stdout), result)
			})
		}
	})
}

func TestSlurm(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a Slurm cluster")
	}
	cluster := Slurm(t)
	result := cluster.Srun(t, Job{Ranks: 2, Flags: []string{"--gpus-per-task=1"}, Argv: Self("print", "$SLURM_PROCID $CUDA_VISIBLE_DEVICES")})
	assert.Equal(t, []string{"0 0", "1 1"}, sortedLines(result.Stdout), result)
	result = cluster.Salloc(t, Job{Ranks: 3, Argv: Self("print", "$SLURM_NTASKS")})
	assert.Equal(t, "3\n", result.Stdout, result)
}
