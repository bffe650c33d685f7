package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/taenv/taenv/internal/cpuset"
	"github.com/taenv/taenv/internal/node/discover/vendors"
	"github.com/taenv/taenv/internal/node/topology"
)

// maxSpeeds is how many speeds of link are told apart. The slowest of them stands for all below it too.
const maxSpeeds = 3

// describeLinks says which GPUs have direct links, with a sentence for each speed from the fastest down.
func describeLinks(gpus []topology.GPU) (sentences []string) {
	found := map[int]bool{}
	for a := range gpus {
		for b := range a {
			found[bandwidth(gpus, a, b)] = true
		}
	}
	delete(found, 0)
	speeds := slices.Sorted(maps.Keys(found))
	if slices.Reverse(speeds); len(speeds) > maxSpeeds {
		speeds = append(speeds[:maxSpeeds-1], speeds[len(speeds)-1])
	}
	for k, speed := range speeds {
		groups, complete := linkedGroups(gpus, speed)
		if !complete {
			groups = linkedPairs(gpus, func(b int) bool { return b >= speed && (k == 0 || b < speeds[k-1]) })
		}
		joins := "GPUs " + strings.Join(groups, "; ")
		if complete && len(groups) == 1 && groups[0] == cpuset.Range(0, len(gpus)-1).String() {
			joins = "every pair of GPUs"
		}
		kind := vendors.All.Named(gpus[0].Vendor).Link
		if len(speeds) > 1 {
			kind += []string{", fastest", ", slower", ", slowest"}[k]
		}
		sentences = append(sentences, kind+": "+joins)
	}
	return sentences
}

func bandwidth(gpus []topology.GPU, a, b int) int {
	return max(gpus[a].Links[gpus[b].UUID], gpus[b].Links[gpus[a].UUID])
}

// linkedGroups returns the groups that links of at least some speed make, if these join every pair within each group.
func linkedGroups(gpus []topology.GPU, speed int) (groups []string, complete bool) {
	reach := make([]cpuset.Set, len(gpus))
	for a := range gpus {
		peers := []int{a}
		for b := range gpus {
			if bandwidth(gpus, a, b) >= speed {
				peers = append(peers, b)
			}
		}
		reach[a] = cpuset.Of(peers...)
	}
	for a, group := range reach {
		members := group.List()
		if slices.ContainsFunc(members, func(b int) bool { return !reach[b].Equal(group) }) {
			return nil, false
		}
		if len(members) > 1 && members[0] == a {
			groups = append(groups, group.String())
		}
	}
	return groups, true
}

// linkedPairs lists each GPU with the later ones to which it has a link of a wanted bandwidth.
func linkedPairs(gpus []topology.GPU, wanted func(bandwidth int) bool) (pairs []string) {
	for a := range gpus {
		var peers []int
		for b := a + 1; b < len(gpus); b++ {
			if wanted(bandwidth(gpus, a, b)) {
				peers = append(peers, b)
			}
		}
		if peers != nil {
			pairs = append(pairs, fmt.Sprintf("%d to %s", a, cpuset.Of(peers...)))
		}
	}
	return pairs
}
