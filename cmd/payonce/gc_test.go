package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGarbageHasFixedRoomUntilTheHeapIsLarge(t *testing.T) {
	const mb = 1 << 20
	for live, percent := range map[uint64]int{0: 800, 16 * mb: 400, 64 * mb: 100, 4000 * mb: 50} {
		assert.Equal(t, percent, gcPercentFor(live), "with %d bytes live", live)
	}
}

func TestTheMemoryLimitStaysAboveWhatIsInUse(t *testing.T) {
	const mb = 1 << 20
	for used, limit := range map[uint64]int64{0: 176 * mb, 144 * mb: 176 * mb, 200 * mb: 260 * mb, 4000 * mb: 5960 * mb} {
		assert.Equal(t, limit, memoryLimitFor(used), "with %d bytes in use", used)
	}
}
