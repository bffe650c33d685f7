package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/taenv/taenv/cudaenv/report"
	"github.com/taenv/taenv/internal/closed"
	"github.com/taenv/taenv/internal/exitstatus"
	"github.com/taenv/taenv/internal/reporting/store"
	"github.com/taenv/taenv/internal/watch"
)

const (
	// saveGap is the least time between writes for small news, which is all that SIGKILL can lose.
	saveGap = time.Second
	// lastSavePatience is how long the end of the program may wait for the last write.
	lastSavePatience = 20 * time.Second
	// maxCommandBytes bounds the recorded command line.
	maxCommandBytes = 4096
)

// record is one rank's file.
type record struct {
	job      Job
	path     string
	start    time.Time
	watcher  *watch.Watcher
	news     chan struct{} // something is worth a write soon
	urgent   chan struct{} // a write cannot wait, since SIGKILL may follow
	done     chan struct{} // the program's end is on record
	saved    chan struct{} // the last write is over
	warnOnce sync.Once

	pid     int
	failure string // why the program did not start

	mu      sync.Mutex
	program report.Program
	ran     time.Duration // set once it has ended
}

// newRecord writes the rank's first file, so that a bad folder is refused before the program starts.
func newRecord(job Job) (*record, error) {
	now := time.Now()
	job.Header.RunID = store.RunID()
	r := &record{
		job: job, path: store.NewRankFile(job.Dir, job.Part.Rank.Rank, now), start: now,
		news: make(chan struct{}, 1), urgent: make(chan struct{}, 1), done: make(chan struct{}), saved: make(chan struct{}),
		program: report.Program{Command: shorten(job.Argv), Started: now.UTC(), State: report.Running, LaunchID: job.RunID},
	}
	r.watcher = watch.New(watch.Config{Rank: job.Part.Rank, Meters: job.Meters, Env: job.Env, Changed: r.changed})
	return r, r.save()
}

func shorten(argv []string) []string {
	room := maxCommandBytes
	for i, arg := range argv {
		if len(arg) >= room {
			return append(slices.Clone(argv[:i]), strings.ToValidUTF8(arg[:room], "")+"…")
		}
		room -= len(arg) + 1
	}
	return argv
}

// changed asks for a write.
func (r *record) changed(urgent bool) {
	c := r.news
	if urgent {
		c = r.urgent
	}
	select {
	case c <- struct{}{}:
	default:
	}
}

// started takes the ids of the program and of our other child, the witness of signals.
func (r *record) started(pid, witness int) {
	r.pid = pid
	r.changed(false)
	r.watcher.Start(witness)
	go r.keepSaving()
}

// failed is for a program that did not start.
func (r *record) failed(err error) {
	r.failure = err.Error()
	r.program.State, r.program.ExitStatus, r.program.NotSampled = report.Exited, new(exitstatus.Status(err)), "the program did not start"
	r.saveOrWarn()
}

// signalled notes a request to end, which launchers follow with SIGKILL.
func (r *record) signalled(sig unix.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.program.State == report.Running && (sig == unix.SIGTERM || sig == unix.SIGINT || sig == unix.SIGHUP) {
		r.program.Signal = signalName(sig)
		r.changed(true)
	}
}

func (r *record) ended(status unix.WaitStatus) {
	at := time.Now()
	r.watcher.Stop()
	r.setEnd(status, at)
	if !closed.Within(lastSavePatience, r.saved) {
		warn(fmt.Errorf("writing %q took more than %s", r.path, lastSavePatience))
	}
}

func (r *record) setEnd(status unix.WaitStatus, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.program.State, r.program.ExitStatus, r.program.Signal = report.Exited, new(shellStatus(status)), ""
	r.ran = at.Sub(r.start)
	if status.Signaled() {
		r.program.State, r.program.Signal = report.Killed, signalName(status.Signal())
	}
	close(r.done)
}

func signalName(sig unix.Signal) string {
	return cmp.Or(unix.SignalName(sig), "signal "+strconv.Itoa(int(sig)))
}

// keepSaving rewrites the file as the figures change, and a last time when the program has ended.
func (r *record) keepSaving() {
	defer close(r.saved)
	heartbeat := time.NewTimer(store.Heartbeat)
	news, rested := r.news, (<-chan time.Time)(nil)
	for changed := r.start; ; {
		select {
		case <-r.done:
			r.saveOrWarn()
			return
		case <-rested:
			news = r.news
			continue
		case <-news:
		case <-r.urgent:
			changed = time.Now()
		case <-heartbeat.C:
		}
		r.saveOrWarn()
		// The file lags by at most half the time since the last large change, so it soon shows that the program survived that.
		heartbeat.Reset(min(max(time.Since(changed)/2, saveGap), store.Heartbeat))
		news, rested = nil, time.After(saveGap)
	}
}

func (r *record) saveOrWarn() {
	if err := r.save(); err != nil {
		r.warnOnce.Do(func() { warn(err) })
	}
}

func (r *record) save() error {
	r.mu.Lock()
	program, ran := r.program, r.ran
	r.mu.Unlock()
	if program.State == report.Running {
		ran = time.Since(r.start)
	}
	rank, notSampled := r.watcher.Snapshot(ran)
	program.Seconds, program.NotSampled = rank.HostUsage.Seconds, cmp.Or(program.NotSampled, notSampled)
	rank.PID, rank.Error, rank.Program = r.pid, r.failure, &program
	return store.SaveRank(r.path, r.job.Header, max(r.job.WorldSize, 0), store.Part{Rank: rank, Warnings: r.job.Part.Warnings})
}
