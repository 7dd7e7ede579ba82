package recovery

import (
	"cmp"
	"slices"
	"time"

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
	pruned                bool // see prunedBy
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

// recorded is what the databases and the result say of the order, whatever the provider lists.
func (e *evidence) recorded() Outcome {
	for _, row := range []*Row{e.payment, e.result, e.order} {
		if row != nil && row.ended() {
			return Outcome{Status: row.Status, IntentID: cmp.Or(row.IntentID, e.stored().IntentID)}
		}
	}
	return Outcome{IntentID: cmp.Or(e.shown().IntentID, e.stored().IntentID)}
}

// paidUnlisted reports whether the order was paid by a charge that the listing lacks: an older one, or one made by hand.
func (e *evidence) paidUnlisted(o Outcome) bool {
	return o.Status == schemas.StatusPaid && o.IntentID != "" && !e.hasIntent(o.IntentID)
}

// charges are the live intents that have succeeded, and first the one that is likeliest to pay the order.
// One that is known to be an extra charge is left out once it has been refunded in full.
func (e *evidence) charges(order Order) []provider.Intent {
	all, known := inState(e.liveIntents(order), provider.IntentSucceeded), e.recorded()
	named := func(i provider.Intent) bool { return i.ID == known.IntentID && known.Status != schemas.StatusFailed }
	if known.Status == schemas.StatusFailed || e.paidUnlisted(known) || slices.ContainsFunc(all, named) {
		all = slices.DeleteFunc(all, func(i provider.Intent) bool { return !named(i) && e.refundedInFull(i) })
	}
	rank := func(i provider.Intent) int {
		// The order's own refunds are made only of the charge that pays it.
		ownRefund := slices.ContainsFunc(e.listedRefunds, func(r provider.Refund) bool { return r.IntentID == i.ID && r.Deployment != "" })
		return slices.Index([]bool{named(i), ownRefund, !e.refundedInFull(i), true}, true)
	}
	slices.SortStableFunc(all, func(a, b provider.Intent) int { return rank(a) - rank(b) })
	return all
}

func (e *evidence) refundedInFull(i provider.Intent) bool {
	left := i.Amount
	for _, r := range e.listedRefunds {
		if r.IntentID == i.ID && r.State == provider.RefundSucceeded {
			left -= r.Amount
		}
	}
	return left <= 0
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

	switch charged := e.charges(order); {
	case stored.ended():
		return stored.Outcome
	case e.result != nil:
		return e.result.Outcome
	case e.paidUnlisted(shown.Outcome) && len(e.intents) > 0:
		return shown.Outcome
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
