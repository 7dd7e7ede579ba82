package resilience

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
)

// limiter keeps calls under the configured rate and under the one that the
// provider's 429s reveal. Like breaker, it is pure state.
type limiter struct {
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
func (l *limiter) rate(now time.Time) float64 {
	rate := math.Inf(1)
	if l.ceiling > 0 {
		rate = l.ceiling
	}
	if since := now.Sub(l.cutAt); since < cutMemory {
		rate = min(rate, l.cutTo*math.Pow(regrowth, since.Seconds()))
	}
	return rate
}

// horizon is how far ahead a call may be booked: two seconds, or a few calls when
// that is longer. Bookings further out would outlast the rate they were made at.
func (l *limiter) horizon(now time.Time) time.Duration {
	return time.Duration(max(2, 4/l.rate(now)) * float64(time.Second))
}

// take books one call. A replay's call also uses up the replays' share, which the
// next replay waits for.
func (l *limiter) take(now time.Time, replay bool) {
	l.roll(now)
	l.sent++
	rate := l.rate(now)
	if replay {
		l.replays.take(now, rate*l.replayShare)
	}
	l.calls.take(now, rate)
}

// limited records a 429 for a call that began at began.
func (l *limiter) limited(now, began time.Time) {
	if began.Before(l.cutAt.Add(cutInterval)) {
		return // the last cut has not had time to work
	}
	l.roll(now)
	l.cutTo = max(minRate, cutFactor*min(l.rate(now), l.sent+l.sentBefore))
	l.cutAt = now
}

func (l *limiter) roll(now time.Time) {
	switch second := now.Unix(); second - l.second {
	case 0:
	case 1:
		l.second, l.sent, l.sentBefore = second, 0, l.sent
	default:
		l.second, l.sent, l.sentBefore = second, 0, 0
	}
}
