package resilience

import (
	"runtime"
	"testing"
)

// In a synctest bubble, Go's race detector crashes when two threads each run a timer that is already due
// (golang/go#78156). One thread avoids that. The detector goes by the order of events, so it still finds races.
func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(1)
	m.Run()
}
