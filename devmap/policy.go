package devmap

import (
	"fmt"
	"strconv"
	"strings"
)

// Policy is a rule for giving out GPUs. Assign takes the zero Policy for RoundRobin.
type Policy string

// The policies, besides those that [Map] makes.
const (
	// RoundRobin gives ranks that see the same GPUs their local rank modulo the number of GPUs. Where they see
	// different ones, each gets one that it sees, and the busiest GPU has as few ranks as possible.
	RoundRobin Policy = "round-robin"
	// Strict is RoundRobin, but refuses sharing unless CUDA_VISIBLE_DEVICES has left each sharer no choice.
	Strict Policy = "strict"
	// Block is as balanced as RoundRobin, but neighbouring ranks share: 0,0,1,1.
	Block Policy = "block"
	// Closest is as balanced as RoundRobin, and then puts the ranks as near to their GPUs as they can be.
	Closest Policy = "closest"
	// Spread is RoundRobin, but where there are GPUs to spare it takes them from different sockets and NUMA nodes.
	Spread Policy = "spread"
)

const mapPrefix = "map:"

// Map returns the policy that gives local rank i the ith of ordinals. With n GPUs per rank, each rank takes the next n.
// A list that is too short for the ranks repeats.
func Map(ordinals ...int) Policy {
	texts := make([]string, len(ordinals))
	for i, ordinal := range ordinals {
		texts[i] = strconv.Itoa(ordinal)
	}
	return Policy(mapPrefix + strings.Join(texts, ","))
}

// ParsePolicy reads round-robin, strict, block, closest, spread or a map such as map:3,2,1,0, forgiving spaces and letter
// case. In a map, - stands for a rank with no GPU.
func ParsePolicy(text string) (Policy, error) {
	policy, _, err := parse(text)
	return policy, err
}

// String returns the policy as ParsePolicy reads it.
func (p Policy) String() string {
	if p == "" {
		return string(RoundRobin)
	}
	return string(p)
}

// parse returns a policy in its canonical form, and its ordinals if it is a map, with none for each -.
func parse(text string) (Policy, []int, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	for _, policy := range []Policy{RoundRobin, Strict, Block, Closest, Spread} {
		if Policy(name).String() == string(policy) {
			return policy, nil, nil
		}
	}
	kind, list, _ := strings.Cut(name, ":")
	if strings.TrimSpace(kind)+":" != mapPrefix {
		return "", nil, fmt.Errorf("unknown policy %.60q: want round-robin, strict, block, closest, spread or a map such as map:3,2,1,0", text)
	}
	items := strings.Split(list, ",")
	ordinals := make([]int, len(items))
	for i, item := range items {
		if item = strings.TrimSpace(item); item == "-" {
			items[i], ordinals[i] = item, none
			continue
		}
		ordinal, err := strconv.Atoi(item)
		if err != nil || ordinal < 0 {
			return "", nil, fmt.Errorf("%.20q in a map is not a GPU ordinal: want numbers from 0 up, or - for a rank with "+
				"no GPU, as in map:3,2,1,0", item)
		}
		items[i], ordinals[i] = strconv.Itoa(ordinal), ordinal
	}
	return Policy(mapPrefix + strings.Join(items, ",")), ordinals, nil
}
