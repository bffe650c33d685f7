package order

import (
	"bytes"

	"github.com/taenv/taenv/internal/device/backend"
)

// Fill queues a write of value, which is the bytes of one element, to every element.
func (s *Stream) Fill(b *Buffer, value []byte) error {
	return s.submit([]*Buffer{b}, true, func() error {
		if err := b.checkReach(s); err != nil || b.Size() == 0 {
			return err
		}
		err := s.fill(b.addr, b.Size(), value)
		if err == nil && s.graph == nil {
			b.NoteOverwritten()
		}
		return err
	})
}

// fill repeats a pattern. The back end writes 16 bytes at most to each place, so a longer pattern takes several passes.
func (s *Stream) fill(addr uintptr, size int64, pattern []byte) error {
	for n := 1; n <= 16 && len(pattern)%n == 0; n *= 2 {
		if bytes.Equal(pattern[n:], pattern[:len(pattern)-n]) {
			pattern = pattern[:n]
		}
	}
	pitch := int64(len(pattern))
	p := backend.Pattern{Pitch: pitch, Count: size / pitch, Width: backend.WidestPiece(int64(addr) | pitch)}
	for at := int64(0); at < pitch; at += p.Width {
		if at > 0 {
			s.line.BeforeWork()
		}
		p.Addr = addr + uintptr(at)
		copy(p.Value[:p.Width], pattern[at:])
		if err := s.work.Fill(p); err != nil {
			return err
		}
	}
	return nil
}
