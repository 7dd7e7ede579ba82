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

// maxVersions bounds the events and the intents that are kept for one order. A producer can write thousands under one id.
const maxVersions = 16

// evidence is all that is known of one order.
type evidence struct {
	id string

	// From the facts.
	marks     marks
	events    []Order
	result    *Row
	intents   []provider.Intent
	commanded []Order
	history

	// From the databases, read after the facts were gathered. A row is nil if it is missing.
	order, payment        *Row
	openLetter, anyLetter bool
}

func (e *evidence) add(f fact) {
	e.marks |= f.marks
	e.result = cmp.Or(e.result, f.Result)
	e.events, e.commanded = withVersion(e.events, f.Event), withVersion(e.commanded, f.Commanded)
	e.history.add(f)
	if i := f.Intent; i != nil && !e.hasIntent(i.ID) && (len(e.intents) < maxVersions || i.State == provider.IntentSucceeded) {
		e.intents = append(e.intents, *i)
	}
}

func withVersion(versions []Order, one *Order) []Order {
	if one == nil || len(versions) == maxVersions || slices.ContainsFunc(versions, func(o Order) bool { return sameMoney(o, *one) }) {
		return versions
	}
	return append(versions, *one)
}

func (e *evidence) hasIntent(id string) bool {
	return slices.ContainsFunc(e.intents, func(i provider.Intent) bool { return i.ID == id })
}

func sameMoney(a, b Order) bool { return a.Amount == b.Amount && a.Currency == b.Currency }

func orderOf(i provider.Intent) Order {
	order := Order{KeyHash: i.KeyHash, OrderCreated: schemas.OrderCreated{
		OrderID: i.OrderID, CustomerID: i.CustomerID, Amount: i.Amount, Currency: i.Currency, PaymentMethod: i.PaymentMethod, CreatedAt: i.CreatedAt,
		ProviderCustomer: i.ProviderCustomer, Reference: i.Reference, Metadata: i.Metadata,
	}}
	if order.setTerms(i.Terms); i.State == provider.IntentAuthorized { // even if the adapter keeps no terms
		order.CaptureMethod = provider.CaptureManual
	}
	return order
}

// content is the fullest account of the order, or false if no witness has one. Any producer can write a conflicting
// event under an order's id. So the witnesses that saw what was charged decide the money, and others must agree with it.
func (e *evidence) content() (Order, bool) {
	var charged []Order
	for _, row := range []*Row{e.payment, e.result, e.order} {
		if row != nil {
			charged = append(charged, row.Order)
		}
	}
	for _, intent := range e.intents {
		charged = append(charged, orderOf(intent))
	}
	var accounts []Order
	if e.order != nil {
		accounts = append(accounts, e.order.Order)
	}
	if e.payment != nil {
		accounts = append(accounts, e.payment.Order)
	}
	written := slices.Concat(e.events, e.commanded)
	accounts = slices.Concat(accounts, written, charged)
	if len(charged) > 0 {
		accounts = slices.DeleteFunc(accounts, func(o Order) bool { return !sameMoney(o, charged[0]) })
	}
	if len(accounts) == 0 {
		return Order{}, false
	}
	best := accounts[max(0, slices.IndexFunc(accounts, Order.whole))]
	for _, other := range accounts {
		best.KeyHash = cmp.Or(best.KeyHash, other.KeyHash)
		if e.order == nil { // the ledger does not keep it
			best.NotBefore = cmp.Or(best.NotBefore, other.NotBefore)
		}
	}
	// A ledger of an older release lacks the optional fields. An intent's are no better, since anyone can edit them.
	if i := slices.IndexFunc(written, func(o Order) bool { return sameMoney(o, best) }); i >= 0 && !best.hasOptions() {
		best.ProviderCustomer, best.Reference, best.Metadata = written[i].ProviderCustomer, written[i].Reference, written[i].Metadata
		best.setTerms(written[i].terms())
	}
	return best, true
}

// liveIntents are those of ours that can decide the order's fate.
func (e *evidence) liveIntents(order Order) []provider.Intent {
	return slices.DeleteFunc(slices.Clone(e.intents), func(i provider.Intent) bool { return i.Duplicate || !sameMoney(orderOf(i), order) })
}

func inState(intents []provider.Intent, state provider.IntentState) []provider.Intent {
	return slices.DeleteFunc(slices.Clone(intents), func(i provider.Intent) bool { return i.State != state })
}

// charged reports whether the order was charged, or may be and that cannot be stopped.
func (e *evidence) charged(order Order, outcome Outcome) bool {
	return outcome.Status == schemas.StatusPaid || e.pendingIn(order, outcome, provider.IntentProcessing)
}

// authorized reports whether the order's amount is held. A capture may take it at any moment, but a cancel can still free it.
func (e *evidence) authorized(order Order, outcome Outcome) bool {
	return e.pendingIn(order, outcome, provider.IntentAuthorized)
}

func (e *evidence) pendingIn(order Order, outcome Outcome, state provider.IntentState) bool {
	phase, _ := e.waitsIn(outcome) // its intent may be older than the listing
	return phase == phaseOfIntent[state] || !outcome.ended() && len(inState(e.liveIntents(order), state)) > 0
}

func (e *evidence) stored() Row { return *cmp.Or(e.payment, &Row{}) }
func (e *evidence) shown() Row  { return *cmp.Or(e.order, &Row{}) }

func (e *evidence) lettered() bool { return e.openLetter || e.marks.has(letterLost) }

// outcome is how the order has ended, by the best witness. For an order that has not, it names the intent to keep.
func (e *evidence) outcome(order Order, since time.Time) Outcome {
	stored, shown, live := e.stored(), e.shown(), e.liveIntents(order)
	// The provider does not say when an intent ended. It was no earlier than the lost period, or the ledger would know.
	endedAt := func(i provider.Intent) time.Time {
		at := later(i.CreatedAt, since)
		if accepted, _ := e.acceptedAt(order, period{}); order.KeyHash != "" { // an intent's time may be cut to the second
			at = later(at, accepted)
		}
		return cmp.Or(shown.At, at)
	}
	var only provider.Intent
	if len(live) == 1 && (stored.IntentID == "" || stored.IntentID == live[0].ID) {
		only = live[0]
	} else if last := e.lastState(); len(e.intents) == 0 && waits(last.Phase) { // the adapter cannot list
		only.ID = last.ProviderRef
	}

	switch charged := inState(live, provider.IntentSucceeded); {
	case stored.ended():
		return stored.Outcome
	case e.result != nil:
		return e.result.Outcome
	case len(charged) > 0:
		paid := Outcome{Status: schemas.StatusPaid, IntentID: charged[0].ID, At: endedAt(charged[0])}
		if taken := charged[0].Received; taken != nil && !taken.ProviderUnits {
			paid.Captured = taken.Amount
		}
		return paid
	case shown.ended():
		shown.IntentID = cmp.Or(stored.IntentID, shown.IntentID, only.ID)
		return shown.Outcome
	// Whoever cancelled the intent may have charged the order some other way. Then the payment service must look.
	case only.State == provider.IntentCanceled && !e.marks.has(foreignCharge) && !stored.Disputed:
		code := cmp.Or(stored.FailureCode, only.DeclineCode, "canceled")
		if e.cancelAsked(order) {
			code = CodeCanceledByRequest
		}
		return Outcome{Status: schemas.StatusFailed, IntentID: only.ID, FailureCode: code, AdviceCode: cmp.Or(stored.AdviceCode, only.AdviceCode), At: endedAt(only)}
	}
	return Outcome{IntentID: cmp.Or(stored.IntentID, only.ID)}
}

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
	for _, intent := range inState(e.liveIntents(order), provider.IntentSucceeded) {
		charges = append(charges, intent.ID)
	}
	switch {
	case len(charges) > 1:
		p.note(NeedsPerson, e.id, "it was charged by each of %s: refund all but one", strings.Join(charges, ", "))
	case len(charges) == 1 && outcome.Status == schemas.StatusFailed:
		p.note(NeedsPerson, e.id, "it has failed, yet %s charged it: refund that", charges[0])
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
