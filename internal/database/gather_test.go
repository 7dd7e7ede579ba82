package database

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const ms = time.Millisecond

type gathered struct {
	calls int
	wait  time.Duration // of the first call
}

// gatherAll plays calls that come after these gaps to a Batcher whose writes take no time.
func gatherAll(gaps []time.Duration) (batches []gathered) {
	now := time.Unix(1e9, 0)
	a := arrivals{shortestLull: defaultLull}
	write := func() {
		at := a.due()
		if at.Before(a.last) {
			at = a.last
		}
		batches = append(batches, gathered{a.count, at.Sub(a.first)})
		a.taken(a.count)
	}
	for _, gap := range gaps {
		if now = now.Add(gap); a.count > 0 && !now.Before(a.due()) {
			write()
		}
		a.add(now)
		a.overlapped = now // as when a slow write lets two calls pile up, which writes that take no time never do
	}
	write()
	return batches
}

func repeated(times int, gaps ...time.Duration) (all []time.Duration) {
	for range times {
		all = append(all, gaps...)
	}
	return all
}

func TestHowLongABatcherGathers(t *testing.T) {
	for name, c := range map[string]struct {
		gaps []time.Duration
		want gathered
	}{
		"a light load does not wait":              {repeated(200, 20*ms), gathered{1, 0}},
		"a steady stream waits the longest":       {repeated(500, 4*ms), gathered{13, longestWait}},
		"a heavy stream waits less":               {repeated(4000, ms/2), gathered{50, shortWait}},
		"a burst is written soon after its end":   {repeated(40, 50*ms, 0, 0, 0, 0, ms), gathered{6, ms + defaultLull}},
		"a load that has become light is let off": {append(repeated(500, 4*ms), repeated(150, 20*ms)...), gathered{1, 0}},
	} {
		batches := gatherAll(c.gaps)
		assert.Equal(t, c.want, batches[len(batches)-2], name)
	}
}

func TestABusyBatcherWaitsOnlyForASecondAfterCallsOverlapped(t *testing.T) {
	a := arrivals{shortestLull: defaultLull}
	for i := range 3000 {
		now := time.Unix(1e9, 0).Add(time.Duration(i) * ms)
		a.add(now)
		require.Equal(t, i > 1000 && i < 2000, a.due().After(now), "call %d", i)
		if i == 1000 {
			a.add(now)
		}
		a.taken(a.count)
	}
}

func TestNoBatchIsDuePastTheLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gap := rapid.Map(rapid.Int64Range(0, int64(15*ms)), func(n int64) time.Duration { return time.Duration(n) })
		for _, b := range gatherAll(rapid.SliceOfN(gap, 100, 400).Draw(t, "gaps")) {
			require.LessOrEqual(t, b.wait, longestWait)
		}
	})
}
