// Package launcher finds out which launcher started this process, and what it says about ranks.
//
// Launchers nest, and each leaves its variables behind for everything below it. All values are therefore taken from
// one launcher: the one that is the nearest ancestor process.
package launcher

import (
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/taenv/taenv/internal/exitstatus"
	"github.com/taenv/taenv/internal/procfs"
)

// The names of the launchers, as Info and TA_LAUNCHER spell them.
const (
	Torchrun = "torchrun"
	Generic  = "generic" // anything else that sets LOCAL_RANK, such as DeepSpeed
	OpenMPI  = "openmpi"
	Hydra    = "hydra"
	MVAPICH2 = "mvapich2"
	JSRun    = "jsrun"
	PALS     = "pals"
	Flux     = "flux"
	Slurm    = "slurm"
)

// Info is what one launcher says about this process. With no launcher, the process is rank 0 of 1.
type Info struct {
	Name                             string // "" for none
	Rank, Size, LocalRank, LocalSize int    // -1 if the launcher does not say
	PID                              int    // the launcher's process among our ancestors; 0 if not found
	Exe                              string // its executable; "" if not found or not readable
	// Job is the same for the ranks of one launch on one node, and differs between launches. It is "" if nothing
	// identifies the launch.
	Job string

	saidAlone bool // TA_LAUNCHER or an interactive shell shows that the process is on its own, whatever else it has inherited
}

var alone = Info{Size: 1, LocalSize: 1}

// Detect returns what the innermost launcher, or the one that TA_LAUNCHER names, says about this process. The Info
// is usable even with an error: a bad TA_LAUNCHER is passed over, and bad numbers make the process rank 0 of 1.
//
// It looks once, since starting MPI changes the variables, and gives every later caller the same answer.
func Detect() (Info, error) { return detected() }

var detected = sync.OnceValues(func() (Info, error) { return detect(os.Getenv, procfs.Local.Ancestry(os.Getppid())) })

// lineage yields the ancestors of this process, nearest first.
type lineage = iter.Seq2[procfs.Process, procfs.Stat]

// ancestor is one of them. Another user's is known by its name alone.
type ancestor struct {
	pid       int
	name, exe string
}

func detect(env environ, ancestors lineage) (Info, error) {
	saidAlone := Info{Size: 1, LocalSize: 1, saidAlone: true}
	if choice(env) == "none" {
		return saidAlone, nil
	}
	present, refusal := candidates(env)
	if len(present) == 0 {
		return alone, refusal
	}
	f, parent := nearest(present, env, ancestors)
	if f.name == Slurm && choice(env) != Slurm && inInteractiveShell(env, ancestors) {
		return saidAlone, refusal
	}
	info, err := f.read(env)
	switch {
	case err != nil && f.name == Generic && choice(env) != Generic:
		return alone, refusal // such common names may mean anything; SignOfParallelJob tells of them
	case err != nil:
		return alone, err
	}
	info.PID, info.Exe, info.Job = parent.pid, parent.exe, f.jobKey(env, parent)
	return info, refusal
}

func choice(env environ) string { return strings.ToLower(strings.TrimSpace(env("TA_LAUNCHER"))) }

// ForMPI returns what an MPI library is expected to make of the launch. To MPI, a generic launcher is none.
func (i Info) ForMPI() Info {
	if i.Name == Generic {
		return alone
	}
	return i
}

// OffersPMI reports whether whatever started this process has left an MPI library a way to find its peers.
func OffersPMI() bool {
	by, _ := Detect()
	return !by.saidAlone && slices.ContainsFunc([]string{"PMIX_RANK", "PMI_RANK", "PMI_FD", "PMI_PORT", "PMI_CONTROL_PORT"},
		func(name string) bool { return os.Getenv(name) != "" })
}

// candidates returns the launchers whose variables are set, or only the one that TA_LAUNCHER names.
func candidates(env environ) ([]*family, error) {
	name := choice(env)
	var present []*family
	var names []string
	var named *family
	for _, f := range families {
		if names = append(names, f.name); f.name == name {
			named = f
		}
		if f.present(env) {
			present = append(present, f)
		}
	}
	if len(present) > 0 && present[0].name == Generic && present[0] != named &&
		slices.ContainsFunc(present, func(other *family) bool { return present[0].isCopiedFrom(other, env) }) {
		present = present[1:]
	}
	var err error
	switch {
	case slices.Contains(present, named):
		present = []*family{named}
	case named != nil:
		err = fmt.Errorf("TA_LAUNCHER=%s, but %s is not set: start the job with that launcher, or unset TA_LAUNCHER", name, named.marker)
	case name != "" && name != "auto":
		err = fmt.Errorf("TA_LAUNCHER=%.80q: want auto, none, %s", env("TA_LAUNCHER"), strings.Join(names, ", "))
	}
	return present, exitstatus.WithStatus(exitstatus.Usage, err)
}

// nearest picks the launcher that is the closest ancestor. A launcher is known by the name of its daemon, or else by
// being the first ancestor that does not have our values of its variables, and so must have set them.
func nearest(present []*family, env environ, ancestors lineage) (*family, ancestor) {
	var setter ancestor // where the variables of a sole candidate were set, in case no daemon has a known name
	for process, stat := range ancestors {
		p := ancestor{process.PID, stat.Name, process.Executable()}
		for _, f := range present {
			if f.isDaemon(p) {
				return f, p
			}
		}
		if setter.pid != 0 {
			continue
		}
		theirs, ok := process.Variables()
		if !ok {
			continue
		}
		changed := slices.DeleteFunc(slices.Clone(present), func(f *family) bool { return f.inherited(env, theirs) })
		if len(changed) > 0 {
			present, setter = changed, p
		}
	}
	// The ancestors are hidden, as in a container. A launcher of one rank is usually just the shell around the real one.
	for _, f := range present {
		if env(f.size) != "1" {
			return f, setter
		}
	}
	return present[0], setter
}
