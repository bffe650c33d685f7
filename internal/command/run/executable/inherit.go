package executable

// #include "inherit.h"
import "C"

import (
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/taenv/taenv/internal/procfs"
)

// HideDescriptors keeps from the program whatever NVML or the driver has opened since inherited was listed.
func HideDescriptors(inherited []int) {
	for _, fd := range procfs.InheritedDescriptors() {
		if !slices.Contains(inherited, fd) {
			unix.CloseOnExec(fd)
		}
	}
}

// WasIgnored reports whether this process was started with a signal ignored, as under nohup.
func WasIgnored(sig unix.Signal) bool { return C.ta_was_ignored(C.int(sig)) != 0 }

// Become replaces this process with the program, which inherits the signal settings that this one started with.
// The caller has locked its thread.
func Become(path string, argv, env []string) error {
	C.ta_wrap_restore()
	return Start(path, argv, func(path string, argv []string) error { return syscall.Exec(path, argv, env) })
}
