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

// paceGC keeps the headroom fixed, unless GOGC is set.
func paceGC() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercentFor(live[0].Value.Uint64() + live[1].Value.Uint64()))
	// Nothing keeps this object, so its cleanup follows the next collection.
	runtime.AddCleanup(new(*byte), func(struct{}) { paceGC() }, struct{}{})
}

// gcPercentFor leaves a large heap half its size, so that collecting it stays cheap.
func gcPercentFor(live uint64) int {
	const smallest = 8 << 20
	return int(max(100*gcHeadroom/max(live, smallest), 50))
}
