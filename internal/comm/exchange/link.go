package exchange

import (
	"cmp"
	"hash/crc64"
	"sync"
	"sync/atomic"

	"github.com/taenv/taenv/internal/comm/ipc"
	"github.com/taenv/taenv/internal/device/backend"
	"github.com/taenv/taenv/internal/device/order"
	"github.com/taenv/taenv/internal/native/cuda"
	"github.com/taenv/taenv/umpool"
)

// link is what transfers keep for a device. It is an order.Link.
type link struct {
	device   *order.Device
	policy   string
	gpu      uint64        // equal in the ranks that share a GPU
	context  *cuda.Context // nil on the host back end, as are the next three
	underMPS func() bool
	borrower *ipc.Borrower
	lender   *ipc.Lender // also nil if the device pool's memory cannot be shared

	stranded atomic.Bool // a transfer was given up while MPI had pinned memory in hand, which must then never be freed
}

// Attach readies a device that has its streams, but no pools yet. It calls neither the driver nor the system, so a program
// that never exchanges pays nothing.
func Attach(d *order.Device, policy string) {
	context, _ := backend.CUDA(d.Backend())
	l := &link{device: d, policy: policy, context: context, gpu: crc64.Checksum([]byte(d.Identity().UUID), crc64.MakeTable(crc64.ISO))}
	if context != nil {
		l.borrower, l.underMPS = ipc.NewBorrower(context), sync.OnceValue(context.UnderMPS)
	}
	d.SetLink(l)
}

func (l *link) Share(source umpool.Source) umpool.Source {
	if _, expandable := source.(umpool.Mapper); expandable || l.context == nil {
		return source
	}
	l.lender = ipc.NewLender(source, l.context)
	return l.lender
}

func (l *link) Stranded() bool { return l.stranded.Load() }

func (l *link) Close(closeBackend func() error) (err error) {
	if l.borrower != nil {
		err = l.borrower.Close()
	}
	if l.lender == nil {
		return cmp.Or(err, closeBackend())
	}
	return cmp.Or(err, l.lender.Close(closeBackend))
}

func (l *link) pinned() *umpool.Pool { return l.device.Pool(backend.Pinned) }

// takesTurns reports whether work other than a copy may have to wait for another process to leave the GPU.
func (l *link) takesTurns() bool { return l.device.Identity().SharedBy > 1 && !l.underMPS() }

// The driver has the GPU's compute engine perform an upload of less than this, unless it has several rows. Where processes
// take turns on that engine, the upload then takes 220 us in place of 14.
const smallestEngineUpload = 32 << 10

// upload queues a copy from pinned memory.
func (l *link) upload(to, from uintptr, size int64) (order.Point, error) {
	s := l.device.H2D()
	if size < 2 || size >= smallestEngineUpload || !l.takesTurns() {
		return s.QueueCopy(backend.OneRow(to, from, size), backend.AnyRoute)
	}
	copyTwoRows := func(offset uintptr, width int64) (order.Point, error) {
		rows := backend.Rows{To: to + offset, From: from + offset, ToPitch: width, FromPitch: width, Width: width, Count: 2}
		return s.QueueCopy(rows, backend.AnyRoute)
	}
	end, err := copyTwoRows(0, size/2)
	if err != nil || size%2 == 0 {
		return end, err
	}
	lastByte, err := copyTwoRows(uintptr(size-2), 1)
	if err != nil {
		return end, err // the first copy may still be running
	}
	return lastByte, nil
}
