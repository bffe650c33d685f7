package launcher

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/taenv/taenv/internal/procfs"
)

// HydraHost returns this rank's host as the user spelt it to MPICH's Hydra, and "" under any other launcher.
func (i Info) HydraHost() string {
	if i.Name != Hydra {
		return ""
	}
	return hydraHost(os.Getenv)
}

// hydraHost returns a rank's host as the user spelt it to Hydra, whose newer versions use the first variable.
func hydraHost(env environ) string {
	return cmp.Or(env("PMI_HOSTNAME"), env("MPIR_CVAR_CH3_INTERFACE_HOSTNAME"))
}

// SplitsNode reports whether LocalRank and LocalSize cover only some of the job's ranks on this node. Given the hosts
// A,B,A, Hydra starts two proxies on A and numbers the ranks of each from 0. The earlier proxy's ranks may not notice.
// Nothing tells a rank that a second proxy is to come, so the numbers cannot be mended without delaying every job.
func (i Info) SplitsNode() bool {
	if i.Name != Hydra || i.Size == i.LocalSize || i.Exe == "" {
		return false
	}
	proc := procfs.Local
	launch := controlPort(proc.Process(i.PID))
	return launch != "" && slices.ContainsFunc(proc.IDs(), func(pid int) bool {
		twin := proc.Process(pid)
		if pid == i.PID || twin.Executable() != i.Exe || controlPort(twin) != launch {
			return false
		}
		// Hosts of other names on this machine are meant as other nodes.
		children := twin.Read("task/" + strconv.Itoa(pid) + "/children")
		return slices.ContainsFunc(strings.Fields(children), func(child string) bool {
			pid, _ := strconv.Atoi(child)
			theirs, ok := proc.Process(pid).Variables()
			return ok && hydraHost(theirs) != "" && hydraHost(theirs) == hydraHost(os.Getenv)
		})
	})
}

// controlPort returns the address of the mpiexec to which a Hydra proxy answers, or "".
func controlPort(proxy procfs.Process) string {
	return optionOf(proxy, "--control-port")
}

// optionOf returns the word that follows an option on a process's command line, or "".
func optionOf(p procfs.Process, option string) string {
	_, rest, _ := strings.Cut(p.Read("cmdline"), "\x00"+option+"\x00")
	value, _, _ := strings.Cut(rest, "\x00")
	return value
}
