package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// gcHeadroom is the garbage allowed between two collections. Go's default is as
// much as is live: a small heap is then collected several times a second, and an
// overloaded one doubles just when memory is short.
const gcHeadroom = 64 << 20

// softMemoryLimit leaves room for the program's own code within 256 MB. The headroom alone would
// not do: it is set as a percentage, which is far too high for a moment when the heap grows suddenly.
const softMemoryLimit = 176 << 20

// paceGC keeps the headroom fixed, unless GOGC or GOMEMLIMIT is set.
func paceGC() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	used := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(used)
	heap, scanned, stacks := used[0].Value.Uint64(), used[1].Value.Uint64(), used[2].Value.Uint64()
	debug.SetGCPercent(gcPercentFor(heap + scanned))
	debug.SetMemoryLimit(memoryLimitFor(heap + stacks))
	// Nothing keeps this object, so its cleanup follows the next collection.
	runtime.AddCleanup(new(*byte), func(struct{}) { paceGC() }, struct{}{})
}

// gcPercentFor leaves a large heap half its size, so that collecting it stays cheap.
func gcPercentFor(live uint64) int {
	const smallest = 8 << 20
	return int(max(100*gcHeadroom/max(live, smallest), 50))
}

// memoryLimitFor rises once what is in use leaves little room. A process that needs more than the limit would do little but collect.
func memoryLimitFor(used uint64) int64 {
	const crowded = 144 << 20
	return softMemoryLimit + max(int64(used)-crowded, 0)*3/2
}
