package payment

import (
	"math"
	"time"
)

const (
	// The breaker opens when tripPayments different payments have failed and no
	// confirm has been answered for tripSilence. The silence keeps a provider
	// that fails only some calls in use.
	tripPayments = 5
	tripSilence  = 500 * time.Millisecond

	// trialInterval spaces the payments let through an open breaker.
	trialInterval = time.Second

	// After an outage, payments start at rampRate a second. That doubles every
	// rampDoubling, and after rampLength there is no bound.
	rampRate     = 20
	rampDoubling = 500 * time.Millisecond
	rampLength   = 5 * time.Second

	// patience bounds the wait in place while the provider answers reads. Payments
	// that always fail can hold every place in flight, and then no healthy one can
	// arrive to show that there is no outage.
	patience = 10 * time.Minute

	// maxSuspects bounds the memory of failed payments. Forgetting one only lets
	// it try once more in place.
	maxSuspects = 1 << 16
)

type breakerState string

const (
	breakerClosed     breakerState = "closed"
	breakerOpen       breakerState = "open"
	breakerRecovering breakerState = "recovering" // closed, and ramping up
)

// evidence is when the newest create and confirm began that the provider
// answered. A decline is an answer. The times come from time.Now, whose monotonic
// reading keeps them in order when the machine's clock is set.
type evidence struct{ Create, Confirm time.Time }

// of returns the evidence that bears on op. Reads and cancels are too rare to
// vouch for each other, so confirms stand in for them.
func (e evidence) of(op operation) time.Time {
	if op == opCreate {
		return e.Create
	}
	return e.Confirm
}

func (e evidence) merge(other evidence) evidence {
	return evidence{Create: later(e.Create, other.Create), Confirm: later(e.Confirm, other.Confirm)}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// breaker tells an outage from the bad luck of one payment. It is pure state:
// callers hold the lock and say what time it is.
type breaker struct {
	evidence evidence
	suspects map[string]time.Time // payments without an answer, and since when

	failing      map[string]struct{} // payments failed since the last answered confirm
	failingSince time.Time
	recoveredAt  time.Time
	admissions   pacer
}

func newBreaker() *breaker {
	return &breaker{suspects: map[string]time.Time{}, failing: map[string]struct{}{}}
}

func (b *breaker) state(now time.Time) breakerState {
	switch {
	case len(b.failing) >= tripPayments && now.Sub(b.failingSince) >= tripSilence:
		return breakerOpen
	case now.Sub(b.recoveredAt) < rampLength:
		return breakerRecovering
	default:
		return breakerClosed
	}
}

// wait says how long the next payment must wait.
func (b *breaker) wait(now time.Time) time.Duration {
	if b.state(now) == breakerClosed {
		return 0
	}
	return b.admissions.wait(now)
}

// admit counts a payment that is let through.
func (b *breaker) admit(now time.Time) {
	switch b.state(now) {
	case breakerOpen:
		b.admissions.take(now, 1/trialInterval.Seconds())
	case breakerRecovering:
		b.admissions.take(now, rampRate*math.Exp2(float64(now.Sub(b.recoveredAt))/float64(rampDoubling)))
	case breakerClosed:
	}
}

// answered records that the provider answered a call which began at began.
func (b *breaker) answered(now time.Time, op operation, began time.Time) {
	switch op {
	case opCreate:
		b.evidence.Create = later(b.evidence.Create, began)
	case opConfirm:
		b.evidence.Confirm = later(b.evidence.Confirm, began)
		b.reset(now)
	default: // reads and cancels can work while nothing can be charged
	}
}

// learn takes in what other instances have seen. Without it, a process that gets
// only failing payments, such as a retry consumer, would see an endless outage.
func (b *breaker) learn(now time.Time, others evidence) {
	if others.Confirm.After(b.failingSince) {
		b.reset(now)
	}
	b.evidence = b.evidence.merge(others)
}

// reset closes the breaker, because the provider has been seen to charge.
func (b *breaker) reset(now time.Time) {
	if b.state(now) == breakerOpen {
		b.recoveredAt, b.admissions = now, pacer{}
	}
	clear(b.failing)
}

// failed records that a payment got no answer to op, and reports whether the
// fault looks like its own: it has failed before, and between that failure and
// this try (seen is the evidence at its start) the provider answered another
// payment. No single outage looks like that, however few payments are waiting.
func (b *breaker) failed(now time.Time, orderID string, op operation, seen evidence) (ownFault bool) {
	since, suspect := b.suspects[orderID]
	if !suspect {
		if len(b.suspects) >= maxSuspects {
			clear(b.suspects)
		}
		b.suspects[orderID] = now
	}
	if len(b.failing) == 0 {
		b.failingSince = now
	}
	if len(b.failing) < tripPayments {
		b.failing[orderID] = struct{}{}
	}
	return suspect && seen.of(op).After(since) && b.state(now) != breakerOpen
}

// overdue reports whether a payment has gone unanswered for longer than patience.
func (b *breaker) overdue(now time.Time, orderID string) bool {
	since, suspect := b.suspects[orderID]
	return suspect && now.Sub(since) > patience
}

// forget is for a payment that was answered or has moved on.
func (b *breaker) forget(orderID string) { delete(b.suspects, orderID) }

func (b *breaker) suspect(orderID string) bool {
	_, ok := b.suspects[orderID]
	return ok
}
