// Package nvml calls NVIDIA's management library, through go-nvml. No other package may import go-nvml, and the library
// must not import this one: go-nvml needs lazy binding, which users' programs could not be asked to keep.
package nvml

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// start starts NVML, once, and leaves it running.
var start = sync.OnceValue(func() error {
	switch ret := nvml.Init(); ret {
	case nvml.SUCCESS:
		return nil
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return errors.New("NVML (libnvidia-ml.so.1) was not found")
	default:
		return fmt.Errorf("NVML did not start: %w", ret)
	}
})

// has reports whether the started NVML has a version of symbol that go-nvml would call. Calling one that it lacks
// would end the process.
func has(symbol string) bool {
	return slices.ContainsFunc([]string{"", "_v2", "_v3"}, func(version string) bool {
		return nvml.Extensions().LookupSymbol(symbol+version) == nil
	})
}
