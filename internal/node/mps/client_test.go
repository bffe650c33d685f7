package mps

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMemoryLimit(t *testing.T) {
	limit := func(value, visible string) int64 {
		env := map[string]string{"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": value, "CUDA_VISIBLE_DEVICES": visible}
		return MemoryLimit(func(name string) string { return env[name] }, 1, "GPU-abcd")
	}
	for value, want := range map[string]int64{"0=1G,1=512MB": 512 << 20, "GPU-ab=4G": 4 << 30, "0=1G": 0, "": 0, "1=": 0, "1=-4G": 0, "=4G": 0} {
		assert.Equal(t, want, limit(value, ""), value)
	}
	assert.EqualValues(t, 1<<30, limit("0=1G,1=2G", "GPU-abcd,GPU-ef"))
}
