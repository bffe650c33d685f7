package launcher

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// environ looks up a variable.
type environ func(name string) string

// family holds the variables and daemons of one kind of launcher. An empty variable name reads as unset.
type family struct {
	name                             string
	marker                           string // set by this launcher and by no other
	rank, size, localRank, localSize string
	// job lists variables that are equal among the ranks of one launch on one node. If the first is set, they also differ
	// between launches.
	job     []string
	daemons []string // the programs that start ranks
	unbind  string   // how to launch without binding ranks to CPUs
}

// families is ordered from the usually innermost to the usually outermost.
var families = []*family{
	{
		name: Torchrun, marker: "TORCHELASTIC_RUN_ID",
		rank: "RANK", size: "WORLD_SIZE", localRank: "LOCAL_RANK", localSize: "LOCAL_WORLD_SIZE",
		job:     []string{"MASTER_PORT", "MASTER_ADDR", "GROUP_RANK", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"},
		daemons: []string{"torchrun", "pt_elastic"},
	}, {
		name: Generic, marker: "LOCAL_RANK",
		rank: "RANK", size: "WORLD_SIZE", localRank: "LOCAL_RANK", localSize: "LOCAL_WORLD_SIZE",
		job: []string{"MASTER_PORT", "MASTER_ADDR", "CROSS_RANK", "NODE_RANK"},
	}, {
		name: OpenMPI, marker: "OMPI_COMM_WORLD_RANK",
		rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", localRank: "OMPI_COMM_WORLD_LOCAL_RANK", localSize: "OMPI_COMM_WORLD_LOCAL_SIZE",
		job:     []string{"PMIX_SERVER_URI2", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"},
		daemons: []string{"orterun", "orted", "prte", "prted", "prterun", "mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.openmpi"},
		unbind:  "mpirun --bind-to none",
	}, {
		name: Hydra, marker: "MPI_LOCALRANKID",
		rank: "PMI_RANK", size: "PMI_SIZE", localRank: "MPI_LOCALRANKID", localSize: "MPI_LOCALNRANKS",
		job:     []string{intelMarker, "HYDRA_BSTRAP_PROXY_ID"}, // only Intel MPI sets these
		daemons: []string{"hydra_pmi_proxy", "pmi_proxy"},
		unbind:  "mpiexec -bind-to none",
	}, {
		name: MVAPICH2, marker: "MV2_COMM_WORLD_RANK",
		rank: "MV2_COMM_WORLD_RANK", size: "MV2_COMM_WORLD_SIZE", localRank: "MV2_COMM_WORLD_LOCAL_RANK", localSize: "MV2_COMM_WORLD_LOCAL_SIZE",
		job: []string{"PMI_PORT", "MPIRUN_ID"}, daemons: []string{"mpispawn"}, unbind: "MV2_ENABLE_AFFINITY=0",
	}, {
		name: JSRun, marker: "JSM_NAMESPACE_RANK",
		rank: "JSM_NAMESPACE_RANK", size: "JSM_NAMESPACE_SIZE", localRank: "JSM_NAMESPACE_LOCAL_RANK", localSize: "JSM_NAMESPACE_LOCAL_SIZE",
		job: []string{"PMIX_NAMESPACE", "LSB_JOBID"}, daemons: []string{"jsmd"}, unbind: "jsrun --bind none",
	}, {
		name: PALS, marker: "PALS_RANKID",
		rank: "PALS_RANKID", localRank: "PALS_LOCAL_RANKID", localSize: "PALS_LOCAL_SIZE",
		job: []string{"PALS_APID"}, daemons: []string{"palsd"}, unbind: "mpiexec --cpu-bind none",
	}, {
		name: Flux, marker: "FLUX_TASK_RANK",
		rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE", localRank: "FLUX_TASK_LOCAL_ID",
		job: []string{"FLUX_JOB_ID", "FLUX_URI"}, daemons: []string{"flux-shell"}, unbind: "flux run -o cpu-affinity=off",
	}, {
		name: Slurm, marker: "SLURM_STEP_NUM_TASKS",
		rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", localRank: "SLURM_LOCALID",
		job: []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, daemons: []string{"slurmstepd"}, unbind: "srun --cpu-bind=none",
	},
}

// intelMarker is set by Intel MPI's Hydra alone, and is equal on all ranks of a job.
const intelMarker = "I_MPI_HYDRA_UUID"

// firstSpecialStep starts the step ids that Slurm keeps for batch scripts and salloc's shell.
const firstSpecialStep = 0xfffffff0

func (f *family) present(env environ) bool {
	switch f.name {
	case Slurm:
		if step, err := strconv.ParseInt(env("SLURM_STEP_ID"), 10, 64); err == nil && (step < 0 || step >= firstSpecialStep) {
			return false
		}
	case Generic:
		// Programs write -1 for "not distributed".
		localRank, err := strconv.Atoi(strings.TrimSpace(env(f.marker)))
		// LOCAL_RANK=0 by itself is often set just to satisfy a script.
		hasPeers := localRank > 0 || env(f.size)+env(f.localSize)+env("LOCAL_SIZE") != ""
		return err == nil && localRank >= 0 && hasPeers && env("TORCHELASTIC_RUN_ID") == ""
	}
	return env(f.marker) != ""
}

// isCopiedFrom reports whether the generic variables, f's, were probably derived from those of another launcher, as
// scripts for PyTorch often do. They then tell of no launcher of their own.
func (f *family) isCopiedFrom(other *family, env environ) bool {
	same := func(ours, theirs string) bool {
		return env(ours) == "" || env(theirs) == "" || env(ours) == env(theirs)
	}
	return f != other && same(f.rank, other.rank) && same(f.size, other.size)
}

func (f *family) isDaemon(p ancestor) bool {
	return slices.Contains(f.daemons, p.name) || slices.Contains(f.daemons, filepath.Base(p.exe))
}

// inherited reports whether an ancestor already had our values of the family's variables.
func (f *family) inherited(ours, theirs environ) bool {
	names := append([]string{f.marker, f.localRank, f.localSize}, f.job...)
	return theirs(f.marker) != "" && !slices.ContainsFunc(names, func(name string) bool {
		// Launchers share PMI's variables, so a change in those says nothing about which of them ran.
		return !strings.HasPrefix(name, "PMI") && ours(name) != theirs(name)
	})
}

// read takes the four numbers from the family's variables.
func (f *family) read(env environ) (Info, error) {
	v := *f
	switch {
	case f.name == Hydra && env("PMI_PORT") != "" && env("PMI_ID") != "":
		v.rank, v.size = "PMI_ID", "" // any PMI_RANK is an outer launcher's
	case f.name == Generic && env(f.localSize) == "":
		v.localSize = "LOCAL_SIZE" // as DeepSpeed has it
	case f.name == PALS && env(f.localRank) == "":
		v.localRank, v.localSize = "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"
	case f.name == PALS && env(f.localSize) == "":
		v.localSize = "PMI_LOCAL_SIZE"
	}
	var err error
	number := func(name string, least int) int {
		text := strings.TrimSpace(env(name))
		if text == "" {
			return -1
		}
		n, bad := strconv.Atoi(text)
		if bad != nil || n < least {
			err = fmt.Errorf("%s=%q is not a number from %d up", name, text, least)
		}
		return n
	}
	info := Info{
		Name: f.name, Rank: number(v.rank, 0), Size: number(v.size, 1),
		LocalRank: number(v.localRank, 0), LocalSize: number(v.localSize, 1),
	}
	if f.name == Slurm {
		info.LocalSize = tasksOnNode(env("SLURM_STEP_TASKS_PER_NODE"), number("SLURM_NODEID", 0))
	}
	if info.Size == 1 && info.LocalSize < 0 {
		info.LocalSize = 1
	}
	switch {
	case err != nil:
	case info.Size > 0 && info.Rank >= info.Size:
		err = fmt.Errorf("%s=%d is not below %s=%d", v.rank, info.Rank, v.size, info.Size)
	case info.LocalSize > 0 && info.LocalRank >= info.LocalSize:
		err = fmt.Errorf("%s=%d is not below the node's %d ranks", v.localRank, info.LocalRank, info.LocalSize)
	}
	if err != nil {
		return info, fmt.Errorf("launcher %s: %w: unset stale variables, or name the right launcher in TA_LAUNCHER", f.name, err)
	}
	return info, nil
}

// tasksOnNode returns an entry of a Slurm list such as 2(x3),1, which means 2,2,2,1. It returns -1 if there is none.
func tasksOnNode(list string, node int) int {
	for item := range strings.SplitSeq(list, ",") {
		tasksText, repeatText, repeated := strings.Cut(strings.TrimSuffix(item, ")"), "(x")
		if !repeated {
			repeatText = "1"
		}
		tasks, err1 := strconv.Atoi(tasksText)
		repeat, err2 := strconv.Atoi(repeatText)
		if err1 != nil || err2 != nil || tasks < 1 || repeat < 1 || node < 0 {
			break
		}
		if node < repeat {
			return tasks
		}
		node -= repeat
	}
	return -1
}
