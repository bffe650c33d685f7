package devmap_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/devmap"
)

// gpus returns a device for each letter.
func gpus(letters string) []devmap.Device {
	var devices []devmap.Device
	for _, c := range letters {
		devices = append(devices, devmap.Device{UUID: "GPU-" + string(c), PCIBusID: "bus-" + string(c), NUMANode: -1})
	}
	return devices
}

// nodeOf returns a node with a rank for each string of visible devices.
func nodeOf(visible ...string) devmap.Node {
	var node devmap.Node
	for i, letters := range visible {
		node.Ranks = append(node.Ranks, devmap.Rank{WorldRank: i, Visible: gpus(letters)})
	}
	return node
}

func alike(ranks int, letters string) devmap.Node {
	return nodeOf(slices.Repeat([]string{letters}, ranks)...)
}

func edit(node devmap.Node, change func(i int, r *devmap.Rank)) devmap.Node {
	for i := range node.Ranks {
		change(i, &node.Ranks[i])
	}
	return node
}

func perRank(n int, node devmap.Node) devmap.Node {
	node.GPUsPerRank = n
	return node
}

func withMode(mode devmap.Mode, letters string, node devmap.Node) devmap.Node {
	return editDevices(node, func(letter string, d *devmap.Device) {
		if strings.Contains(letters, letter) {
			d.Mode = mode
		}
	})
}

func passOver(letters string, node devmap.Node) devmap.Node {
	return editDevices(node, func(letter string, d *devmap.Device) {
		if strings.Contains(letters, letter) {
			d.PassOver = "too small"
		}
	})
}

func editDevices(node devmap.Node, change func(letter string, d *devmap.Device)) devmap.Node {
	return edit(node, func(_ int, r *devmap.Rank) {
		for k := range r.Visible {
			change(r.Visible[k].UUID[4:], &r.Visible[k])
		}
	})
}

func narrow(_ int, r *devmap.Rank) { r.Narrowed = true }

// outcome returns each rank's devices as letters, and the codes of the distinct warnings.
func outcome(t *testing.T, node devmap.Node, policy devmap.Policy) (string, []string) {
	t.Helper()
	plan, err := devmap.Assign(node, policy)
	require.NoError(t, err)
	hands := make([]string, len(plan))
	var codes []string
	seen := map[devmap.Warning]bool{}
	for i, a := range plan {
		for _, ordinal := range a.Ordinals {
			hands[i] += node.Ranks[i].Visible[ordinal].UUID[4:]
		}
		for _, w := range a.Warnings {
			if !seen[w] {
				seen[w], codes = true, append(codes, w.Code)
			}
		}
	}
	return strings.Join(hands, " "), codes
}

func TestPolicies(t *testing.T) {
	all := devmap.AllGPUs
	for name, c := range map[string]struct {
		node   devmap.Node
		policy devmap.Policy
		want   string
	}{
		"round-robin":         {alike(6, "ABCD"), devmap.RoundRobin, "A B C D A B"},
		"rotated lists":       {nodeOf("ABC", "BCA", "CAB"), devmap.RoundRobin, "A B C"},
		"two halves":          {nodeOf("AB", "CD", "AB", "CD"), devmap.Strict, "A C B D"},
		"a chain of moves":    {nodeOf("AB", "BC", "A"), devmap.Strict, "B C A"},
		"block":               {alike(4, "AB"), devmap.Block, "A A B B"},
		"block, uneven":       {alike(6, "DCBA"), devmap.Block, "D D C C B A"},
		"block of pairs":      {perRank(2, alike(4, "ABCD")), devmap.Block, "AB AB CD CD"},
		"closest, no CPUs":    {alike(3, "AB"), devmap.Closest, "A B A"},
		"map":                 {alike(3, "ABCD"), devmap.Map(3, 2, 1, 0), "D C B"},
		"a map repeats":       {alike(5, "ABCD"), devmap.Map(3, 1), "D B D B D"},
		"a map with a gap":    {alike(4, "ABCD"), "map:3, -,0", "D  A D"},
		"pairs with a gap":    {perRank(2, alike(3, "ABCD")), "map:0,1,-,2,3", "AB  CD"},
		"a rank with no GPU":  {edit(nodeOf("AB", "", "AB"), func(i int, r *devmap.Rank) { r.NoGPU = i == 1 }), devmap.Strict, "A  B"},
		"passed over":         {passOver("B", alike(3, "ABC")), devmap.RoundRobin, "A C A"},
		"passed over, mapped": {passOver("B", alike(1, "ABC")), devmap.Map(1), "B"},
		"map of pairs":        {perRank(2, alike(2, "ABCD")), devmap.Map(0, 2, 3, 1), "AC DB"},
		"pairs":               {perRank(2, alike(2, "ABCD")), devmap.Strict, "AB CD"},
		"all":                 {perRank(all, alike(2, "ABCDEF")), devmap.RoundRobin, "ABC DEF"},
		"all, uneven":         {perRank(all, alike(3, "ABCD")), devmap.RoundRobin, "AB C D"},
		"all, too few":        {perRank(all, alike(3, "AB")), devmap.RoundRobin, "A B A"},
		"all, overlapping":    {perRank(all, nodeOf("ABCD", "A")), devmap.Strict, "DBC A"},
		"prohibited":          {withMode(devmap.ModeProhibited, "A", alike(3, "ABC")), devmap.RoundRobin, "B C B"},
		"one exclusive":       {withMode(devmap.ModeExclusive, "A", alike(4, "AB")), devmap.RoundRobin, "A B B B"},
		"fixed beats a map":   {edit(alike(2, "AB"), func(i int, r *devmap.Rank) { r.Fixed = []int{1 - i} }), devmap.Map(7), "B A"},
		"around a fixed one":  {edit(alike(2, "AB"), func(i int, r *devmap.Rank) { r.Fixed = make([]int, i) }), devmap.Strict, "B A"},
	} {
		got, _ := outcome(t, c.node, c.policy)
		assert.Equal(t, c.want, got, name)
	}
}

func TestRefusals(t *testing.T) {
	for want, c := range map[string]struct {
		node   devmap.Node
		policy devmap.Policy
	}{
		"past the limit of 16384":             {perRank(16384, alike(2, "A")), ""},
		"no ranks":                            {nodeOf(), ""},
		"rank 1 sees no GPU":                  {nodeOf("A", ""), ""},
		"GPU-A is listed twice":               {nodeOf("AA"), ""},
		"has no UUID":                         {devmap.Node{Ranks: []devmap.Rank{{Visible: make([]devmap.Device, 1)}}}, ""},
		"-2 GPUs per rank":                    {perRank(-2, nodeOf("A")), ""},
		"rank 0 needs 3 GPUs but sees 2":      {perRank(3, nodeOf("AB")), ""},
		"prohibited compute mode rules out 1": {withMode(devmap.ModeProhibited, "A", nodeOf("A")), ""},
		"GPU-A, which is in prohibited":       {withMode(devmap.ModeProhibited, "A", nodeOf("AB")), devmap.Map(0)},
		"GPU-A, which is in exclusive":        {withMode(devmap.ModeExclusive, "A", alike(2, "AB")), devmap.Map(0, 0)},
		"a - among the GPUs of rank 0":        {perRank(2, alike(1, "AB")), "map:0,-"},
		"has 0, passing over 1 too small":     {passOver("A", nodeOf("A")), ""},
		"2 GPUs, passing over 1 too small":    {passOver("A", alike(2, "AB")), devmap.Strict},
		"Distance needs a number":             {edit(nodeOf("AB"), func(_ int, r *devmap.Rank) { r.Distance = []int{1} }), ""},
		"mapped to ordinal 2 but sees 2":      {alike(1, "AB"), devmap.Map(2)},
		"mapped to ordinal 1 twice":           {perRank(2, nodeOf("AB")), devmap.Map(1, 1)},
		"needs a number of GPUs per rank":     {perRank(devmap.AllGPUs, nodeOf("AB")), devmap.Map(1)},
		`unknown policy "nearest"`:            {nodeOf("A"), "nearest"},
		`"-1" in a map is not a GPU`:          {nodeOf("A"), devmap.Map(-1)},
		"strict: ranks 0-1 would share":       {alike(2, "A"), devmap.Strict},
	} {
		_, err := devmap.Assign(c.node, c.policy)
		assert.ErrorContains(t, err, want)
	}
}

func TestNodesOfUnequalSizeUseLocalRanks(t *testing.T) {
	for want, node := range map[string]devmap.Node{
		"A B":   edit(alike(2, "AB"), func(i int, r *devmap.Rank) { r.WorldRank = 2 * i }),
		"C D E": edit(alike(3, "CDE"), func(i int, r *devmap.Rank) { r.WorldRank = []int{1, 3, 4}[i] }),
	} {
		got, warnings := outcome(t, node, devmap.Strict)
		assert.Equal(t, want, got)
		assert.Empty(t, warnings)
	}
}

func TestPerTaskCgroupsGiveEachRankItsGPUAndWarnOfHiddenPeers(t *testing.T) {
	node := edit(nodeOf(strings.Split("ABCDEFGH", "")...), narrow)
	got, warnings := outcome(t, node, devmap.Strict)
	assert.Equal(t, "A B C D E F G H", got)
	assert.Equal(t, []string{devmap.PeersHidden}, warnings)

	_, warnings = outcome(t, edit(node, func(_ int, r *devmap.Rank) { r.Hidden = gpus("ABCDEFGH") }), devmap.Strict)
	assert.Empty(t, warnings, "CUDA_VISIBLE_DEVICES alone does not stop IPC")
}

func TestEightRanksShareFourGPUsEvenly(t *testing.T) {
	got, warnings := outcome(t, alike(8, "ABCD"), devmap.RoundRobin)
	assert.Equal(t, "A B C D A B C D", got)
	assert.Equal(t, []string{devmap.SharedDevice}, warnings)

	plan, err := devmap.Assign(alike(8, "ABCD"), devmap.RoundRobin)
	require.NoError(t, err)
	assert.Equal(t, "local rank 5 of 8 over 4 GPUs, shared with rank 1", plan[5].Reason)

	_, err = devmap.Assign(alike(8, "ABCD"), devmap.Strict)
	assert.ErrorContains(t, err, "start fewer ranks per node")
}

func TestAReasonNamesTheOtherRanksOnTheGPU(t *testing.T) {
	plan, err := devmap.Assign(alike(16, "A"), devmap.RoundRobin)
	require.NoError(t, err)
	assert.Equal(t, []int{16}, plan[1].SharedBy)
	assert.Equal(t, "local rank 1 of 16 over 1 GPU, shared with ranks 0,2-15", plan[1].Reason)
}

func TestExclusiveGPUsAreSharedOnlyUnderMPS(t *testing.T) {
	got, _ := outcome(t, withMode(devmap.ModeExclusive, "ABCD", alike(4, "ABCD")), devmap.RoundRobin)
	assert.Equal(t, "A B C D", got)

	five := withMode(devmap.ModeExclusive, "ABCD", alike(5, "ABCD"))
	_, err := devmap.Assign(five, devmap.RoundRobin)
	require.ErrorContains(t, err, "ranks 0,4 would share GPU-A, which is in exclusive-process compute mode")

	five.MPS = true
	got, _ = outcome(t, five, devmap.RoundRobin)
	assert.Equal(t, "A B C D A", got)
}

func TestClosestFollowsReversedNUMANodes(t *testing.T) {
	node := edit(alike(4, "ABCD"), func(i int, r *devmap.Rank) {
		r.CPUs = []int{i}
		for k := range r.Visible {
			r.Visible[k].NUMANode, r.Visible[k].CPUs = 3-k, []int{3 - k}
		}
	})
	got, warnings := outcome(t, node, devmap.Closest)
	assert.Equal(t, "D C B A", got)
	assert.Empty(t, warnings)

	_, warnings = outcome(t, node, devmap.RoundRobin)
	assert.Equal(t, []string{devmap.RemoteNUMA}, warnings)
}

func TestRanksNarrowedToOneGPUAreWarnedOfIdleOnes(t *testing.T) {
	node := edit(alike(4, "A"), narrow)
	got, warnings := outcome(t, node, devmap.Strict)
	assert.Equal(t, "A A A A", got)
	assert.Equal(t, []string{devmap.SharedDevice}, warnings)

	node.Ranks[0].Hidden = gpus("BCD")
	node.Ranks[1].Hidden = []devmap.Device{{PCIBusID: "bus-A"}, {PCIBusID: "bus-B"}}
	plan, err := devmap.Assign(node, devmap.Strict)
	require.NoError(t, err)
	require.Len(t, plan[3].Warnings, 2)
	assert.Equal(t, devmap.IdleDevice, plan[3].Warnings[1].Code)
	assert.Contains(t, plan[3].Warnings[1].Message, "3 GPUs to spare")
}

// Rank i is local to devices i and i+1, and the last rank to device 0 alone, so it moves every other one along.
func TestAChainThroughManyDevices(t *testing.T) {
	const n = 200
	devices := make([]devmap.Device, n)
	for d := range devices {
		devices[d] = devmap.Device{UUID: fmt.Sprint(d), CPUs: []int{d}}
	}
	var node devmap.Node
	for i := range n - 1 {
		node.Ranks = append(node.Ranks, devmap.Rank{Visible: devices, CPUs: []int{i, i + 1}})
	}
	node.Ranks = append(node.Ranks, devmap.Rank{Visible: devices, CPUs: []int{0}})
	plan, err := devmap.Assign(node, devmap.Closest)
	require.NoError(t, err)
	for i, a := range plan {
		require.Equal(t, []int{(i + 1) % n}, a.Ordinals)
	}
}

func FuzzParsePolicy(f *testing.F) {
	for _, seed := range []string{"", "Round-Robin\r", "map: 3, 2", "map:", "map:0,-", "block"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if policy, err := devmap.ParsePolicy(text); err == nil {
			again, err := devmap.ParsePolicy(policy.String())
			require.NoError(t, err)
			require.Equal(t, policy, again)
		}
	})
}

// BenchmarkAssign places 1,024 ranks that each see a different random part of 64 devices on 8 NUMA nodes.
func BenchmarkAssign(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	devices := make([]devmap.Device, 64)
	for d := range devices {
		devices[d] = devmap.Device{UUID: fmt.Sprintf("GPU-%036x", d), NUMANode: d / 8, CPUs: []int{d / 8}}
	}
	for _, most := range []int{4, 64} {
		node := devmap.Node{Ranks: make([]devmap.Rank, 1024)}
		for i := range node.Ranks {
			node.Ranks[i] = devmap.Rank{WorldRank: i, CPUs: []int{random.IntN(8)}}
			for _, d := range random.Perm(64)[:1+random.IntN(most)] {
				node.Ranks[i].Visible = append(node.Ranks[i].Visible, devices[d])
			}
		}
		for _, policy := range []devmap.Policy{devmap.RoundRobin, devmap.Block, devmap.Closest} {
			b.Run(fmt.Sprintf("%s/sees-up-to-%d", policy, most), func(b *testing.B) {
				for b.Loop() {
					if _, err := devmap.Assign(node, policy); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
