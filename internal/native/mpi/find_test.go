package mpi

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/exitstatus"
	"github.com/taenv/taenv/internal/launcher"
	"github.com/taenv/taenv/internal/testing/testrig"
)

func TestMain(m *testing.M) {
	testrig.Main(m, map[string]func(){"start": loadAndStart, "load": func() {
		by, _ := launcher.Detect()
		library, err := Load("", by)
		if err != nil {
			fmt.Println(err)
			os.Exit(exitstatus.Status(err))
		}
		fmt.Println(library.Version, library.Path, library.Initialized())
	}})
}

// install makes a prefix that holds empty files.
func install(t *testing.T, files ...string) string {
	prefix, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, file := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(prefix, file)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(prefix, file), nil, 0o755))
	}
	return prefix
}

func TestCandidates(t *testing.T) {
	both := install(t, "lib/"+multiarch+"/libmpi.so.40", "lib/"+multiarch+"/libmpich.so.12")
	mvapich := install(t, "lib/libmpi.so.0")
	renamed := install(t, "lib/libmpi.so")
	module := install(t, "bin/mpirun", "lib64/libmpi.so.12")
	for _, c := range []struct {
		name, first string
		by          launcher.Info
		env         map[string]string
	}{
		{"Open MPI's prefix", both + "/lib/" + multiarch + "/libmpi.so.40", launcher.Info{Name: launcher.OpenMPI, Exe: both + "/bin/orted"}, nil},
		{"Hydra's prefix beats PATH", both + "/lib/" + multiarch + "/libmpich.so.12",
			launcher.Info{Name: launcher.Hydra, Exe: both + "/bin/hydra_pmi_proxy"}, map[string]string{"PATH": module + "/bin"}},
		{"MVAPICH 4", mvapich + "/lib/libmpi.so.0", launcher.Info{Name: launcher.Hydra, Exe: mvapich + "/bin/hydra_pmi_proxy"}, nil},
		{"an unknown soname", renamed + "/lib/libmpi.so", launcher.Info{Name: launcher.Hydra, Exe: renamed + "/bin/hydra_pmi_proxy"}, nil},
		{"hidden launcher", "libmpi.so.12", launcher.Info{Name: launcher.Hydra}, nil},
		{"another family on PATH", "libmpi.so.40", launcher.Info{Name: launcher.OpenMPI}, map[string]string{"PATH": module + "/bin"}},
		{"srun with PMIx", "libmpi.so.40", launcher.Info{Name: launcher.Slurm, Exe: both + "/sbin/slurmstepd"}, map[string]string{"PMIX_RANK": "0"}},
		{"srun with PMI-2", "libmpi.so.12", launcher.Info{Name: launcher.Slurm}, map[string]string{"PMI_FD": "9"}},
		{"srun with a module", module + "/lib64/libmpi.so.12", launcher.Info{Name: launcher.Slurm},
			map[string]string{"SLURM_MPI_TYPE": "pmix_v4", "PATH": module + "/bin"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, name := range []string{"PATH", "SLURM_MPI_TYPE", "PMIX_RANK", "PMI_FD", "PMI_RANK"} {
				t.Setenv(name, c.env[name])
			}
			assert.Equal(t, c.first, candidates(c.by)[0])
		})
	}
}

func TestLoadFindsTheLaunchersLibraryWithoutStartingIt(t *testing.T) {
	testrig.EveryMPI(t, func(t *testing.T, m testrig.MPI) {
		result := m.Run(t, testrig.Job{Argv: testrig.Self("load")})
		name := map[string]string{testrig.OpenMPI: "Open MPI v", testrig.MPICH: "MPICH "}[m.Family]
		assert.Regexp(t, fmt.Sprintf(`^(%s%d\.\S+|MVAPICH \S+|Intel.*) /\S+/libmpi\S+ false\n$`, name, m.Major), result.Stdout, result)
		assert.Contains(t, result.Stdout, " "+strings.TrimPrefix(filepath.Dir(filepath.Dir(m.Launcher)), "/usr"), result)
	})
}

func TestBadLibraries(t *testing.T) {
	library := func(source string) string {
		return filepath.Join(testrig.SharedLibrary(t, "libmpi.so", fstest.MapFS{"a.c": {Data: []byte(source)}, "calls.h": {Data: callsHeader}}), "libmpi.so")
	}
	const alien = `#include <string.h>
#include "calls.h"
#define STUB(name, ...) int MPI_##name(char *text) { strcpy(text, "Alien MPI 2"); return 0; }
TA_MPI_CALLS(STUB)
void PMPI_Init(void) {}`
	for path, want := range map[string]string{
		"/no/such/libmpi.so":               "cannot load an MPI library: tried /no/such/libmpi.so (not found)",
		install(t, "empty") + "/empty":     "file too short",
		library("int other;"):              "libmpi.so is not an MPI library",
		library("void PMPI_Init(void) {}"): "it lacks MPI_Abort",
		library(alien):                     `"Alien MPI 2" has neither Open MPI's ABI`,
	} {
		result := testrig.Run(t, testrig.Job{Argv: testrig.Self("load"), Env: []string{"TA_MPI_LIBRARY= " + path + "\r"}})
		assert.Equal(t, exitstatus.Usage, result.Status)
		assert.Contains(t, result.Stdout, want)
		assert.Contains(t, result.Stdout, "set TA_MPI_LIBRARY")
	}
}
