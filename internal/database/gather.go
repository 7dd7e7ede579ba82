package database

import (
	"time"

	"example.com/payonce/internal/backoff"
)

// A commit costs much the same for one row as for thirty, so waiting for more calls saves CPU. It also delays
// the calls that have come. So a Batcher waits only when it is busy, and only while more calls are coming.
const (
	// A lull ends the wait. It is a pause of lullGaps times the usual gap between the calls that
	// wait, within these bounds. So a burst, such as the records of one fetch, is written as it ends.
	lullGaps    = 3
	defaultLull = 2 * time.Millisecond
	longestLull = 10 * time.Millisecond

	// A steady stream has no lull. It is written after longestWait, or after shortWait once it has enoughCalls.
	longestWait = 50 * time.Millisecond
	shortWait   = 25 * time.Millisecond
	enoughCalls = 32
)

// arrivals follows the calls to a Batcher, and says when those that wait are to be written. It does no I/O.
type arrivals struct {
	shortestLull time.Duration

	count       int // since the last batch was taken
	first, last time.Time

	meter      backoff.Meter
	overlapped time.Time // when a batch last had several calls
}

func (a *arrivals) add(now time.Time) {
	if a.count++; a.count == 1 {
		a.first = now
	}
	a.last = now
	a.meter.Add(now, 1)
}

// taken starts the count for the next batch.
func (a *arrivals) taken(calls int) {
	a.count = 0
	if calls > 1 {
		a.overlapped = a.last
	}
}

// due is when to write, unless another call comes before then.
func (a *arrivals) due() time.Time {
	// A lone caller makes its next call only once this one is written, so waiting for that would only slow it down.
	alone := a.last.Sub(a.overlapped) >= time.Second
	if alone || !a.meter.Busy() || a.count == 0 {
		return a.last
	}
	span, lull, limit := a.last.Sub(a.first), longestLull, longestWait
	if a.count > 1 {
		lull = min(max(lullGaps*span/time.Duration(a.count-1), a.shortestLull), longestLull)
	}
	if a.count >= enoughCalls {
		limit = shortWait
	}
	return a.first.Add(min(span+lull, limit))
}
