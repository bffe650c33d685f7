package monitor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/reporting/store"
	"github.com/taenv/taenv/internal/testing/testrig"
)

func TestEndsAsTheProgramDid(t *testing.T) {
	for script, want := range map[string]struct {
		status int
		state  report.State
		signal string
	}{
		"exit 0":                     {0, report.Exited, ""},
		"exit 143":                   {143, report.Exited, ""},
		"kill -TERM $$":              {143, report.Killed, "SIGTERM"},
		"kill -KILL $$":              {137, report.Killed, "SIGKILL"},
		"ulimit -c 0; kill -SEGV $$": {139, report.Killed, "SIGSEGV"},
		"(sleep 0 &); exit 3":        {3, report.Exited, ""},
	} {
		t.Run(script, func(t *testing.T) {
			dir := t.TempDir()
			// An outer watcher is the one parent here that tells an exit with 143 from a death by SIGTERM.
			outer := t.TempDir()
			result := testrig.Run(t, testrig.Job{Argv: watched(outer, watchShell(dir, script)...)})
			assert.Equal(t, want.status, result.Status)
			assert.Empty(t, result.Stderr)
			for _, dir := range []string{dir, outer} {
				p := load(t, dir).Ranks[0].Program
				assert.Equal(t, want.state, p.State)
				assert.Equal(t, want.signal, p.Signal)
				assert.Equal(t, &want.status, p.ExitStatus)
			}
			assert.Equal(t, []string{"/bin/sh", "-c", script}, load(t, dir).Ranks[0].Program.Command)
		})
	}
}

func TestAtEndFollowsTheProgramWithOrWithoutAReport(t *testing.T) {
	for _, dir := range []string{"", t.TempDir()} {
		result := testrig.Run(t, testrig.Job{Argv: watchShell(dir, "echo program; kill -KILL $$"), Env: []string{"PRINT_AT_END=end"}})
		assert.Equal(t, "program\nend", result.Stdout)
		assert.Empty(t, result.Stderr)
		assert.Equal(t, 137, result.Status)
	}
}

func TestProgramThatCannotStart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "program")
	run := func() (testrig.Result, report.Rank) {
		dir := t.TempDir()
		return testrig.Run(t, testrig.Job{Argv: watched(dir, file, "word")}), load(t, dir).Ranks[0]
	}
	result, rank := run()
	assert.Equal(t, 127, result.Status)
	assert.Contains(t, rank.Error, "no such file")

	require.NoError(t, os.WriteFile(file, []byte("echo $1"), 0o644))
	result, rank = run()
	assert.Equal(t, 126, result.Status)
	assert.Equal(t, 126, *rank.Program.ExitStatus)

	require.NoError(t, os.Chmod(file, 0o755))
	result, _ = run()
	assert.Equal(t, "word\n", result.Stdout, "a script with no #! line is run by the shell")

	require.NoError(t, os.WriteFile(file, []byte("\x7fELF\x00 for another machine"), 0o755))
	result, _ = run()
	assert.Equal(t, 126, result.Status)
}

func TestBadFolderIsRefusedBeforeTheProgramStarts(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o644))
	result := testrig.Run(t, testrig.Job{Argv: watchShell(file, "echo started")})
	assert.Equal(t, 1, result.Status)
	assert.Empty(t, result.Stdout)
	assert.Contains(t, result.Stderr, file)
	assert.Contains(t, result.Stderr, "not a directory")
}

func TestLosingTheFolderDoesNotStopTheProgram(t *testing.T) {
	dir := t.TempDir()
	result := testrig.Run(t, testrig.Job{Argv: watchShell(dir, fmt.Sprintf("mv %s %[1]s.gone; exit 7", dir))})
	assert.Equal(t, 7, result.Status)
	assert.Equal(t, 1, strings.Count(result.Stderr, "cannot write"), result)
}

func TestDescriptorsAreThoseOfAPlainChild(t *testing.T) {
	list := func(argv ...string) string {
		redirect := []string{"sh", "-c", `exec "$@" 3>&1 7>&1`, "sh"}
		script := []string{"/bin/sh", "-c", "cat >&7; echo three >&3; ls /proc/self/fd"}
		return testrig.Run(t, testrig.Job{Argv: slices.Concat(redirect, argv, script), Stdin: "seven\n"}).Stdout
	}
	got := list(watched(t.TempDir())...)
	assert.Contains(t, got, "seven\nthree\n")
	assert.Equal(t, list(), got)
}

func TestEachSignalArrivesOnce(t *testing.T) {
	const direct, group = 1, -1
	for name, tc := range map[string]struct {
		target int
		prefix []string
	}{
		"sent to the watcher":                   {direct, nil},
		"sent to the group":                     {group, nil},
		"sent to a group that the program left": {group, []string{"/usr/bin/env", "setsid"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want := "ready\n"
			argv := append([]string{"setsid"}, watched(t.TempDir(), append(tc.prefix, testrig.Self("echo-signals")...)...)...)
			result := testrig.Run(t, testrig.Job{Argv: argv, During: func(p *testrig.Process) {
				p.WaitFor("ready", 1)
				send := func(target int, sig syscall.Signal) {
					require.NoError(t, syscall.Kill(target*p.PID(), sig))
					line := fmt.Sprintf("<%d>\n", sig)
					want += line
					p.WaitFor(line, 1)
				}
				send(direct, syscall.SIGUSR2) // once this is through, the witness is in place
				for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1, firstRealTime} {
					send(tc.target, sig)
				}
				send(direct, syscall.SIGTERM)
			}})
			assert.Equal(t, want, result.Stdout)
			assert.Zero(t, result.Status)
		})
	}
}

func TestIgnoredSignalStaysIgnored(t *testing.T) {
	argv := append([]string{"sh", "-c", `trap "" HUP USR1 PIPE; exec "$@"`, "sh"}, watchShell(t.TempDir(), "kill -HUP $$; kill -USR1 $$; kill -PIPE $$; echo alive")...)
	assert.Equal(t, "alive\n", testrig.Run(t, testrig.Job{Argv: argv}).Stdout)
}

const barrier = `#include <mpi.h>
int main(void) { MPI_Init(0, 0); MPI_Barrier(MPI_COMM_WORLD); return MPI_Finalize(); }`

// The program reaches its launcher through inherited descriptors, and two launches stay apart in one folder.
func TestUnderMPI(t *testing.T) {
	if testing.Short() {
		t.Skip("starts MPI jobs")
	}
	testrig.EachMPI(t, func(t *testing.T, m testrig.MPI) {
		dir := t.TempDir()
		program := m.Program(t, "barrier", fstest.MapFS{"main.c": {Data: []byte(barrier)}})
		for _, argv := range [][]string{watched(dir, program), watchShell(dir, "true")} {
			result := m.Run(t, testrig.Job{Argv: argv, Nodes: []int{2, 1}})
			require.Zero(t, result.Status, result)
		}
		var ids []string
		for run, command := range []string{program, "/bin/sh"} {
			loaded, err := store.Load(dir, run+1)
			require.NoError(t, err)
			assert.Equal(t, 2, loaded.Runs)
			require.Len(t, loaded.Report.Ranks, 3)
			for _, rank := range loaded.Report.Ranks {
				assert.Equal(t, command, rank.Program.Command[0])
				assert.Equal(t, new(0), rank.Program.ExitStatus)
			}
			ids = append(ids, loaded.Report.RunID)
		}
		assert.NotContains(t, ids, "")
	})
}

func TestLongCommandIsCut(t *testing.T) {
	got := shorten([]string{"python", strings.Repeat("é", maxCommandBytes), "more"})
	assert.Equal(t, []string{"python", strings.Repeat("é", (maxCommandBytes-len("python "))/2) + "…"}, got)
}

func TestUnderSlurm(t *testing.T) {
	if testing.Short() {
		t.Skip("starts Slurm")
	}
	cluster, dir := testrig.Slurm(t), t.TempDir()
	for range 2 {
		result := cluster.Srun(t, testrig.Job{Argv: watchShell(dir, "true"), Ranks: 2})
		require.Zero(t, result.Status, result)
	}
	for run, id := range []string{"slurm-1.0", "slurm-2.0"} {
		loaded, err := store.Load(dir, run+1)
		require.NoError(t, err)
		assert.Equal(t, id, loaded.Report.RunID)
		assert.Len(t, loaded.Report.Ranks, 2)
	}
}
