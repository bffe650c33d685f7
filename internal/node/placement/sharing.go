package placement

import (
	"fmt"
	"slices"

	"github.com/taenv/taenv/internal/node/discover/vendors"
)

// maxMPSClients is how many processes MPS serves on one GPU. Drivers up to CUDA 13.0 take only 48, and say so themselves.
const maxMPSClients = 60

// MostSharers returns the number of ranks on the node's busiest GPU.
func MostSharers(decisions []Decision) (most int) {
	for _, d := range decisions {
		most = slices.Max(append([]int{most}, d.SharedBy...))
	}
	return most
}

// CheckMPS returns why the ranks that share GPUs could not run under MPS, or nil.
func CheckMPS(decisions []Decision) error {
	sharers := MostSharers(decisions)
	for _, d := range decisions {
		if vendor := vendors.All.Named(d.vendor); sharers > 1 && vendor.Name != "" && !vendor.MPS {
			return fmt.Errorf("--mps: MPS is for NVIDIA's GPUs, and ranks share %s's without it: leave out --mps, or set TA_MPS=0", vendor.Title)
		}
	}
	if sharers > maxMPSClients {
		return fmt.Errorf("--mps: %d ranks share a GPU, but MPS serves at most %d: start fewer ranks per node", sharers, maxMPSClients)
	}
	return nil
}
