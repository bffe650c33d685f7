package pooltest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// PageSize is the page size of a Source.
const PageSize = 2 << 20

// addressSpace is the largest request that a Source meets.
const addressSpace = 1 << 47

// ErrRefused is the error of a Source that has no room, and one that Before may return.
var ErrRefused = errors.New("refused")

// Source is a umpool.Source and Mapper of addresses with no memory behind them. It panics when a pool breaks the
// contract. Its regions are adjacent, so a pool that merges across them is found out.
type Source struct {
	// Before, if set, runs ahead of each call ("acquire", "release", "map" or "unmap"), which fails with its error.
	Before func(call string, size int64) error

	mu      sync.Mutex
	next    uintptr
	regions map[uintptr]*region
	mapped  int64 // bytes
	calls   int64
}

// A region is what one Acquire returned.
type region struct {
	addr  uintptr
	size  int64
	pages []bool // whether each is mapped, as far as any call has reached
}

// pagesOf returns the pages that size bytes at addr touch.
func (r *region) pagesOf(addr uintptr, size int64) []bool {
	offset := int(addr - r.addr)
	first, end := offset/PageSize, (offset+int(size)+PageSize-1)/PageSize
	r.pages = append(r.pages, make([]bool, max(end-len(r.pages), 0))...)
	return r.pages[first:end]
}

// NewSource returns a source whose addresses start at an odd multiple of 4 KiB, and are aligned to 256 bytes.
func NewSource() *Source {
	return &Source{next: 1<<40 + 4096, regions: map[uintptr]*region{}}
}

func (s *Source) call(name string, size int64, do func()) error {
	s.mu.Lock()
	s.calls++
	s.mu.Unlock()
	if size <= 0 {
		panic(fmt.Sprintf("%s of %d bytes", name, size))
	}
	if size > addressSpace {
		return ErrRefused
	}
	if s.Before != nil {
		if err := s.Before(name, size); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
	return nil
}

// Acquire implements umpool.Source.
func (s *Source) Acquire(size int64) (addr uintptr, err error) {
	err = s.call("acquire", size, func() {
		addr = s.next
		s.next += uintptr(size+255) &^ 255
		s.regions[addr] = &region{addr: addr, size: size}
	})
	return addr, err
}

// Release implements umpool.Source.
func (s *Source) Release(addr uintptr, size int64) error {
	return s.call("release", size, func() {
		if held := cmp.Or(s.regions[addr], &region{}).size; held != size {
			panic(fmt.Sprintf("release of %d bytes at %#x, where %d are held", size, addr, held))
		}
		delete(s.regions, addr)
	})
}

// PageSize implements umpool.Mapper.
func (*Source) PageSize() int64 { return PageSize }

// Map implements umpool.Mapper.
func (s *Source) Map(addr uintptr, size int64) error {
	return s.call("map", size, func() { s.setMapped(addr, size, true) })
}

// Unmap implements umpool.Mapper.
func (s *Source) Unmap(addr uintptr, size int64) error {
	return s.call("unmap", size, func() { s.setMapped(addr, size, false) })
}

func (s *Source) setMapped(addr uintptr, size int64, mapped bool) {
	r := s.regionOf(addr, size)
	if r == nil || (addr-r.addr)%PageSize != 0 || size%PageSize != 0 {
		panic(fmt.Sprintf("%d bytes at %#x are not whole pages of a range", size, addr))
	}
	pages := r.pagesOf(addr, size)
	for i := range pages {
		if pages[i] == mapped {
			panic(fmt.Sprintf("the page at %#x already has mapped=%t", addr+uintptr(i*PageSize), mapped))
		}
		pages[i] = mapped
	}
	if !mapped {
		size = -size
	}
	s.mapped += size
}

// regionOf returns the region that holds all of the addresses, or nil.
func (s *Source) regionOf(addr uintptr, size int64) *region {
	for _, r := range s.regions {
		if addr >= r.addr && addr+uintptr(size) <= r.addr+uintptr(r.size) {
			return r
		}
	}
	return nil
}

// Backs reports whether the addresses lie within one region, and with mapped set, whether all their pages are mapped.
func (s *Source) Backs(addr uintptr, size int64, mapped bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.regionOf(addr, size)
	return r != nil && (!mapped || !slices.Contains(r.pagesOf(addr, size), false))
}

// Held returns the bytes that are acquired, and those that are mapped.
func (s *Source) Held() (acquired, mapped int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.regions {
		acquired += r.size
	}
	return acquired, s.mapped
}

// Calls returns the number of calls so far, failed ones included.
func (s *Source) Calls() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}
