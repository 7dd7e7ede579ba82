package audit

import (
	"cmp"
	"slices"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

const (
	// maxRefunds keeps an orderRecord small. An order with more is not compared with the provider's refunds.
	maxRefunds = 256
	// refundCanFailFor is how long the customer's bank can return a refund.
	refundCanFailFor = 30 * 24 * time.Hour
)

// operations is what is known of an order's payment beside its result: what it waits for, and its refunds.
type operations struct {
	phase    schemas.Phase
	sequence int64       // of its newest record on payment-events, or 0
	eventAt  millis.Time // that record's time
	changed  millis.Time // when that topic or the provider last showed something new

	refundedOnTopic, refundedAtAPI int64
	// freed is set for good once it was refunded in full. It then holds no reference.
	freed bool

	requests []refundRequest
	refunds  []providerRefund
	listed   millis.Time // when the provider was last asked for this order's refunds alone
	listAt   millis.Time // when the judge wants that done again, or 0
}

// A refundRequest is a refund as payment-events shows it.
type refundRequest struct {
	id       string
	amount   int64
	status   schemas.RefundStatus
	since    millis.Time // when it got that status
	sequence int64
}

func (r refundRequest) isOpen() bool {
	return r.status == schemas.RefundPending || r.status == schemas.RefundUnknown
}

// A providerRefund is a refund as the provider lists it.
type providerRefund struct {
	id, intent string
	requestID  string // "" if it was made by hand
	amount     int64
	currency   string
	state      provider.RefundState
	created    millis.Time
	counted    bool // it is in the report's totals
}

// observeOrder takes in what the order API says. Its phase stands in for events that Kafka has deleted.
func (p *operations) observeOrder(obs observation) {
	if p.sequence == 0 {
		p.phase = obs.phase
	}
	p.refundedAtAPI = obs.refunded
	p.freed = p.freed || obs.refunded > 0 && obs.refunded >= obs.event.taken()
}

// observeEvent takes in a record of payment-events. After a recovery, an old one can follow a newer one.
func (p *operations) observeEvent(e *schemas.PaymentEvent, at millis.Time) {
	p.freed = p.freed || e.AmountRefunded > 0 && e.AmountRefunded >= cmp.Or(e.AmountCaptured, e.Amount)
	if e.Sequence > p.sequence {
		p.phase, p.refundedOnTopic = schemas.Phase(text.Clean(string(e.Phase), 32)), e.AmountRefunded
		p.sequence, p.eventAt, p.changed = e.Sequence, at, max(p.changed, at)
	}
	if !usableID(e.RefundID) {
		return
	}
	seen := refundRequest{
		id: e.RefundID, amount: e.RefundAmount, status: schemas.RefundStatus(text.Clean(string(e.RefundStatus), 32)),
		since: at, sequence: e.Sequence,
	}
	if e.OccurredAt.UnixMilli() > 0 {
		seen.since = min(at, millis.Of(e.OccurredAt))
	}
	switch i := slices.IndexFunc(p.requests, func(r refundRequest) bool { return r.id == seen.id }); {
	case i < 0 && len(p.requests) < maxRefunds:
		p.requests = append(p.requests, seen)
	case i < 0 || seen.sequence <= p.requests[i].sequence:
	case seen.status == p.requests[i].status:
		p.requests[i].sequence = seen.sequence
	default:
		p.requests[i] = seen
	}
}

// observeRefund takes in a refund that the provider listed at a time.
func (p *operations) observeRefund(seen providerRefund, at millis.Time) {
	switch i := slices.IndexFunc(p.refunds, func(r providerRefund) bool { return r.id == seen.id }); {
	case i < 0 && len(p.refunds) < maxRefunds:
		p.refunds, p.changed = append(p.refunds, seen), max(p.changed, seen.created)
	case i >= 0 && p.refunds[i].state != seen.state:
		p.refunds[i].state, p.changed = seen.state, max(p.changed, at)
	}
}

// lastChange is the time from which the retention counts. A refund is kept for as long as it can fail.
func (p *operations) lastChange() millis.Time {
	last := p.changed
	for _, r := range p.refunds {
		last = max(last, r.created.Add(refundCanFailFor))
	}
	return last
}

// waitsInPhase reports whether the order waits for the customer, a bank or a capture. No topic holds it meanwhile.
func (o *orderRecord) waitsInPhase() bool {
	outcome, _ := o.outcome()
	return outcome == pending && (o.phase == schemas.PhaseRequiresAction || o.phase == schemas.PhaseProcessing || o.phase == schemas.PhaseAuthorized)
}

// countRefunds keeps the totals at the sum of the refunds that the provider shows as succeeded.
func (o *orderRecord) countRefunds(totals totalsByStage) {
	for i := range o.refunds {
		r := &o.refunds[i]
		// A refund this old was counted before its order was pruned.
		counts := r.state == provider.RefundSucceeded && r.created.Add(refundCanFailFor) >= o.prunedBefore
		switch e := (event{amount: r.amount, currency: r.currency}); {
		case counts && !r.counted:
			totals.of(refunded).add(e, 1)
		case !counts && r.counted:
			totals.of(refunded).add(e, -1)
		}
		r.counted = counts
	}
}
