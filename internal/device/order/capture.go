package order

import (
	"cmp"
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

var (
	errNotRecordable = errors.New("a graph cannot record this call; make it before or after Capture")
	errCaptureOver   = errors.New("the stream of a Capture works only until its function returns; use one of the Device's")
)

// Capture returns a graph of the work that record queues on the stream that it is given.
func (d *Device) Capture(record func(*Stream) error) (*Graph, error) {
	g := &Graph{device: d, isHeld: map[*tracker]bool{}}
	err := d.withLease(g, &g.lease, func() (err error) {
		returned := false
		defer func() {
			if err != nil || !returned {
				g.lease.close(errGraphClosed)
			}
		}()
		d.adopt(g)
		err = g.record(record)
		returned = true
		return cmp.Or(err, g.lease.err())
	})
	if err != nil {
		return nil, err
	}
	return g, nil
}

func (g *Graph) record(record func(*Stream) error) (err error) {
	env := g.device.env
	runtime.LockOSThread() // so that RefuseWhileRecording can know this goroutine by its thread
	defer runtime.UnlockOSThread()
	if _, nested := env.recordingThreads.LoadOrStore(unix.Gettid(), true); nested {
		return errNotRecordable
	}
	defer env.recordingThreads.Delete(unix.Gettid())
	env.recordings.Add(1)
	defer env.recordings.Add(-1)

	recorder, err := g.device.backend.NewRecorder()
	if err != nil {
		return err
	}
	defer func() {
		g.recording.shut()
		g.recording.drain()
		graph, failure := recorder.Finish()
		g.graph, g.isHeld, err = graph, nil, cmp.Or(err, failure)
	}()
	// A line that has failed queues no fence, and ends every wait with its error.
	line := env.watcher.NewLine(nil, new(uint32))
	line.Fail(errNotRecordable)
	return record(&Stream{device: g.device, index: -1, work: recorder, line: line, graph: g})
}

// RefuseWhileRecording is for calls that name no stream and do their work at once. Inside Capture they would seem to be
// recorded, and would not be.
func (e *Env) RefuseWhileRecording() error {
	if e.recordings.Load() > 0 {
		if _, recording := e.recordingThreads.Load(unix.Gettid()); recording {
			return errNotRecordable
		}
	}
	return nil
}
