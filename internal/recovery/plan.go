package recovery

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"example.com/payonce/internal/money"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// period says what was compared.
type period struct {
	// stopped is set when an alarm holds the services still. Otherwise orders move during the comparison.
	stopped bool
	// ledger is where the ledger's lost period begins, and orders where the order service's does.
	ledger, orders time.Time
	// results is the time from which a result that is not on its topic is known to be lost, and not just expired.
	results time.Time
	// scanned is the time from which the settled rows of the ledger were marked.
	scanned time.Time
	// hashed is the time from which the order service has put a key hash on its events.
	hashed time.Time
	// now is when the comparison began.
	now time.Time

	kafkaLost bool
	// sendsLost says that the ledger may have lost its count of a refund's sends, and chargesLost that of a charge in one call.
	sendsLost, chargesLost bool
}

// A plan is what one order needs. Its zero value is nothing.
type plan struct {
	order    *Row
	payment  *Repair
	commands []command
	changes  []Change
}

func (p *plan) note(kind Kind, id, format string, args ...any) {
	p.changes = append(p.changes, Change{kind, id, fmt.Sprintf(format, args...)})
}

// plan compares the witnesses. After it has been carried out, the same evidence gives no more changes.
func (e *evidence) plan(in period) (p plan) {
	order, known := e.content()
	if !known {
		return p
	}
	outcome := e.outcome(order, in.ledger)
	if e.pruned && !e.planPruned(&p, order, outcome) {
		return p
	}
	e.noteContradictions(&p, order, outcome)
	moving := !in.stopped && e.moving(in)

	created, ours := e.acceptedAt(order, in)
	if e.order == nil && ours {
		order.CreatedAt = created
	}
	if e.order != nil && !moving || e.order == nil && ours {
		e.planOrder(&p, order, outcome, in)
	}
	e.planPayment(&p, order, outcome, in, moving)
	return p
}

func (e *evidence) planOrder(p *plan, order Order, outcome Outcome, in period) {
	shown, before := e.shown(), len(p.changes)
	row := Row{Order: order, Outcome: outcome}
	row.CancelRequested, row.CaptureAmount = shown.CancelRequested || e.cancelAsked(order), cmp.Or(shown.CaptureAmount, e.captureAsked(order))
	if !outcome.ended() && e.scheduled(order, in) {
		row.Phase = schemas.PhaseScheduled
	}
	// Only after a loss: otherwise it is another producer that has asked.
	lostRequest := in.stopped && (row.CancelRequested != shown.CancelRequested || row.CaptureAmount != shown.CaptureAmount)

	switch {
	case e.order == nil:
		p.note(OrderRestored, e.id, "%s, %s", money.Format(order.Amount, order.Currency), cmp.Or(string(row.Phase), outcome.String()))
	case !shown.ended() && outcome.ended():
		p.note(StatusSet, e.id, "%s", outcome)
	case shown.Phase == schemas.PhaseScheduled && row.Phase == "":
		p.note(StateSet, e.id, "it is no longer scheduled")
	case lostRequest && !shown.ended():
		p.note(StateSet, e.id, "its cancel or its capture")
	}
	if len(p.changes) > before || lostRequest {
		p.order = &row
	}

	// These two commands are what keeps an order, or its cancel, through a later loss of the databases.
	send := func(kind schemas.CommandType, sent marks) {
		if in.kafkaLost && !e.marks.has(sent) {
			p.commands = append(p.commands, command{kind, order})
			p.note(CommandSent, e.id, "%s", kind)
		}
	}
	if row.Phase == schemas.PhaseScheduled {
		send(schemas.CommandSchedule, scheduleSent)
	}
	if row.CancelRequested && (!outcome.ended() || order.NotBefore != nil) {
		send(schemas.CommandCancel, cancelSent)
	}
}

func (e *evidence) planPayment(p *plan, order Order, outcome Outcome, in period, moving bool) {
	stored, before := e.stored(), len(p.changes)
	repair := Repair{Order: order, Outcome: outcome, Replaces: stored.IntentID, WasSettled: stored.ended(), Freed: e.referenceFreed(order, outcome)}
	if e.payment != nil || outcome.ended() || order.whole() {
		repair.Amendment = e.planOperations(p, order, outcome, in)
	}
	phase, _ := e.waitsIn(outcome)

	switch {
	case moving:
	case outcome.ended():
		if e.payment == nil {
			p.note(PaymentRestored, e.id, "%s", outcome)
		} else if !stored.ended() {
			p.note(PaymentSettled, e.id, "%s", outcome)
		}
		// A payment that was settled during the comparison has its result in the outbox.
		settledMeanwhile := stored.ended() && !e.marks.has(wasSettled)
		if !e.marks.has(onPayments|resultQueued) && !settledMeanwhile && !outcome.At.Before(in.results) {
			repair.Publish = true
			p.note(ResultSent, e.id, "%s", outcome)
		}
	case e.scheduled(order, in):
		if e.payment == nil && !e.cancelAsked(order) { // a row in the ledger could have it charged early
			p.changes = p.changes[:before]
			return
		}
	// Another producer's order that has left no trace may have been skipped or discarded on purpose.
	case e.order == nil && p.order == nil && e.payment == nil && len(e.intents) == 0 && !e.marks.has(letterLost) && !e.cancelAsked(order) && phase == "":
		if e.awaited() {
			break
		}
		p.changes = p.changes[:before] // a row in the ledger would have it charged
		if !e.anyLetter && len(e.events) > 0 {
			p.note(NeedsPerson, e.id, "its record was passed over, and it was never charged: if it should be, its producer must write it again")
		}
		return
	case !order.whole():
		p.note(NeedsPerson, e.id, "only the provider has seen it, and not all of it: its producer must write it again")
		return
	default:
		live := e.liveIntents(order)
		repair.Processing = e.charged(order, outcome) || e.authorized(order, outcome)
		// An attempt before the lost period may have made an intent that the listing does not reach.
		mayHaveOlder := e.payment != nil && outcome.IntentID == "" && stored.CreatedAt.Before(in.ledger)
		repair.Look = mayHaveOlder || slices.ContainsFunc(live, func(i provider.Intent) bool { return i.ID != outcome.IntentID }) || len(live) < len(e.intents)
		if e.payment == nil && (len(e.intents) > 0 || e.marks.has(letterLost)) {
			p.note(PaymentRestored, e.id, "%s", outcome)
		} else if outcome.IntentID != stored.IntentID {
			p.note(IntentStored, e.id, "%s", outcome.IntentID)
		}
		// The sweep sees to a payment that waits or is being cancelled, so that needs no record.
		swept := e.cancelAsked(order) || waits(stored.Phase) || repair.Amendment != nil && repair.Amendment.Phase != ""
		if repair.Resend = !e.awaited() && !e.lettered() && !swept; repair.Resend {
			p.note(OrderResent, e.id, "%s", money.Format(order.Amount, order.Currency))
		}
	}
	// The ledger may have lost a pending order's claim to its reference, although it has the order.
	reclaim := in.stopped && e.payment != nil && repair.Processing && order.Reference != ""
	if len(p.changes) > before || repair.Look || reclaim || repair.Amendment != nil {
		p.payment = &repair
	}
}

// awaited reports whether a consumer will get a record of the order. An event in the outbox that Kafka has already is removed.
func (e *evidence) awaited() bool {
	return e.marks.has(waiting) || e.marks.has(eventQueued) && !e.marks.has(onOrders)
}

// moving reports whether running services were at work on the order during the comparison. They will finish it.
func (e *evidence) moving(in period) bool {
	switch stored := e.stored(); {
	case e.marks.has(waiting | eventQueued | resultQueued | resultUnread | commandWaiting | updateUnread):
		return true
	case e.marks.has(wasScheduled|scheduleSent) && e.payment == nil: // it can be released at any moment
		return true
	case stored.Sequence > e.scannedSequence && stored.Sequence >= in.scanned.UnixMilli():
		return true
	case e.payment == nil:
		return false
	case stored.ended():
		return !e.marks.has(wasSettled) && !stored.At.Before(in.scanned)
	default:
		return !e.marks.has(wasPending)
	}
}

// acceptedAt reports whether our order API took the order, and when. Its ids are UUIDv7, which hold that time.
// Other producers may use such ids too, so it takes a key hash, unless the order is from before those were written.
func (e *evidence) acceptedAt(order Order, in period) (time.Time, bool) {
	id, err := uuid.Parse(e.id)
	if err != nil || id.Version() != 7 || id.String() != e.id || !order.whole() {
		return time.Time{}, false
	}
	at := time.Unix(id.Time().UnixTime()).UTC()
	return at, order.KeyHash != "" || !at.Before(in.orders) && at.Before(in.hashed)
}

// noteContradictions names what no write of ours can mend, since money has moved or a final status was shown.
func (e *evidence) noteContradictions(p *plan, order Order, outcome Outcome) {
	var charges []string
	if e.paidUnlisted(outcome) {
		charges = append(charges, outcome.IntentID)
	}
	for _, intent := range e.charges(order) {
		charges = append(charges, intent.ID)
	}
	switch {
	case len(charges) > 1:
		p.note(NeedsPerson, e.id, "it was charged by each of %s: refund all but one", strings.Join(charges, ", "))
	case len(charges) == 1 && outcome.Status == schemas.StatusFailed:
		p.note(NeedsPerson, e.id, "it has failed, yet %s charged it: refund that", charges[0])
	}
	// The payment service would find such a charge, and take it for the payment.
	for _, given := range inState(e.intents, provider.IntentSucceeded) {
		if given.Duplicate && !outcome.ended() && cmp.Or(outcome.IntentID, given.ID) == given.ID {
			p.note(NeedsPerson, e.id, "%s was refunded as an extra charge, and how the order had ended is lost: if it ends paid by that charge, it is not", given.ID)
		}
	}
	for _, other := range []*Row{e.order, e.result} {
		if other != nil && other.ended() && other.Status != outcome.Status {
			p.note(NeedsPerson, e.id, "it is %s, and was shown as %s: put right what the shop did on that word", outcome, other.Outcome)
			return
		}
	}
}

func (o Outcome) String() string {
	words := cmp.Or(strings.ToLower(string(o.Status)), "pending")
	if o.Status == schemas.StatusFailed && o.FailureCode != "" {
		words += " with " + o.FailureCode
	}
	if o.IntentID != "" {
		words += " (" + o.IntentID + ")"
	}
	return words
}
