package summary

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/taenv/taenv/cudaenv/report"
)

const (
	// An outlier is further from its model's median than both of these: a part of the GPU, and a multiple of the
	// median distance. The first keeps noise out of an even job, the second out of an uneven one.
	outlierFill   = 0.10
	outlierSpread = 5
	minPeers      = 3

	// Nodes are alike as long as no step between one's fill and the next is larger than this.
	groupGap = 0.05
)

// Outliers returns the GPUs whose memory in use is far from that of others of their model, the furthest first.
func (j *Job) Outliers() []*GPU {
	peers := map[*Model][]*GPU{}
	for _, g := range j.ByFree {
		peers[g.Model] = append(peers[g.Model], g)
	}
	var outliers []*GPU
	distance := map[*GPU]float64{}
	for _, model := range j.Models {
		gpus := peers[model]
		if len(gpus) < minPeers {
			continue
		}
		median := gpus[len(gpus)/2].Fill()
		distances := make([]float64, len(gpus))
		for i, g := range gpus {
			distances[i] = math.Abs(g.Fill() - median)
		}
		sorted := slices.Clone(distances)
		slices.Sort(sorted)
		limit := max(outlierFill, outlierSpread*sorted[len(sorted)/2])
		for i, g := range gpus {
			if distances[i] > limit {
				outliers, distance[g] = append(outliers, g), distances[i]
			}
		}
	}
	slices.SortStableFunc(outliers, func(a, b *GPU) int { return cmp.Compare(distance[b], distance[a]) })
	return outliers
}

// Group is nodes with the same GPUs and number of ranks, and about as much memory in use on their fullest GPU.
type Group struct {
	Nodes     []*Node // in the order of their ranks
	Low, High float64 // the range of Node.Fill
}

// shape is what the nodes of a group have exactly in common.
type shape struct {
	first, last *Model
	gpus, ranks int
	measured    bool
}

// Groups folds similar nodes together, the fullest group first.
func (j *Job) Groups() []Group {
	type member struct {
		index int
		fill  float64
	}
	var shapes []shape
	members := map[shape][]member{}
	for i, n := range j.Nodes {
		s := shape{gpus: len(n.GPUs), ranks: len(n.Ranks)}
		if s.gpus > 0 {
			s.first, s.last, s.measured = n.GPUs[0].Model, n.GPUs[s.gpus-1].Model, n.GPUs[0].Measured
		}
		if members[s] == nil {
			shapes = append(shapes, s)
		}
		members[s] = append(members[s], member{i, n.Fill()})
	}
	var groups []Group
	for _, s := range shapes {
		rest := members[s]
		slices.SortFunc(rest, func(a, b member) int { return cmp.Compare(a.fill, b.fill) })
		for len(rest) > 0 {
			n := 1
			for n < len(rest) && rest[n].fill-rest[n-1].fill <= groupGap {
				n++
			}
			group := Group{Low: rest[0].fill, High: rest[n-1].fill}
			slices.SortFunc(rest[:n], func(a, b member) int { return cmp.Compare(a.index, b.index) })
			for _, m := range rest[:n] {
				group.Nodes = append(group.Nodes, j.Nodes[m.index])
			}
			groups, rest = append(groups, group), rest[n:]
		}
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(b.High, a.High) })
	return groups
}

// Key identifies a physical device, or a memory, within a job.
type Key struct {
	machine int
	id      string
}

// Keys tells which of a job's devices are the same. It maps each node to its machine, since a launcher that is given one
// host twice makes two nodes of it.
type Keys map[int]int

// KeysOf returns the keys for these ranks.
func KeysOf(ranks []report.Rank) Keys {
	machines, byHost := Keys{}, map[string]int{}
	for i := range ranks {
		node, host := ranks[i].Node, ranks[i].Host
		if _, seen := machines[node]; seen {
			continue
		}
		if _, seen := byHost[host]; !seen || host == "" {
			byHost[host] = node
		}
		machines[node] = byHost[host]
	}
	return machines
}

// Device returns the key of a rank's device: its machine and UUID or, in a plan that knows no UUID, its node and ordinal.
func (k Keys) Device(rank *report.Rank, d *report.Device) Key {
	if d.UUID == "" {
		return Key{rank.Node, strconv.Itoa(d.Ordinal)}
	}
	return Key{k[rank.Node], d.UUID}
}

// Memory returns the key of the device's memory, which other devices may share.
func (k Keys) Memory(rank *report.Rank, d *report.Device) Key {
	if d.MemoryID == "" {
		return k.Device(rank, d)
	}
	return Key{k[rank.Node], d.MemoryID}
}
