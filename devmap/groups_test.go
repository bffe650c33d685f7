package devmap_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/taenv/taenv/devmap"
)

// linked joins pairs of devices, such as "AC BD". A pair that is named twice has twice the bandwidth.
func linked(pairs string, node devmap.Node) devmap.Node {
	return editDevices(node, func(letter string, d *devmap.Device) {
		d.Links = map[string]int{}
		for pair := range strings.FieldsSeq(pairs) {
			if pair[:1] == letter {
				d.Links["GPU-"+pair[1:]]++
			}
		}
	})
}

// inTree puts devices A to H in pairs on four NUMA nodes of two sockets.
func inTree(node devmap.Node) devmap.Node {
	return editDevices(node, func(letter string, d *devmap.Device) {
		n := letter[0] - 'A'
		d.Place, d.CPUs = []string{string('0' + n/4), string('0' + n/2)}, []int{int(n / 2)}
	})
}

func TestARanksGPUsAreTheBestLinkedGroup(t *testing.T) {
	onNode0 := func(_ int, r *devmap.Rank) { r.CPUs = []int{0} }
	for name, c := range map[string]struct {
		node   devmap.Node
		policy devmap.Policy
		want   string
	}{
		"crossed pairs":         {linked("AC BD", perRank(2, alike(2, "ABCD"))), "", "AC BD"},
		"shared pairs":          {linked("AC BD", perRank(2, alike(4, "ABCD"))), "", "AC BD AC BD"},
		"shared in blocks":      {linked("AC BD", perRank(2, alike(4, "ABCD"))), devmap.Block, "AC AC BD BD"},
		"all":                   {linked("AC BD", perRank(devmap.AllGPUs, alike(2, "ABCD"))), "", "AC BD"},
		"the only link":         {linked("CD", perRank(2, alike(1, "ABCD"))), "", "CD"},
		"the widest link":       {linked("AB AD AD", perRank(2, alike(1, "ABCD"))), "", "AD"},
		"no greedy first pick":  {linked("AB AB AB AC AC BD BD", perRank(2, alike(2, "ABCD"))), "", "AC BD"},
		"equal links":           {linked("AB AC AD BC BD CD", perRank(2, alike(2, "DCBA"))), "", "DC BA"},
		"the tree, if unlinked": {inTree(perRank(2, alike(2, "ABCEF"))), "", "AB EF"},
		"closest comes first":   {edit(inTree(linked("AC BD", perRank(2, alike(1, "ABCD")))), onNode0), devmap.Closest, "AB"},
		"a map is kept":         {linked("AC BD", perRank(2, alike(2, "ABCD"))), devmap.Map(0, 1, 2, 3), "AB CD"},
	} {
		got, _ := outcome(t, c.node, c.policy)
		assert.Equal(t, c.want, got, name)
	}
}

func TestSpreadTakesGPUsFromDifferentSocketsAndNUMANodes(t *testing.T) {
	byNUMANode := func(letter string, d *devmap.Device) { d.NUMANode = int(letter[0]-'A') / 2 }
	for want, node := range map[string]devmap.Node{
		"A":           inTree(alike(1, "ABCDEFGH")),
		"A E":         inTree(alike(2, "ABCDEFGH")),
		"A C E":       inTree(alike(3, "ABCDEFGH")),
		"A C E G":     inTree(alike(4, "ABCDEFGH")),
		"A B C E F G": inTree(alike(6, "ABCDEFGH")),
		"A B E A":     inTree(alike(4, "ABE")),
		"AB EF":       inTree(perRank(2, alike(2, "ABCDEFGH"))),
		"AC EG":       inTree(linked("AC BD EG FH", perRank(2, alike(2, "ABCDEFGH")))),
		"A C":         editDevices(alike(2, "ABCD"), byNUMANode),
		"A B":         alike(2, "ABCD"),
	} {
		got, _ := outcome(t, node, devmap.Spread)
		assert.Equal(t, want, got)
	}
}

func TestClosestTellsNearFromFarAmongRemoteGPUs(t *testing.T) {
	node := edit(inTree(alike(2, "ACEG")), func(_ int, r *devmap.Rank) { r.CPUs, r.Distance = []int{9}, []int{32, 32, 12, 12} })
	got, _ := outcome(t, node, devmap.Closest)
	assert.Equal(t, "E G", got)
}
