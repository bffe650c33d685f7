package devmap

import (
	"fmt"
	"slices"

	"github.com/taenv/taenv/internal/exitstatus"
	"github.com/taenv/taenv/internal/text"
)

const changeMode = "have the mode changed with nvidia-smi -c DEFAULT"

// placeFixed gives out the ordinals that Rank.Fixed or a map lists.
func (p *problem) placeFixed(mapped []int) error {
	next := 0 // in mapped, which repeats
	for i := range p.ranks {
		r, given := &p.ranks[i], &p.Ranks[i]
		var ordinals []int
		for len(mapped) > 0 && len(ordinals) < max(p.GPUsPerRank, 1) && !slices.Contains(ordinals, none) {
			ordinals, next = append(ordinals, mapped[next%len(mapped)]), next+1
		}
		r.fixed = mapped != nil || given.NoGPU || len(given.Fixed) > 0
		switch {
		case given.NoGPU || !r.fixed:
			continue
		case len(given.Fixed) > 0:
			ordinals = given.Fixed
		case p.GPUsPerRank == AllGPUs:
			return exitstatus.Usagef("policy %.80s needs a number of GPUs per rank, not all", p.policy)
		case ordinals[0] == none:
			continue
		case slices.Contains(ordinals, none):
			return exitstatus.Usagef("policy %.80s has a - among the GPUs of rank %d: write %d ordinals for each rank, or a single -",
				p.policy, given.WorldRank, p.GPUsPerRank)
		}
		for _, ordinal := range ordinals {
			switch {
			case ordinal < 0 || ordinal >= len(r.sees):
				return exitstatus.Usagef("rank %d is mapped to ordinal %d but sees %s: ordinals count from 0, among the GPUs that "+
					"are visible to it", given.WorldRank, ordinal, text.Count(len(r.sees), "GPU"))
			case p.prohibited(r.sees[ordinal]):
				return fmt.Errorf("rank %d is mapped to %s, which is in prohibited compute mode: choose another GPU, or %s",
					given.WorldRank, given.Visible[ordinal].UUID, changeMode)
			case slices.Contains(r.held, r.sees[ordinal]):
				return exitstatus.Usagef("rank %d is mapped to ordinal %d twice: list %d different GPUs for each rank", given.WorldRank,
					ordinal, len(ordinals))
			}
			r.held = append(r.held, r.sees[ordinal])
		}
	}
	return nil
}

// checkEnough refuses a rank that sees too few usable GPUs.
func (p *problem) checkEnough(i int) error {
	r, name, need := &p.ranks[i], p.Ranks[i].WorldRank, max(p.GPUsPerRank, 1)
	switch usable := len(r.group.usable); {
	case r.fixed || usable >= need:
		return nil
	case len(r.sees) == 0:
		return fmt.Errorf("rank %d sees no GPU: check CUDA_VISIBLE_DEVICES and that the job asked for GPUs", name)
	case len(r.sees) >= need && slices.ContainsFunc(r.sees, func(d int) bool { return p.devices[d].PassOver != "" }):
		return fmt.Errorf("rank %d needs %s but has %d%s: ask for fewer, end the processes that hold them (nvidia-smi lists those), or name them in a map", name, text.Count(need, "GPU"),
			usable, p.passingOver(r.sees))
	case len(r.sees) >= need:
		return fmt.Errorf("rank %d needs %s, but prohibited compute mode rules out %d of the %d that it sees: %s",
			name, text.Count(need, "GPU"), len(r.sees)-usable, len(r.sees), changeMode)
	}
	return fmt.Errorf("rank %d needs %d GPUs but sees %d: lower the GPUs per rank, or let it see more", name, need, len(r.sees))
}

// checkSharing refuses the sharing that a compute mode or the strict policy forbids.
func (p *problem) checkSharing() error {
	hadChoice := func(i int) bool {
		given := &p.Ranks[i]
		return len(given.Fixed) == 0 && (!given.Narrowed || len(given.Visible) > len(p.ranks[i].held))
	}
	for d, dev := range p.devices {
		supply := func() string {
			return text.Count(len(p.devices), "GPU") + p.passingOver(p.ranks[dev.holders[0]].sees)
		}
		switch {
		case len(dev.holders) < 2:
		case p.exclusive(d):
			return fmt.Errorf("%s would share %s, which is in exclusive-process compute mode: give each rank its own GPU "+
				"(there are %s on a node of %s), start MPS, or %s", p.nameRanks(dev.holders), dev.UUID,
				text.Count(len(p.ranks), "rank"), supply(), changeMode)
		case p.policy == Strict && slices.ContainsFunc(dev.holders, hadChoice):
			return fmt.Errorf("policy strict: %s would share %s, with %s on a node of %s: start fewer ranks per node, "+
				"narrow CUDA_VISIBLE_DEVICES to one GPU for each rank, or allow sharing with policy round-robin",
				p.nameRanks(dev.holders), dev.UUID, text.Count(len(p.ranks), "rank"), supply())
		}
	}
	return nil
}
