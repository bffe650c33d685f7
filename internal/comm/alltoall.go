package comm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/taenv/taenv/internal/comm/kind"
	"github.com/taenv/taenv/internal/device/order"
)

// AllToAll returns the operation that sends src[i] to member i, and fills dst[i] from that member.
func AllToAll(dst, src []*order.Buffer) Op {
	p := &parts{dst: dst, src: src}
	p.invalid = p.check()
	return Op{parts: p}
}

type parts struct {
	dst, src []*order.Buffer
	invalid  error
}

// check finds what is wrong for any clique.
func (p *parts) check() error {
	type part struct {
		*order.Buffer
		name  string
		index int
	}
	var all []part
	for name, buffers := range map[string][]*order.Buffer{"dst": p.dst, "src": p.src} {
		for i, b := range buffers {
			if b == nil {
				return errors.New("a part is nil: for one with no elements, pass an empty Slice")
			}
			all = append(all, part{b, name, i})
		}
	}
	slices.SortFunc(all, func(a, b part) int { return cmp.Or(cmp.Compare(a.Addr(), b.Addr()), cmp.Compare(a.name, b.name)) })
	end := func(p part) uintptr { return p.Addr() + uintptr(p.Size()) }
	furthest := map[string]part{} // of each side's parts so far, the one that ends last
	for _, next := range all {
		for _, name := range []string{"dst", "src"} {
			if earlier, ok := furthest[name]; ok && (name == "dst" || next.name == "dst") && earlier.Overlaps(next.Buffer) {
				return fmt.Errorf("%s[%d] overlaps %s[%d]", earlier.name, earlier.index, next.name, next.index)
			}
		}
		if last, ok := furthest[next.name]; !ok || end(next) > end(last) {
			furthest[next.name] = next
		}
	}
	return nil
}

func (p *Plan) addAllToAll(all *parts) error {
	dst, src := all.dst, all.src
	switch n := len(p.Members); {
	case all.invalid != nil:
		return all.invalid
	case len(dst) != n || len(src) != n:
		return fmt.Errorf("dst has %d parts and src has %d; each needs %d, one for each member", len(dst), len(src), n)
	case dst[p.Own].Len() != src[p.Own].Len():
		return fmt.Errorf("this member sends itself src[%d], of %d elements, and dst[%[1]d] has %[3]d", p.Own, src[p.Own].Len(), dst[p.Own].Len())
	}
	for peer := range dst {
		p.Steps = append(p.Steps, Step{Kind: kind.Send, Dst: src[peer], Src: src[peer], Peer: peer}, Step{Kind: kind.Receive, Dst: dst[peer], Src: dst[peer], Peer: peer})
		p.Buffers = append(p.Buffers, dst[peer], src[peer])
	}
	return nil
}
