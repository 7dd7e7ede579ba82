package payment

import (
	"slices"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/millis"
	"example.com/payonce/schemas"
)

// aggregate is a payment with its refunds and disputes. Its methods, here and in each operation's file, are the
// transitions that payment.go lists. They do no I/O: ledger.amend runs them under the payment's row lock, and
// stores what they have changed together with their events.
type aggregate struct {
	payment
	refunds  []refund
	disputes []dispute

	now    millis.Time // by the database's clock
	events []schemas.PaymentEvent
	// acts are what a person has done by this transition, for the activity log.
	acts []activity.Entry
	// lookAt is when the sweep should next see to the payment, if a transition has given it work.
	lookAt millis.Time
}

func (g aggregate) clone() aggregate {
	g.refunds, g.disputes = slices.Clone(g.refunds), slices.Clone(g.disputes)
	return g
}

// announce adds an event with the payment's present state, and returns it for the caller to add to.
func (g *aggregate) announce(what schemas.EventType) *schemas.PaymentEvent {
	// A plain counter would go back with a restored database, and readers would then ignore its events.
	g.Sequence = max(g.Sequence+1, int64(g.now))
	g.events = append(g.events, schemas.PaymentEvent{
		OrderID: g.OrderID, Sequence: g.Sequence, Type: what, OccurredAt: g.now.Time(),
		Amount: g.Amount, Currency: g.Currency, Reference: g.Reference, ProviderRef: g.IntentID,
		Phase: g.Phase, AmountCaptured: g.captured(), AmountRefunded: g.refunded(), DisputeStatus: string(g.disputeStatus()),
	})
	return &g.events[len(g.events)-1]
}

// lookSoon has the sweep see to the payment ahead of those that it only polls.
func (g *aggregate) lookSoon() { g.lookAt = urgently(g.now) }
