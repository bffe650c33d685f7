package watch

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/launcher"
	"github.com/taenv/taenv/internal/procfs"
)

// Kinship is how a process relates to a rank.
type Kinship int

// The kinds of process.
const (
	Stranger  Kinship = iota
	Own               // the rank, or something that it started
	Peer              // the same for another rank of the job
	MPSServer         // it acts for its clients, which are listed too
	Invisible         // not in our /proc: ended, hidden, or in another PID namespace
)

// mpsServerName is as much of nvidia-cuda-mps-server as the kernel keeps.
const mpsServerName = "nvidia-cuda-mps"

// Rank is the process at the top of a rank.
type Rank struct {
	Proc procfs.FS
	PID  int
	// The job's other ranks run this executable below this process of the launcher's. A LauncherPID of 0 stands for any.
	// Executable is "" for a rank that is alone.
	Executable  string
	LauncherPID int
}

// ThisRank returns this process.
func ThisRank() Rank {
	r := Rank{Proc: procfs.Local, PID: os.Getpid()}
	if info, _ := launcher.Detect(); info.Size != 1 { // with an error, it is alone
		r.Executable, r.LauncherPID = r.Proc.Process(r.PID).Executable(), info.PID
	}
	return r
}

// Relate traces a process's ancestors.
func (r Rank) Relate(pid int) Kinship {
	kinship, belowPeer := Invisible, false
	for process, stat := range r.Proc.Ancestry(pid) {
		switch {
		case process.PID == pid && stat.Name == mpsServerName:
			return MPSServer
		case process.PID == r.PID:
			return Own
		}
		kinship, belowPeer = Stranger, belowPeer || r.Executable != "" && process.Executable() == r.Executable
		if belowPeer && (stat.Parent == r.LauncherPID || r.LauncherPID == 0) {
			return Peer
		}
	}
	return kinship
}

// Describe returns a process with its name and user, as far as they can be seen.
func Describe(pid int) report.Process {
	process, described := procfs.Local.Process(pid), report.Process{PID: pid}
	if stat, ok := process.Stat(); ok {
		described.Name = stat.Name
	}
	realID, _, _ := strings.Cut(process.Status("Uid"), "\t")
	if uid, err := strconv.Atoi(realID); err == nil {
		described.UID = &uid
	}
	return described
}

// maxOthers is how many processes of others a report lists for one device.
const maxOthers = 8

// Largest sorts processes by their memory, the most first, and cuts the list to what a report holds.
func Largest(others []report.Process) []report.Process {
	slices.SortStableFunc(others, func(a, b report.Process) int { return cmp.Compare(b.PeakBytes, a.PeakBytes) })
	return others[:min(len(others), maxOthers)]
}
