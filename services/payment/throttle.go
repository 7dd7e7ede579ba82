package payment

import (
	"math"
	"time"
)

const (
	// A 429 cuts the rate to cutFactor of what it was, at most once in cutInterval.
	// The rate then grows by regrowth a second, and after cutMemory the cut is forgotten.
	cutFactor   = 0.7
	cutInterval = 200 * time.Millisecond
	regrowth    = 1.25
	cutMemory   = 30 * time.Second
	minRate     = 2

	// pacerSlack lets a pacer make up for a late timer.
	pacerSlack = 10 * time.Millisecond
)

// pacer spaces events evenly at a rate that may differ from one to the next.
type pacer struct{ next time.Time }

func (p *pacer) wait(now time.Time) time.Duration {
	if !p.next.After(now) {
		return 0
	}
	return p.next.Sub(now)
}

// take books the next slot.
func (p *pacer) take(now time.Time, perSecond float64) {
	if earliest := now.Add(-pacerSlack); p.next.Before(earliest) {
		p.next = earliest
	}
	p.next = p.next.Add(time.Duration(float64(time.Second) / perSecond))
}

// throttle keeps calls under the configured rate and under the one that the
// provider's 429s reveal. Like breaker, it is pure state.
type throttle struct {
	ceiling     float64 // calls a second, or 0 for no limit
	replayShare float64

	calls, replays pacer
	cutTo          float64
	cutAt          time.Time

	// Calls sent in this second and the one before: where a first cut starts from.
	second           int64
	sent, sentBefore float64
}

// rate is the limit in force, in calls a second. It is infinite when there is none.
func (t *throttle) rate(now time.Time) float64 {
	rate := math.Inf(1)
	if t.ceiling > 0 {
		rate = t.ceiling
	}
	if since := now.Sub(t.cutAt); since < cutMemory {
		rate = min(rate, t.cutTo*math.Pow(regrowth, since.Seconds()))
	}
	return rate
}

// horizon is how far ahead a call may be booked: two seconds, or a few calls when
// that is longer. Bookings further out would outlast the rate they were made at.
func (t *throttle) horizon(now time.Time) time.Duration {
	return time.Duration(max(2, 4/t.rate(now)) * float64(time.Second))
}

// take books one call. A replay's call also uses up the replays' share, which the
// next replay waits for.
func (t *throttle) take(now time.Time, replay bool) {
	t.roll(now)
	t.sent++
	rate := t.rate(now)
	if replay {
		t.replays.take(now, rate*t.replayShare)
	}
	t.calls.take(now, rate)
}

// limited records a 429 for a call that began at began.
func (t *throttle) limited(now, began time.Time) {
	if began.Before(t.cutAt.Add(cutInterval)) {
		return // the last cut has not had time to work
	}
	t.roll(now)
	t.cutTo = max(minRate, cutFactor*min(t.rate(now), t.sent+t.sentBefore))
	t.cutAt = now
}

func (t *throttle) roll(now time.Time) {
	switch second := now.Unix(); second - t.second {
	case 0:
	case 1:
		t.second, t.sent, t.sentBefore = second, 0, t.sent
	default:
		t.second, t.sent, t.sentBefore = second, 0, 0
	}
}
