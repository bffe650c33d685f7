package devmap_test

import (
	"fmt"
	"log"

	"github.com/taenv/taenv/devmap"
)

func ExampleAssign() {
	gpus := []devmap.Device{{UUID: "GPU-a"}, {UUID: "GPU-b"}}
	var node devmap.Node
	for rank := range 3 {
		node.Ranks = append(node.Ranks, devmap.Rank{WorldRank: rank, Visible: gpus})
	}
	plan, err := devmap.Assign(node, devmap.RoundRobin)
	if err != nil {
		log.Fatal(err)
	}
	for _, got := range plan {
		fmt.Println(got.Ordinals, got.Reason)
	}
	// Output:
	// [0] local rank 0 of 3 over 2 GPUs, shared with rank 2
	// [1] local rank 1 of 3 over 2 GPUs
	// [0] local rank 2 of 3 over 2 GPUs, shared with rank 0
}

func ExampleParsePolicy() {
	policy, err := devmap.ParsePolicy(" Map: 1, 0 ")
	fmt.Println(policy, policy == devmap.Map(1, 0), err)
	// Output: map:1,0 true <nil>
}
