package launcher

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/taenv/taenv/internal/procfs"
)

var shells = []string{"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"}

// containerInits are process 1 under Apptainer and Singularity, in a container that has its own process ids.
var containerInits = []string{"appinit", "sinit"}

// inInteractiveShell reports whether this process was typed into the shell of "srun --pty bash". That shell is task 0 of a
// step whose other tasks never run what is typed. A step that is started from the shell inherits SLURM_PTY_PORT too, but has
// no such shell between a task and its slurmstepd.
func inInteractiveShell(env environ, ancestors lineage) bool {
	if env("SLURM_PTY_PORT") == "" || env("SLURM_PROCID") != "0" {
		return false
	}
	for process, stat := range ancestors {
		args := strings.Split(strings.TrimSuffix(process.Read("cmdline"), "\x00"), "\x00")[1:]
		switch {
		case stat.Name == "slurmstepd":
			return false
		case slices.Contains(shells, stat.Name) && !namesAScript(args):
			return true
		}
	}
	// A container may hide slurmstepd. Otherwise the process has left the step, as those of tmux do.
	return env("APPTAINER_CONTAINER") == "" && env("SINGULARITY_CONTAINER") == ""
}

// namesAScript reports whether a shell's arguments are more than options and their values.
func namesAScript(args []string) bool {
	for i, arg := range args {
		isValue := i > 0 && slices.Contains([]string{"--rcfile", "--init-file", "-o", "-O"}, args[i-1])
		if !isValue && !strings.HasPrefix(arg, "-") {
			return true
		}
	}
	return false
}

// SignOfParallelJob says why this process seems to be one of several ranks, though no launcher gives it a local rank. It
// returns "" if a launcher does, or if nothing suggests other ranks.
func (i Info) SignOfParallelJob() string {
	if i.Name != "" || i.saidAlone {
		return ""
	}
	return signOfParallelJob(os.Getenv, procfs.Local.Ancestry(os.Getppid()))
}

func signOfParallelJob(env environ, ancestors lineage) string {
	atLeast := func(name string, least int) bool {
		n, err := strconv.Atoi(strings.TrimSpace(env(name)))
		return err == nil && n >= least
	}
	for _, name := range []string{"PMI_SIZE", "WORLD_SIZE", "MP_PROCS"} {
		if atLeast(name, 2) {
			return name + " is " + strings.TrimSpace(env(name))
		}
	}
	rankVariables := []string{"PMI_RANK", "PMIX_RANK", "PMI_LOCAL_RANK", "ALPS_APP_PE"}
	for _, f := range families {
		rankVariables = append(rankVariables, f.rank, f.localRank)
	}
	for _, name := range rankVariables {
		if atLeast(name, 1) {
			return name + " is " + strings.TrimSpace(env(name))
		}
	}
	for process, stat := range ancestors {
		switch size, name := sizeIn(process.Read("environ")); {
		case size == 1:
			return ""
		case size > 1:
			return fmt.Sprintf("an ancestor process has %s=%d", name, size)
		case startsRanks(process, stat):
			return "it was started by " + stat.Name
		case slices.Contains(containerInits, stat.Name) && env("USER") == "":
			return "its container hides both the processes and the variables outside it"
		}
	}
	return ""
}

// sizeIn finds the size of a job in the raw environment of a process. Apptainer keeps the variables that --cleanenv removes
// in its own, inside a JSON string.
func sizeIn(environment string) (size int, variable string) {
	for _, f := range families {
		variable = f.size
		for _, before := range []string{"\x00", `"`} {
			if _, rest, found := strings.Cut("\x00"+environment, before+variable+"="); found && variable != "" {
				_, _ = fmt.Sscanf(rest, "%d", &size) // 0 if it is no number
				return size, variable
			}
		}
	}
	return 0, ""
}

func startsRanks(process procfs.Process, stat procfs.Stat) bool {
	if stat.Name == "slurmstepd" { // which also runs batch scripts, under titles such as [12.batch]
		return regexp.MustCompile(`\[\d+\.\d+[] ]`).MatchString(process.Read("cmdline"))
	}
	return slices.ContainsFunc(families, func(f *family) bool { return slices.Contains(f.daemons, stat.Name) })
}
