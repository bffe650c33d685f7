// Package mps finds, starts and stops NVIDIA's Multi-Process Service, under which the kernels of ranks that share a GPU run at
// the same time.
//
// A private daemon must outlive whichever rank started it, and stop even if every rank is killed. A small process of its own,
// the keeper, sees to that: each rank holds a connection to it, and it stops the daemon when the last connection closes.
package mps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/taenv/taenv/internal/node/topology"
	"github.com/taenv/taenv/internal/procfs"
)

// PipeVariable names the folder in which a daemon and its clients find each other.
const PipeVariable = "CUDA_MPS_PIPE_DIRECTORY"

const controlProgram = "nvidia-cuda-mps-control"

const (
	startWait = 20 * time.Second
	// quitWait is how long the daemon may wait for clients that have outlived their ranks.
	quitWait = 10 * time.Second
)

// Running reports whether a daemon serves this process.
func Running() bool {
	return answers(cmp.Or(os.Getenv(PipeVariable), string(topology.Local())+"/tmp/nvidia-mps"))
}

// answers reports whether a daemon listens in a folder. The socket outlives its daemon, so only a connection shows that.
func answers(pipes string) bool {
	// Going through a descriptor keeps the address short enough for a socket.
	dir, err := unix.Open(pipes, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(dir) }()
	for _, kind := range []string{"unixpacket", "unix"} { // NVIDIA does not say which it uses
		conn, err := net.Dial(kind, fmt.Sprintf("/proc/self/fd/%d/control", dir))
		if err == nil {
			_ = conn.Close()
		}
		if err == nil || errors.Is(err, unix.EAGAIN) { // a daemon whose queue is full is alive too
			return true
		}
	}
	return false
}

// daemon is a private one, with its pipes and logs in a folder that only this user can enter.
type daemon struct {
	dir  string
	gpus []string // UUIDs
}

func (d *daemon) pipes() string { return filepath.Join(d.dir, "pipes") }
func (d *daemon) logs() string  { return filepath.Join(d.dir, "logs") }

// start returns once the daemon answers. Call stop even if it fails.
func (d *daemon) start() error {
	for _, dir := range []string{d.pipes(), d.logs()} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), startWait)
	defer cancel()
	err := d.control(ctx, "", "-d")
	// A daemon that fails after it has left its parent is our child by adoption, and then its end is all that we hear.
	for err == nil && !answers(d.pipes()) {
		if time.Sleep(time.Millisecond); ctx.Err() != nil || !hasChildren() {
			err = errors.New("the daemon does not answer")
		}
	}
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%s is not on PATH: it comes with NVIDIA's driver, and a container must be given it", controlProgram)
	case err != nil:
		return fmt.Errorf("%s -d: %w%s", controlProgram, err, d.lastWords())
	}
	return nil
}

// control runs NVIDIA's program on this daemon's folders. Its output goes to a file, since a daemon would hold a pipe open.
func (d *daemon) control(ctx context.Context, command string, args ...string) error {
	output, err := os.Create(filepath.Join(d.logs(), "output"))
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	cmd := exec.CommandContext(ctx, controlProgram, args...)
	cmd.Env = append(os.Environ(),
		PipeVariable+"="+d.pipes(), "CUDA_MPS_LOG_DIRECTORY="+d.logs(), "CUDA_VISIBLE_DEVICES="+strings.Join(d.gpus, ","))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(command), output, output
	return cmd.Run()
}

// lastWords returns the last lines of the daemon's output and log, for an error.
func (d *daemon) lastWords() (words string) {
	for _, name := range []string{"output", "control.log"} {
		data, _ := os.ReadFile(filepath.Join(d.logs(), name))
		if text := strings.TrimSpace(string(data)); text != "" {
			words += fmt.Sprintf(": %.300s", text[strings.LastIndexByte(text, '\n')+1:])
		}
	}
	return words
}

// stop ends the daemon and its servers, and removes their folders.
func (d *daemon) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), quitWait)
	defer cancel()
	if answers(d.pipes()) {
		_ = d.control(ctx, "quit\n") // what does not quit is killed below
	} else {
		cancel()
	}
	for hasChildren() {
		if ctx.Err() != nil && !killChildren() {
			break
		}
		time.Sleep(time.Millisecond)
	}
	_ = os.RemoveAll(d.dir)
}

// hasChildren collects the children that have ended, and reports whether any is left. The keeper adopts orphans, so its children
// are the daemon and, once that has gone, its servers.
func hasChildren() bool {
	for {
		if pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); pid <= 0 {
			return !errors.Is(err, unix.ECHILD)
		}
	}
}

// killChildren reports whether it found any.
func killChildren() (found bool) {
	for _, pid := range procfs.Local.IDs() {
		if stat, ok := procfs.Local.Process(pid).Stat(); ok && stat.Parent == os.Getpid() {
			found = unix.Kill(pid, unix.SIGKILL) == nil || found
		}
	}
	return found
}
