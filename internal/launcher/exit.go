package launcher

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// patience bounds each wait for Hydra's proxy.
const patience = 2 * time.Second

// Exit ends a process that has not reached MPI_Init, in such a way that its peers do not wait for it there. What was
// written to stdout and stderr is delivered first. Status 0, and a job of one rank, exit in the ordinary way.
//
// Hydra ignores such a rank's exit unless it aborts through PMI, which keeps the status, or dies by SIGKILL.
func Exit(status int) {
	if info, _ := Detect(); status != 0 && info.Name == Hydra && info.Size != 1 {
		Flush()
		if abort(status) {
			time.Sleep(patience) // the proxy kills us
		}
		_ = unix.Kill(os.Getpid(), unix.SIGKILL)
	}
	os.Exit(status)
}

// Flush waits, for a moment at most, until the launcher has taken what was written to stdout and stderr.
func Flush() {
	drain(unix.Stdout)
	drain(unix.Stderr)
}

// drain waits until the reader of a pipe has taken all that is in it.
func drain(fd int) {
	if fileType(fd) != unix.S_IFIFO {
		return
	}
	for end := time.Now().Add(patience); time.Now().Before(end); time.Sleep(time.Millisecond) {
		if unread, err := unix.IoctlGetInt(fd, unix.TIOCINQ); err != nil || unread == 0 {
			return
		}
	}
}

// abort asks Hydra to end the job with status, and reports whether the request was sent.
func abort(status int) bool {
	fd, err := strconv.Atoi(os.Getenv("PMI_FD"))
	if err != nil || fileType(fd) != unix.S_IFSOCK {
		return false
	}
	request := fmt.Appendf(nil, "cmd=abort exitcode=%d\n", status)
	return unix.Send(fd, request, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT) == nil
}

func fileType(fd int) uint32 {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return 0
	}
	return stat.Mode & unix.S_IFMT
}
