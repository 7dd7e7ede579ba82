package check

import (
	"cmp"
	"slices"
	"time"
)

// This file judges the orders that wait: for their time, their customer, their bank or a capture.

// addOperations files the evidence of all that can happen to an order beside its charge.
func addOperations(e Evidence, of func(id string) *dossier) {
	for _, request := range e.Requests {
		d := of(request.OrderID)
		d.requests = append(d.requests, request)
	}
	for id, refunds := range e.Refunds {
		of(id).refunds = refunds
	}
	for _, records := range append(slices.Clone(e.Wiped), e.Records) {
		for _, command := range records.Commands {
			d := of(command.OrderID)
			d.commands = append(d.commands, command)
		}
		for _, change := range records.Changes {
			of(change.OrderID).addChange(change)
		}
	}
	orderOf := make(map[string]string, len(e.Provider.Intents))
	for _, intent := range e.Provider.Intents {
		orderOf[intent.ID] = intent.Metadata.OrderID
		d := of(intent.Metadata.OrderID)
		d.provider.Intents = append(d.provider.Intents, intent)
	}
	for _, refund := range e.Provider.Refunds {
		d := of(orderOf[refund.Intent])
		d.provider.Refunds = append(d.provider.Refunds, refund)
	}
	for _, dispute := range e.Provider.Disputes {
		d := of(orderOf[dispute.Intent])
		d.provider.Disputes = append(d.provider.Disputes, dispute)
	}
}

// addChange keeps the events that rise. A restored outbox can send one again, just as it was.
func (d *dossier) addChange(change Change) {
	switch last := d.newest(); {
	case change.Sequence > last.Sequence:
		d.changes = append(d.changes, change)
	case !d.stateLost || !slices.Contains(d.changes, change):
		d.report(OutOfSequence, "%s %d comes after %s %d", change.Type, change.Sequence, last.Type, last.Sequence)
	}
}

func (d *dossier) newest() Change {
	if len(d.changes) == 0 {
		return Change{}
	}
	return d.changes[len(d.changes)-1]
}

func (r Request) mayCount() bool { return r.Accepted || r.InDoubt }

// accepts reports whether a client was told that the action would be carried out.
func (d *dossier) accepts(action Action) bool {
	return slices.ContainsFunc(d.requests, func(r Request) bool { return r.Action == action && r.Accepted })
}

// mayHave also counts a request that got no answer.
func (d *dossier) mayHave(action Action) bool {
	return slices.ContainsFunc(d.requests, func(r Request) bool { return r.Action == action && r.mayCount() })
}

func (d *dossier) hasCommand(action Action) bool {
	return slices.ContainsFunc(d.commands, func(c Command) bool { return c.Action == action })
}

// mayFail reports whether the order's failure has a reason that the clients or the provider gave.
func (d *dossier) mayFail(actionTimeout time.Duration) bool {
	switch d.order.FailureCode {
	case "canceled_by_request":
		return d.mayHave(AskCancel)
	case "authentication_timeout":
		early := func(r Result) bool { return r.SeenAt.Before(d.order.CreatedAt.Add(actionTimeout)) }
		return d.order.ReturnURL != "" && !slices.ContainsFunc(d.results, early)
	}
	return d.order.alwaysDeclined() || d.mayHave(FailChallenge) || len(d.letters) > 0 || d.order.DuplicateOf != ""
}

// mayTake reports whether an amount, in the provider's units, is the order's or that of a capture that was asked for.
func (d *dossier) mayTake(amount int64) bool {
	units := ProviderUnits(d.order.Currency)
	if !d.mayHave(AskCapture) {
		return amount == d.order.Amount*units
	}
	// Once a capture has been accepted, no other amount will do, unless a restore made the order API forget it.
	bound := d.accepts(AskCapture) && !d.stateLost
	return slices.ContainsFunc(d.requests, func(r Request) bool {
		return r.Action == AskCapture && (r.Accepted || r.InDoubt && !bound) && amount == cmp.Or(r.Amount, d.order.Amount)*units
	})
}

// canceledWhileScheduled reports whether the order has a right to be missing from orders.
func (d *dossier) canceledWhileScheduled() bool {
	return !d.order.NotBefore.IsZero() && d.order.Status == "failed" && (d.mayHave(AskCancel) || d.order.DuplicateOf != "")
}

func (d *dossier) checkSchedule() {
	due := d.order.NotBefore
	if due.IsZero() {
		return
	}
	// The provider's clock counts whole seconds, and the witness sees a result a little late. Together they miss little.
	begunEarly := slices.ContainsFunc(d.provider.Intents, func(i Object) bool { return i.Status == "succeeded" && i.Created < due.Unix() })
	endedEarly := slices.ContainsFunc(d.results, func(r Result) bool { return r.Status == "paid" && r.SeenAt.Before(due) })
	if begunEarly || endedEarly {
		d.report(ChargedEarly, "it was due at %s", due.Format("15:04:05.000"))
	}
	if d.accepted != nil && d.accepted.At.Before(due) && !d.hasCommand("schedule") && !d.stateLost {
		d.report(MissingEvent, "it was scheduled, and payment-commands has no copy of it")
	}
}

// checkConsent finds a charge that the shop has stopped in time, or that still lacked somebody's word.
func (d *dossier) checkConsent() {
	// A cancel that only lost commits held is gone, and its client's second try can come too late.
	stopped := slices.ContainsFunc(d.requests, func(r Request) bool {
		return r.Action == AskCancel && r.Accepted && r.At.Before(d.order.NotBefore) && !d.stateLost
	})
	switch {
	case len(d.charges) == 0:
	case stopped:
		d.report(UnaskedCharge, "its cancel was accepted before it was due")
	case d.order.CaptureMethod == "manual" && !d.mayHave(AskCapture):
		d.report(UnaskedCharge, "nobody captured it")
	case d.order.PaymentMethod == Authentication && !d.mayHave(PassChallenge):
		d.report(UnaskedCharge, "its customer never authenticated")
	}
}

// checkNothingHeld finds an intent that holds a customer's funds, or can still take them, although its order has ended.
func (d *dossier) checkNothingHeld() {
	for _, intent := range d.provider.Intents {
		if d.order.Status != "pending" && slices.Contains([]string{"requires_capture", "requires_action", "processing"}, intent.Status) {
			d.report(LeftHeld, "%s, and intent %s is %s", d.order.Status, intent.ID, intent.Status)
		}
	}
	if d.order.Status != "pending" && d.order.Phase != "" {
		d.report(WrongStatus, "%s, and still in the phase %s", d.order.Status, d.order.Phase)
	}
}

// checkDispute relies on the mock provider, which opens at most one dispute for a charge.
func (d *dossier) checkDispute() {
	var status string
	for _, dispute := range d.provider.Disputes {
		status = dispute.Status
	}
	if announced := d.newest().DisputeStatus; d.order.DisputeStatus != status || announced != status {
		d.report(WrongDispute, "%q in the order API, %q on payment-events and %q at the provider", d.order.DisputeStatus, announced, status)
	}
}
