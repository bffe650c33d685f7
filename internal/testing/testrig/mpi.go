package testrig

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// The families of MPI.
const (
	OpenMPI = "openmpi"
	MPICH   = "mpich"
)

// MPI is one installed MPI and the way to launch it.
type MPI struct {
	Name     string // such as "openmpi4", "mpich5-abi" or "srun-mpich4"
	Family   string // OpenMPI or MPICH
	Major    int
	Intel    bool   // Intel MPI, which is of MPICH's family but has a launcher of its own
	Launcher string // the path of its mpirun
	Library  string // given to jobs as TA_MPI_LIBRARY, unless empty
	Srun     bool   // jobs are started by the srun of a private Slurm, not by Launcher
}

// MPIs returns the installed Open MPI and MPICH, in that order, and skips the test if there is neither.
//
// TA_TEST_MPI replaces them with a comma-separated list of [srun:]MPIRUN[=LIBRARY], where MPIRUN is a name or a path.
func MPIs(t testing.TB) []MPI {
	t.Helper()
	found, err := findMPIs()
	check(t, err)
	if len(found) == 0 {
		t.Skip("no mpirun of Open MPI or MPICH is installed")
	}
	return slices.Clone(found)
}

// EachMPI runs test as a subtest for each MPI that TA_TEST_MPI names. Without that variable it takes the first of MPIs
// alone, which keeps the tests quick; scripts/mpi-matrix runs them under the others.
func EachMPI(t *testing.T, test func(*testing.T, MPI)) {
	t.Helper()
	mpis := MPIs(t)
	if namedMPIs == "" {
		mpis = mpis[:1]
	}
	runUnder(t, mpis, test)
}

// EveryMPI runs test as a subtest for all of MPIs. It is for smoke tests, and for tests of what differs between MPIs.
func EveryMPI(t *testing.T, test func(*testing.T, MPI)) {
	t.Helper()
	runUnder(t, MPIs(t), test)
}

func runUnder(t *testing.T, mpis []MPI, test func(*testing.T, MPI)) {
	t.Helper()
	for _, m := range mpis {
		t.Run(m.Name, func(t *testing.T) { test(t, m) })
	}
}

// namedMPIs is read once, before any test clears the environment.
var namedMPIs = os.Getenv("TA_TEST_MPI")

var findMPIs = sync.OnceValues(func() ([]MPI, error) {
	var found []MPI
	if namedMPIs != "" {
		for entry := range strings.SplitSeq(namedMPIs, ",") {
			m, err := describe(strings.TrimSpace(entry))
			if err != nil {
				return nil, fmt.Errorf("TA_TEST_MPI: %w", err)
			}
			found = append(found, m)
		}
		return found, nil
	}
	for _, name := range []string{"mpirun.openmpi", "mpirun.mpich", "mpirun"} {
		if len(found) > 0 && name == "mpirun" {
			break
		}
		if m, err := describe(name); err == nil {
			found = append(found, m)
		}
	}
	return found, nil
})

// banners tell each MPI by what its launcher prints for --version. MVAPICH's is the same as MPICH's.
var banners = []struct {
	name, family string
	pattern      *regexp.Regexp
}{
	{OpenMPI, OpenMPI, regexp.MustCompile(`\((?:Open MPI|OpenRTE)\) (\d+)`)},
	{MPICH, MPICH, regexp.MustCompile(`HYDRA build details:\s+Version:\s+(\d+)`)},
	{"intel", MPICH, regexp.MustCompile(`Intel\(R\) MPI Library.* Version (\d+)`)},
}

// describe asks the launcher of one entry of TA_TEST_MPI what it is.
func describe(entry string) (MPI, error) {
	var m MPI
	entry, m.Srun = strings.CutPrefix(entry, "srun:")
	entry, m.Library, _ = strings.Cut(entry, "=")
	if m.Launcher = lookTool(entry); m.Launcher == "" {
		return m, fmt.Errorf("%s is not installed", entry)
	}
	banner, err := output("", m.Launcher, "--version")
	if err != nil {
		return m, err
	}
	for _, b := range banners {
		if match := b.pattern.FindStringSubmatch(banner); match != nil {
			m.Family, m.Name, m.Intel = b.family, b.name+match[1], b.name == "intel"
			m.Major, _ = strconv.Atoi(match[1])
		}
	}
	if m.Family == "" {
		return m, fmt.Errorf("%s belongs to neither Open MPI nor MPICH", m.Launcher)
	}
	if m.standardABI() {
		m.Name += "-abi"
	}
	if m.Srun {
		m.Name = "srun-" + m.Name
	}
	return m, nil
}

func (m MPI) standardABI() bool { return strings.HasPrefix(filepath.Base(m.Library), "libmpi_abi") }

var headerSearches sync.Map // mpicc -> func() error

// Program is the package's Program, compiled and linked by this MPI's mpicc. It skips the test if that or mpi.h is missing.
func (m MPI) Program(t testing.TB, name string, sources fs.FS, flags ...string) string {
	t.Helper()
	mpicc := "mpicc"
	if m.standardABI() {
		mpicc = "mpicc_abi"
	}
	dir, launcher := filepath.Split(m.Launcher)
	mpicc = needTool(t, filepath.Join(dir, mpicc+filepath.Ext(launcher)))
	// The compiler that mpicc was configured with need not be installed.
	cc := cCompiler(t)[0]
	compiler := []string{"env", "OMPI_CC=" + cc, "MPICH_CC=" + cc, mpicc}
	findHeader, _ := headerSearches.LoadOrStore(mpicc, sync.OnceValue(func() error {
		_, err := output("", append(slices.Clone(compiler), "-E", "-include", "mpi.h", "-x", "c", os.DevNull)...)
		return err
	}))
	if findHeader.(func() error)() != nil {
		t.Skipf("%s finds no mpi.h; scripts/test installs it", mpicc)
	}
	if prefix := filepath.Dir(filepath.Clean(dir)); prefix != "/usr" && prefix != "/" {
		flags = append(slices.Clone(flags), "-Wl,-rpath,"+filepath.Join(prefix, "lib"))
	}
	return compile(t, compiler, name, sources, flags)
}

// Run runs job under this MPI's launcher. It skips the test if the job has fake nodes and they cannot be made here.
//
// Open MPI's fake nodes are called node0, node1 and so on. MPICH's all keep this machine's host name, and
// can be Cyclic only if rank r belongs on node r modulo their number.
func (m MPI) Run(t testing.TB, job Job) Result {
	t.Helper()
	if m.Library != "" {
		job.Env = append([]string{"TA_MPI_LIBRARY=" + m.Library}, job.Env...)
	}
	if len(job.NodeOfRanks()) != job.ranks() {
		t.Fatalf("testrig: %d ranks do not fill nodes of %v", job.Ranks, job.Nodes)
	}
	if m.Srun {
		return Slurm(t).Srun(t, m.likeMpirun(job))
	}
	dir := scratch(t)
	var argv, env []string
	rankVariable := "PMI_RANK"
	if m.Family == OpenMPI {
		argv, env = m.openMPICommand(t, job, dir)
		rankVariable = "OMPI_COMM_WORLD_RANK"
	} else {
		argv = m.hydraCommand(t, job, dir)
	}
	argv = slices.Concat(argv, job.Flags, []string{"-n", strconv.Itoa(job.ranks())}, job.rankArgv(t, dir, rankVariable))
	return execute(t, job, dir, argv, append(env, job.Env...))
}

// likeMpirun makes srun treat job as mpirun would: one SIGINT ends it, and its ranks get Env even where Slurm has a
// value of its own, as it has for CUDA_VISIBLE_DEVICES.
func (m MPI) likeMpirun(job Job) Job {
	protocol := map[string]string{OpenMPI: "pmix", MPICH: "pmi2"}[m.Family]
	job.Flags = append([]string{"--overcommit", "--disable-status", "--mpi=" + protocol}, job.Flags...)
	rankEnv := map[int][]string{}
	for rank := range job.ranks() {
		rankEnv[rank] = slices.Concat(job.Env, job.RankEnv[rank])
	}
	job.RankEnv = rankEnv
	return job
}
