package resilience

import (
	"math"
	"time"
)

// The provider's rate limit is not known in advance, so it is found as TCP finds a network's: by slow start, and then by CUBIC.
const (
	// Without slow start, a backlog would send a thousand calls before the first 429 came back. So in one
	// round, payments may begin only startCalls calls, plus two for each that the provider has taken lately.
	startCalls = 16
	startRound = 500 * time.Millisecond

	// A 429 cuts the rate to cutFactor of what it was, at most once in cutInterval. The rate is back after
	// regrowth, lingers there, and then rises ever faster. After cutMemory the cut is forgotten.
	cutFactor   = 0.7
	cutInterval = 200 * time.Millisecond
	regrowth    = 4 * time.Second
	cutMemory   = 30 * time.Second
	minRate     = 2
)

// limiter keeps calls under the configured rate and under the one that the
// provider's 429s reveal. Like breaker, it is pure state.
type limiter struct {
	ceiling     float64 // calls a second, or 0 for no limit
	replayShare float64

	calls, replays pacer
	heldUntil      time.Time // by a Retry-After

	cutFrom      float64
	cutAt        time.Time
	sentSinceCut float64
	firstGuess   bool // cutFrom is a count of recent calls, some of which may yet be refused

	// The calls of this round and the one before, and the answers of this one.
	round                      time.Time
	sent, sentBefore, answered float64
}

// rate is the limit in force, in calls a second. It is infinite when there is none.
func (l *limiter) rate(now time.Time) float64 {
	rate := math.Inf(1)
	if l.ceiling > 0 {
		rate = l.ceiling
	}
	if since := now.Sub(l.cutAt); since < cutMemory {
		toGo := 1 - float64(since)/float64(regrowth)
		rate = min(rate, l.cutFrom*math.Pow(cutFactor, toGo*toGo*toGo))
	}
	return rate
}

// startWait is how long slow start keeps the next payment back. A call of the last round counts
// as taken even if it has no answer yet, since a 429 comes quickly. So slow payments hold up no others.
func (l *limiter) startWait(now time.Time) time.Duration {
	if l.roll(now); l.sent < startCalls+2*(l.sentBefore+l.answered) {
		return 0
	}
	return l.round.Add(startRound).Sub(now)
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
	l.sentSinceCut++
	rate := l.rate(now)
	if replay {
		l.replays.take(now, rate*l.replayShare)
	}
	l.calls.take(now, rate)
}

// passed records the answer to a call that began at began. A call of the last round counts as taken already.
func (l *limiter) passed(now, began time.Time) {
	if l.roll(now); !began.Before(l.round) {
		l.answered++
	}
}

// limited records a 429 for a call that began at began.
func (l *limiter) limited(now, began time.Time) {
	if l.firstGuess && !began.After(l.cutAt) {
		l.cutFrom = max(l.cutFrom-1/startRound.Seconds(), minRate/cutFactor)
	}
	if began.Before(l.cutAt.Add(cutInterval)) {
		return // the last cut has not had time to work
	}
	l.roll(now)
	rate, since := l.rate(now), now.Sub(l.cutAt)
	recent := (l.sent + l.sentBefore) / startRound.Seconds()
	if l.firstGuess = since >= cutMemory || rate > 2*recent; l.firstGuess {
		l.cutFrom = min(rate, recent)
	} else {
		// Between two 429s we have used all that the provider allows, so that average is the best guess at its limit.
		l.cutFrom = max(cutFactor*rate, min(rate, l.sentSinceCut/since.Seconds()))
	}
	l.cutFrom, l.cutAt, l.sentSinceCut = max(l.cutFrom, minRate/cutFactor), now, 0
}

// hold lets no call begin for a while.
func (l *limiter) hold(now time.Time, wait time.Duration) {
	until := now.Add(wait)
	if until.After(l.heldUntil) {
		l.heldUntil = until
	}
	if until.After(l.calls.next) {
		l.calls.next = until
	}
}

func (l *limiter) roll(now time.Time) {
	switch age := now.Sub(l.round); {
	case age >= 2*startRound:
		l.round, l.sent, l.sentBefore, l.answered = now, 0, 0, 0
	case age >= startRound:
		l.round, l.sent, l.sentBefore, l.answered = l.round.Add(startRound), 0, l.sent, 0
	}
}
