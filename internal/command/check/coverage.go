package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/taenv/taenv/cudaenv"
	"github.com/taenv/taenv/internal/native/cuda"
	"github.com/taenv/taenv/internal/text"
)

const coverageName = "coverage"

// coverage returns the test that each GPU that the rank sees is one of those tested on its node. Placement passes over a GPU
// that can take no context, so if every GPU was asked for, that is a failure.
func coverage(tested []string, everyGPU bool) test {
	return test{name: coverageName, needsGPU: true, run: func(context.Context, *cudaenv.Device) (string, float64, error) {
		visible, err := cuda.Devices()
		if err != nil {
			return "", 0, err
		}
		var untested []int
		var unusable []string
		for ordinal, gpu := range visible {
			if slices.Contains(tested, gpu.UUID) {
				continue
			}
			untested = append(untested, ordinal)
			processes, _ := listProcesses(gpu.UUID)
			if gpu.Prohibited {
				unusable = append(unusable, fmt.Sprintf("GPU %d cannot be tested: its compute mode is prohibited; %s", ordinal, drain))
			} else if gpu.Exclusive && len(processes) > 0 {
				unusable = append(unusable, fmt.Sprintf("GPU %d cannot be tested: it is in exclusive mode, and %s has it; %s", ordinal, describe(processes[0]), makeRoom))
			}
		}
		switch {
		case everyGPU && unusable != nil:
			return "", 0, errors.New(strings.Join(unusable, ". Also, "))
		case untested != nil:
			list, _ := text.Ranges(untested, 0, len(untested))
			return "", 0, skip("no rank was given, and so none tested, GPU " + list)
		}
		return "every visible GPU was tested", 0, nil
	}}
}
