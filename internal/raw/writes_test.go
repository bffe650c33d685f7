package raw

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each range is also a mask with a bit for each byte, so two overlap when their masks do.
func TestWritesFindExactlyTheOverlaps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func() (addr uintptr, size int64, mask uint64) {
		addr, size = uintptr(random.IntN(24)), random.Int64N(6)
		return addr, size, (1<<size - 1) << addr
	}
	for range 2000 {
		var writes Writes
		var masks []uint64
		var written, twice uint64
		for i := range random.IntN(5) {
			addr, size, mask := pick()
			writes, masks = writes.Add(i, addr, size), append(masks, mask)
			written, twice = written|mask, twice|written&mask
		}
		first, second, overlap := writes.Sort()
		require.Equal(t, twice != 0, overlap, "%b", masks)
		if overlap {
			require.True(t, first != second && masks[first]&masks[second] != 0, "%b", masks)
			continue
		}
		addr, size, mask := pick()
		index, found := writes.Find(addr, size)
		require.Equal(t, written&mask != 0, found, "%b in %b", mask, masks)
		require.True(t, !found || masks[index]&mask != 0, "%b in %b", mask, masks)
	}
}
