package resilience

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

	// halfOpenInterval spaces the payments that an open breaker lets through to test the provider.
	halfOpenInterval = time.Second

	// After an outage, payments start at rampRate a second. That doubles every
	// rampDoubling, and after rampLength there is no bound.
	rampRate     = 20
	rampDoubling = 500 * time.Millisecond
	rampLength   = 5 * time.Second

	// maxRetryInPlace is how long a payment is tried again in place while the provider answers reads.
	// Without this bound, payments that always fail could take every place in flight. No healthy
	// payment could then arrive to show that there is no outage.
	maxRetryInPlace = 10 * time.Minute

	// maxFailedPayments bounds firstFailureAt. A payment that is forgotten only gets one more try in place.
	maxFailedPayments = 1 << 16
)

// BreakerState is as the operator's API shows it.
type BreakerState string

// The states of the breaker.
const (
	BreakerClosed     BreakerState = "closed"
	BreakerOpen       BreakerState = "open"
	BreakerRecovering BreakerState = "recovering" // closed, and ramping up
)

// LastResponse is when the newest create and the newest confirm began that the provider
// answered. A decline is an answer. The times come from time.Now, whose monotonic
// reading keeps them in order when the machine's clock is set.
type LastResponse struct{ Create, Confirm time.Time }

// to returns the time that shows whether op works. Reads and cancels are too
// rare to show that for each other, so they go by the confirms.
func (r LastResponse) to(op Operation) time.Time {
	if op == Create {
		return r.Create
	}
	return r.Confirm
}

func (r *LastResponse) merge(other LastResponse) {
	if other.Create.After(r.Create) {
		r.Create = other.Create
	}
	if other.Confirm.After(r.Confirm) {
		r.Confirm = other.Confirm
	}
}

// breaker tells an outage from the bad luck of one payment. It is pure state:
// callers hold the lock and say what time it is.
type breaker struct {
	lastResponse   LastResponse
	firstFailureAt map[string]time.Time // by order id, for payments whose calls get no answer

	failing      map[string]struct{} // payments failed since the last answered confirm
	failingSince time.Time
	recoveredAt  time.Time
	admissions   pacer
}

func newBreaker() *breaker {
	return &breaker{firstFailureAt: map[string]time.Time{}, failing: map[string]struct{}{}}
}

func (b *breaker) state(now time.Time) BreakerState {
	switch {
	case len(b.failing) >= tripPayments && now.Sub(b.failingSince) >= tripSilence:
		return BreakerOpen
	case now.Sub(b.recoveredAt) < rampLength:
		return BreakerRecovering
	default:
		return BreakerClosed
	}
}

// wait says how long the next payment must wait.
func (b *breaker) wait(now time.Time) time.Duration {
	if b.state(now) == BreakerClosed {
		return 0
	}
	return b.admissions.wait(now)
}

// admit counts a payment that is let through.
func (b *breaker) admit(now time.Time) {
	switch b.state(now) {
	case BreakerOpen:
		b.admissions.take(now, 1/halfOpenInterval.Seconds())
	case BreakerRecovering:
		b.admissions.take(now, rampRate*math.Exp2(float64(now.Sub(b.recoveredAt))/float64(rampDoubling)))
	case BreakerClosed:
	}
}

// answered records that the provider answered a call which began at began.
func (b *breaker) answered(now time.Time, op Operation, began time.Time) {
	switch op {
	case Create:
		b.lastResponse.merge(LastResponse{Create: began})
	case Confirm:
		b.lastResponse.merge(LastResponse{Confirm: began})
		b.reset(now)
	default: // reads and cancels can work while nothing can be charged
	}
}

// learn takes in what other instances have seen. Without it, a process that gets
// only failing payments, such as a retry consumer, would see an endless outage.
func (b *breaker) learn(now time.Time, others LastResponse) {
	if others.Confirm.After(b.failingSince) {
		b.reset(now)
	}
	b.lastResponse.merge(others)
}

// reset closes the breaker, because the provider has been seen to charge.
func (b *breaker) reset(now time.Time) {
	if b.state(now) == BreakerOpen {
		b.recoveredAt, b.admissions = now, pacer{}
	}
	clear(b.failing)
}

// failed records that a payment got no answer to op, and reports whether the fault looks like its own.
// That takes three events in this order: the payment failed, the provider answered another payment, and
// this payment began a try that failed again. One outage cannot produce that order, however few payments
// are waiting. atAdmission is the last response as of the beginning of this try.
func (b *breaker) failed(now time.Time, orderID string, op Operation, atAdmission LastResponse) (ownFault bool) {
	first, failedBefore := b.firstFailureAt[orderID]
	if !failedBefore {
		if len(b.firstFailureAt) >= maxFailedPayments {
			clear(b.firstFailureAt)
		}
		b.firstFailureAt[orderID] = now
	}
	if len(b.failing) == 0 {
		b.failingSince = now
	}
	if len(b.failing) < tripPayments {
		b.failing[orderID] = struct{}{}
	}
	return failedBefore && atAdmission.to(op).After(first) && b.state(now) != BreakerOpen
}

// overdue reports whether a payment has gone unanswered for longer than maxRetryInPlace.
func (b *breaker) overdue(now time.Time, orderID string) bool {
	first, ok := b.firstFailureAt[orderID]
	return ok && now.Sub(first) > maxRetryInPlace
}

// forget is for a payment that was answered or has moved on.
func (b *breaker) forget(orderID string) { delete(b.firstFailureAt, orderID) }

func (b *breaker) hasFailed(orderID string) bool {
	_, ok := b.firstFailureAt[orderID]
	return ok
}
