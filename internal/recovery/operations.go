package recovery

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"example.com/payonce/internal/money"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// This file decides what the ledger lacks of the operations on a payment: a cancel, a capture, a wait, refunds
// and disputes. Like plan.go it does no I/O. Once the ledger is whole, restate.go passes its state on.

// maxRequests bounds the commands that are kept for one order. A producer can write any number.
const maxRequests = 1000

// A request is a command, or a row of the order service that stands for one.
type request struct {
	schemas.PaymentCommand       // without its Order
	For                    payer // zero in the order service's rows, which cannot be about another order
}

// payer tells an order from a conflicting one under its id.
type payer struct {
	CustomerID, PaymentMethod, Currency string
	Amount                              int64
}

func payerOf(o Order) payer { return payer{o.CustomerID, o.PaymentMethod, o.Currency, o.Amount} }

// Outstanding gives the requests of an order service's row that have yet to be carried out.
func (r Row) Outstanding() (commands []schemas.PaymentCommand) {
	if !r.ended() && r.CancelRequested {
		commands = append(commands, schemas.PaymentCommand{Type: schemas.CommandCancel})
	}
	if !r.ended() && r.CaptureAmount > 0 {
		commands = append(commands, schemas.PaymentCommand{Type: schemas.CommandCapture, Amount: r.CaptureAmount})
	}
	for _, refund := range r.Refunds {
		if refund.open() {
			commands = append(commands, schemas.PaymentCommand{Type: schemas.CommandRefund, Amount: refund.Amount, RefundID: refund.ID, RequestedAt: refund.RequestedAt})
		}
	}
	return commands
}

// history is what the facts say of an order's operations.
type history struct {
	requests        []request
	latest          schemas.PaymentEvent
	refunds         map[string]Refund // each as its last event has it
	disputes        map[string]Dispute
	told            map[News]bool // by an event in Kafka or in the outbox
	freed           bool          // an event shows a full refund
	published       int64         // the highest sequence in Kafka
	scannedSequence int64         // the ledger's, when the comparison began

	listedRefunds  []provider.Refund
	listedDisputes []provider.Dispute
}

func (h *history) add(f fact) {
	for _, r := range f.Requests {
		repeat := slices.ContainsFunc(h.requests, func(o request) bool { return o.Type == r.Type && o.RefundID == r.RefundID && o.For == r.For })
		if !repeat && len(h.requests) < maxRequests {
			h.requests = append(h.requests, r)
		}
	}
	h.scannedSequence = max(h.scannedSequence, f.Sequence)
	if f.Refund != nil {
		h.listedRefunds = append(h.listedRefunds, *f.Refund)
	}
	if f.Dispute != nil {
		h.listedDisputes = append(h.listedDisputes, *f.Dispute)
	}
	if f.Update != nil {
		h.addEvent(*f.Update)
	}
	if f.marks.has(onEvents) {
		h.published = max(h.published, f.Update.Sequence)
	}
}

func (h *history) addEvent(e schemas.PaymentEvent) {
	if h.told == nil {
		h.told, h.refunds, h.disputes = map[News]bool{}, map[string]Refund{}, map[string]Dispute{}
	}
	h.told[newsIn(e)] = true
	h.freed = h.freed || e.AmountRefunded > 0 && e.AmountRefunded >= e.AmountCaptured
	if e.Sequence > h.latest.Sequence {
		h.latest = e
	}
	if known := h.refunds[e.RefundID]; e.RefundID != "" && e.Sequence > known.Sequence {
		h.refunds[e.RefundID] = Refund{
			ID: e.RefundID, Amount: e.RefundAmount, Status: e.RefundStatus, FailureCode: e.RefundFailureCode, ProviderRef: e.RefundProviderRef,
			RequestedAt: cmp.Or(known.RequestedAt, e.OccurredAt), ChangedAt: e.OccurredAt, Sequence: e.Sequence,
		}
	}
	if e.DisputeID != "" && e.Sequence > h.disputes[e.DisputeID].sequence {
		h.disputes[e.DisputeID] = Dispute{e.DisputeID, provider.DisputeStatus(cmp.Or(e.DisputeOutcome, e.DisputeStatus)), e.Sequence}
	}
}

// asked gives the requests of one type that the payment service would take for the order.
func (e *evidence) asked(order Order, kind schemas.CommandType) []request {
	return slices.DeleteFunc(slices.Clone(e.requests), func(r request) bool {
		return r.Type != kind || r.For != payer{} && r.For != payerOf(order) || kind == schemas.CommandCapture && r.Amount > order.Amount
	})
}

// cancelAsked and captureAsked leave out the order's row as it is now, which may have a request from after the topics were read.
func (e *evidence) cancelAsked(order Order) bool {
	return e.stored().CancelRequested || len(e.asked(order, schemas.CommandCancel)) > 0
}

func (e *evidence) captureAsked(order Order) int64 {
	if asked := e.asked(order, schemas.CommandCapture); e.stored().CaptureAmount == 0 && len(asked) > 0 {
		return asked[0].Amount
	}
	return e.stored().CaptureAmount
}

// scheduled reports whether the order has yet to be released.
func (e *evidence) scheduled(order Order, in period) bool {
	switch {
	case order.NotBefore == nil || len(e.events) > 0 || e.order != nil && e.order.Phase != schemas.PhaseScheduled:
		return false
	case order.NotBefore.After(in.now) || e.cancelAsked(order):
		return true
	}
	// It is due, and may have been released. If no witness could show that, it is sent again like a lost order, with the same guards.
	return e.order != nil && e.payment == nil && len(e.intents) == 0 && (!in.kafkaLost || !in.chargesLost)
}

// referenceFreed reports whether the order was ever refunded in full.
func (e *evidence) referenceFreed(order Order, outcome Outcome) bool {
	stored := e.stored()
	refunded := stored.AmountRefunded
	for _, theirs := range e.listedRefunds {
		known := slices.ContainsFunc(stored.Refunds, func(r Refund) bool { return r.ProviderRef == theirs.ID && !r.open() })
		if theirs.State == provider.RefundSucceeded && theirs.IntentID == outcome.IntentID && !known {
			refunded += theirs.Amount
		}
	}
	return e.freed || e.shown().ReferenceFreed || refunded > 0 && refunded >= cmp.Or(outcome.Captured, order.Amount)
}

// lastState is the newest account of the payment outside the ledger.
func (e *evidence) lastState() schemas.PaymentEvent {
	if shown := e.shown(); shown.Sequence > e.latest.Sequence {
		return schemas.PaymentEvent{Sequence: shown.Sequence, Phase: shown.Phase, ProviderRef: shown.IntentID, OccurredAt: time.UnixMilli(shown.Sequence)}
	}
	return e.latest
}

var phaseOfIntent = map[provider.IntentState]schemas.Phase{
	provider.IntentRequiresAction: schemas.PhaseRequiresAction,
	provider.IntentProcessing:     schemas.PhaseProcessing,
	provider.IntentAuthorized:     schemas.PhaseAuthorized,
}

func waits(phase schemas.Phase) bool {
	return phase == schemas.PhaseRequiresAction || phase == schemas.PhaseProcessing || phase == schemas.PhaseAuthorized
}

// waitsIn is what a pending order waits for, or "". The time is zero if no witness knows since when.
func (e *evidence) waitsIn(outcome Outcome) (schemas.Phase, time.Time) {
	if outcome.ended() || outcome.IntentID == "" {
		return "", time.Time{}
	}
	var phase schemas.Phase
	if i := slices.IndexFunc(e.intents, func(i provider.Intent) bool { return i.ID == outcome.IntentID }); i >= 0 {
		phase = phaseOfIntent[e.intents[i].State]
	}
	stored, last := e.stored(), e.lastState()
	switch {
	case last.Sequence > stored.Sequence && waits(last.Phase) && last.ProviderRef == outcome.IntentID && cmp.Or(phase, last.Phase) == last.Phase:
		return last.Phase, last.OccurredAt
	case phase == "" && waits(stored.Phase):
		return stored.Phase, stored.WaitingSince
	}
	return phase, time.Time{}
}

// planOperations returns what the ledger lacks, or nil.
func (e *evidence) planOperations(p *plan, order Order, outcome Outcome, in period) *Amendment {
	stored, before := e.stored(), len(p.changes)
	a := &Amendment{Sequence: e.lastState().Sequence}
	// While the services run, a command may be on its way, or have become a letter.
	takesRequests := in.stopped || !e.marks.has(commandWaiting|waiting) && !e.anyLetter

	if takesRequests && !stored.ended() {
		a.Cancel, a.Capture = e.cancelAsked(order) && !stored.CancelRequested, e.captureAsked(order)-stored.CaptureAmount
	}
	if a.Cancel && !outcome.ended() {
		p.note(RequestRestored, e.id, "cancel")
	}
	if a.Capture > 0 && !outcome.ended() {
		p.note(RequestRestored, e.id, "capture of %s", money.Format(a.Capture, order.Currency))
	}
	// A payment that waits already is brought up to date by its next poll. One that is held stays with its letter.
	if phase, since := e.waitsIn(outcome); phase != "" && !waits(stored.Phase) && !stored.Held && !e.lettered() && (in.stopped || !e.moving(in)) {
		a.Phase, a.WaitingSince = phase, since
		p.note(PhaseRestored, e.id, "%s (%s)", phase, outcome.IntentID)
	}
	e.planRefunds(p, a, order, outcome, in.stopped, takesRequests)
	if outcome.Status == schemas.StatusPaid {
		e.planDisputes(p, a, outcome)
	}

	unanswered := in.chargesLost && !outcome.ended() && outcome.IntentID == "" && !e.scheduled(order, in)
	if unanswered {
		a.ChargeSent = later(order.DueAt(), in.ledger)
	}
	if in.sendsLost && slices.ContainsFunc(stored.Refunds, Refund.unsent) {
		a.RefundsSent = later(in.ledger, time.UnixMilli(1))
	}
	behind := in.stopped && (a.Sequence > stored.Sequence || a.Cancel || a.Capture > 0)
	if len(p.changes) == before && !behind && !unanswered && a.RefundsSent.IsZero() {
		return nil
	}
	return a
}

func (e *evidence) planRefunds(p *plan, a *Amendment, order Order, outcome Outcome, stopped, takesRequests bool) {
	stored := e.stored()
	noted := map[string]bool{}
	note := func(id string, amount int64, status string) {
		if !noted[id] {
			noted[id] = true
			p.note(RefundRestored, e.id, "%s, %s, %s", id, money.Format(amount, order.Currency), status)
		}
	}
	for _, theirs := range e.listedRefunds {
		i := slices.IndexFunc(stored.Refunds, func(r Refund) bool { return r.ProviderRef == theirs.ID })
		switch _, sent := stored.refund(theirs.RequestID); {
		case theirs.IntentID != outcome.IntentID:
		case !stopped && (sent || i >= 0): // the services are at work on it
		case i < 0 || theirs.State != provider.RefundPending && stored.Refunds[i].Status != schemas.RefundFailed && string(stored.Refunds[i].Status) != string(theirs.State):
			a.Listed = append(a.Listed, theirs)
			note(cmp.Or(theirs.RequestID, theirs.ID), theirs.Amount, string(theirs.State))
		}
	}

	asked := e.asked(order, schemas.CommandRefund)
	for _, r := range e.reportedRefunds() {
		// A refund that has ended never goes back to needing a send, so that word counts whatever its sequence.
		known, found := stored.refund(r.ID)
		if found && (known.same(r) || r.Sequence <= stored.Sequence && (!known.open() || known.ProviderRef != "" || r.open())) {
			continue
		}
		if i := slices.IndexFunc(asked, func(q request) bool { return q.RefundID == r.ID }); i >= 0 {
			r.RequestedAt = earlier(r.RequestedAt, asked[i].RequestedAt)
		}
		a.Reported = append(a.Reported, r)
		note(r.ID, r.Amount, string(r.Status))
	}
	for _, q := range asked {
		if _, found := stored.refund(q.RefundID); !found && takesRequests {
			a.Requested = append(a.Requested, Refund{ID: q.RefundID, Amount: q.Amount, RequestedAt: q.RequestedAt})
			note(q.RefundID, q.Amount, "requested")
		}
	}
}

// reportedRefunds are the refunds as the ledger last reported them, to Kafka or to the order service.
func (e *evidence) reportedRefunds() []Refund {
	reported := map[string]Refund{}
	maps.Copy(reported, e.refunds)
	for _, r := range e.shown().Refunds {
		if r.Sequence > reported[r.ID].Sequence {
			reported[r.ID] = r
		}
	}
	return slices.SortedFunc(maps.Values(reported), func(a, b Refund) int { return cmp.Or(cmp.Compare(a.Sequence, b.Sequence), cmp.Compare(a.ID, b.ID)) })
}

func (e *evidence) planDisputes(p *plan, a *Amendment, outcome Outcome) {
	stored, statuses := e.stored(), map[string]provider.DisputeStatus{}
	for id, d := range e.disputes {
		if d.sequence > stored.Sequence {
			statuses[id] = d.Status
		}
	}
	for _, theirs := range e.listedDisputes {
		if theirs.IntentID == outcome.IntentID {
			statuses[theirs.ID] = theirs.Status
		}
	}
	for _, id := range slices.Sorted(maps.Keys(statuses)) {
		if d := (Dispute{ID: id, Status: statuses[id]}); !slices.Contains(stored.Disputes, d) {
			a.Disputes = append(a.Disputes, d)
			p.note(DisputeRestored, e.id, "%s, %s", d.ID, d.Status)
		}
	}
}
