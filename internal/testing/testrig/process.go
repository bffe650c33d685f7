package testrig

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/taenv/taenv/internal/procfs"
)

const (
	pollInterval = 5 * time.Millisecond
	// lingering is how long the processes of a job may outlive its launcher.
	lingering = 10 * time.Second
)

// Process is the running launcher of a job, or its one process if it has no launcher.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	marker         string // a variable that every process of the job inherits
	born           uint64 // in clock ticks since boot
	stdout, stderr lockedBuffer
	done           chan struct{}
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends sig to the process.
func (p *Process) Signal(sig os.Signal) {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(sig))
}

// WaitFor waits until the job has printed text count times, on stdout and stderr together, and returns its stdout so
// far. It fails the test if the job ends first.
func (p *Process) WaitFor(text string, count int) string {
	p.t.Helper()
	for ended := false; strings.Count(p.stdout.String()+p.stderr.String(), text) < count; {
		if ended {
			p.t.Fatalf("testrig: the job ended before it printed %q %d times\n%s%s", text, count, &p.stdout, &p.stderr)
		}
		select {
		case <-p.done:
			ended = true
		case <-time.After(pollInterval):
		}
	}
	return p.stdout.String()
}

// execute runs argv, the whole command line of job, with env on top of the base variables.
func execute(t testing.TB, job Job, dir string, argv, env []string) Result {
	t.Helper()
	p := &Process{t: t, cmd: exec.Command(argv[0], argv[1:]...), marker: "TESTRIG_JOB=" + dir, done: make(chan struct{})}
	p.cmd.Env = slices.Concat(baseEnv(dir), shortcuts(t), env, []string{p.marker})
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = job.Dir, &p.stdout, &p.stderr
	if job.Stdin != "" {
		p.cmd.Stdin = strings.NewReader(job.Stdin)
	}
	p.cmd.WaitDelay = lingering
	start := time.Now()
	check(t, p.cmd.Start())
	p.born = birth(p.PID())

	var result Result
	timeout := cmp.Or(job.Timeout, time.Minute)
	go func() {
		defer close(p.done)
		timer := time.AfterFunc(timeout, func() {
			if !job.MayTimeOut {
				p.dumpStacks()
			}
			p.kill()
		})
		_ = p.cmd.Wait() // the status is read from ProcessState
		result.Elapsed, result.TimedOut = time.Since(start), !timer.Stop()
	}()
	defer p.kill()
	if job.During != nil {
		job.During(p)
	}
	<-p.done

	result.Stdout, result.Stderr, result.Status = p.stdout.String(), p.stderr.String(), p.cmd.ProcessState.ExitCode()
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		result.Status = 128 + int(status.Signal())
	}
	if result.TimedOut && !job.MayTimeOut {
		t.Fatalf("testrig: %q did not end within %s\n%s", argv, timeout, result)
	}
	if !eventually(func() bool { return len(p.members()) == 0 }) {
		t.Errorf("testrig: %q left processes %v behind\n%s", argv, p.members(), result)
	}
	return result
}

// eventually reports whether condition comes true before lingering has passed.
func eventually(condition func() bool) bool {
	for deadline := time.Now().Add(lingering); !condition(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// dumpStacks makes the ranks that are this test binary print where they are stuck.
func (p *Process) dumpStacks() {
	self, _ := os.Executable()
	for _, pid := range p.members() {
		if exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); exe == self {
			_ = syscall.Kill(pid, syscall.SIGQUIT)
		}
	}
	select {
	case <-p.done:
	case <-time.After(time.Second):
	}
}

// kill ends every process of the job.
func (p *Process) kill() {
	_ = p.cmd.Process.Kill()
	eventually(func() bool {
		members := p.members()
		for _, pid := range members {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		return len(members) == 0
	})
}

// members lists the job's live processes. Launchers give ranks process groups of their own and daemons lose their
// parents, so the marker is all that they have in common.
func (p *Process) members() []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || birth(pid) < p.born {
			continue
		}
		env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		if bytes.Contains(env, []byte(p.marker+"\x00")) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// birth returns when a process started, or 0 if it is gone.
func birth(pid int) uint64 {
	stat, _ := procfs.Local.Process(pid).Stat()
	return stat.StartTicks
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
