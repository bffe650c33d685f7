// Package monitor runs a program as its child and keeps one small file about it: the rank's mapping, what package
// watch has seen of the program, and how it ended.
//
// To the launcher, the pair must look like the program alone. The child therefore shares our process group and our
// descriptors, gets each signal once, dies if we are killed, and its end becomes ours. Neither a driver nor a file
// system that hangs can delay a signal, or the end by more than a few seconds.
package monitor

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/command/run/executable"
	"github.com/taenv/taenv/internal/node/discover"
	"github.com/taenv/taenv/internal/reporting/store"
)

// Job is a program to run and what is known about its rank.
type Job struct {
	Dir       string                 // an existing folder; if empty, no file is kept
	Header    report.Report          // the job-wide fields
	Part      store.Part             // this rank; its devices are found by UUID
	Meters    func() discover.Meters // of those devices' vendor
	WorldSize int                    // 0 or less if the launcher does not say
	RunID     string                 // equal among the ranks of one launch on one node; may be empty
	Path      string                 // the executable, already looked up
	Argv      []string
	Env       []string
	AtEnd     func() // called once the program has ended
}

// statusSignal is what a shell adds to the number of the signal that ended a program.
const statusSignal = 128

// Run starts the program and, once that has ended, ends this process in the same way. It returns only if the program
// was not started, with an error that carries the exit status. The program inherits the calling thread's CPU affinity.
func Run(job Job) (err error) {
	// The kernel sends the parent-death signal when the forking thread ends, so that thread must stay.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	var rec *record // nil if no file is kept
	if job.Dir != "" {
		if rec, err = newRecord(job); err != nil {
			return fmt.Errorf("--report: %w", err)
		}
		// Orphans of the program become our children, so what they use is still traced to this rank.
		_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	}
	relay := newRelay()
	pid, err := start(job)
	if err != nil {
		if rec != nil {
			rec.failed(err)
		}
		return err
	}
	witness, signalled := relay.startWitness(), func(unix.Signal) {}
	if rec != nil {
		rec.started(pid, witness)
		signalled = rec.signalled
	}
	go relay.forward(pid, signalled)

	status := wait(pid)
	if relay.close(); rec != nil {
		rec.ended(status)
	}
	job.AtEnd()
	if status.Signaled() {
		dieBy(status.Signal())
	}
	os.Exit(shellStatus(status)) //nolint:gocritic // the deferred call serves the early returns
	return nil
}

// start forks the program. Descriptors above 2 that we inherited, such as PMI_FD, stay open in it at the same numbers,
// because they are not marked close-on-exec and nothing is moved over them.
func start(job Job) (pid int, err error) {
	attr := &syscall.ProcAttr{Env: job.Env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}}
	err = executable.Start(job.Path, job.Argv, func(path string, argv []string) (err error) {
		pid, err = syscall.ForkExec(path, argv, attr)
		return err
	})
	return pid, err
}

// wait reaps children, adopted ones too, until the program has ended.
func wait(pid int) unix.WaitStatus {
	for {
		var status unix.WaitStatus
		switch got, err := unix.Wait4(-1, &status, 0, nil); {
		case got == pid:
			return status
		case errors.Is(err, unix.ECHILD):
			panic("monitor: something else reaped the program")
		}
	}
}

func shellStatus(status unix.WaitStatus) int {
	if status.Signaled() {
		return statusSignal + int(status.Signal())
	}
	return status.ExitStatus()
}

// warn reports trouble with the record, which never stops the program.
func warn(err error) { fmt.Fprintln(os.Stderr, "ta-launch: --report:", err) }
