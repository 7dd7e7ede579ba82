package recovery

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// restate passes the ledger's state on: to the order service, and to Kafka where that lacks an event. It reads
// the ledger again, since only the payment service's own rules say what a repair has come to.
func (p *pass) restate(ctx context.Context, ids []string, reported map[string]bool) error {
	if len(ids) == 0 {
		return nil
	}
	page, err := p.evidence(ctx, ids)
	if err != nil {
		return err
	}
	var untold []News
	var rows []Row
	var changes []Change
	for _, e := range page {
		if e.payment == nil || !p.period.stopped && e.moving(p.period) {
			continue
		}
		for _, news := range e.untold(p.period) {
			untold, changes = append(untold, news), append(changes, Change{EventSent, e.id, news.String()})
		}
		row := *e.payment
		if row.ReferenceFreed = row.ReferenceFreed || e.freed || e.shown().ReferenceFreed; row.ReferenceFreed {
			if err := p.facts.add(fact{orderID: e.id, reference: row.Reference}); err != nil { // for mendReferences
				return err
			}
		}
		if e.order == nil || e.orderAgrees(row) {
			continue
		}
		if rows = append(rows, row); !reported[e.id] {
			changes = append(changes, Change{StateSet, e.id, "its phase, refunds and dispute, as the ledger has them"})
		}
	}
	if p.writes && len(untold) > 0 {
		err = p.Ledger.Announce(ctx, untold)
	}
	if p.writes && len(rows) > 0 && err == nil {
		err = p.Orders.Restate(ctx, rows)
	}
	if err == nil {
		p.report(changes...)
	}
	return err
}

func (e *evidence) orderAgrees(stored Row) bool {
	shown := e.shown()
	// The result ends a phase, and a letter that is put back brings its own.
	samePhase := shown.Phase == stored.Phase || shown.Phase == schemas.PhaseScheduled && stored.Phase == "" ||
		shown.ended() || stored.ended() || e.marks.has(letterLost)
	return samePhase && shown.AmountRefunded == stored.AmountRefunded && shown.DisputeStatus == stored.DisputeStatus &&
		shown.ReferenceFreed == stored.ReferenceFreed && !slices.ContainsFunc(stored.Refunds, func(r Refund) bool {
		known, _ := shown.refund(r.ID)
		return !known.same(r)
	})
}

func newsIn(e schemas.PaymentEvent) News {
	news := News{OrderID: e.OrderID, Type: e.Type, ID: e.DisputeID}
	switch e.Type {
	case schemas.EventRefundChanged:
		news.ID, news.Status = e.RefundID, string(e.RefundStatus)
	case schemas.EventPhaseChanged:
		news.Status = string(e.Phase)
	}
	return news
}

func (n News) String() string {
	words := string(n.Type)
	for _, more := range []string{n.ID, n.Status} {
		if more != "" {
			words += ", " + more
		}
	}
	return words
}

// untold is the news of the payment's present state that Kafka should have and lacks. Kafka loses nothing without an alarm.
func (e *evidence) untold(in period) (news []News) {
	if !in.stopped {
		return nil
	}
	stored := e.stored()
	recent := func(t time.Time) bool { return !t.Before(in.results) }
	if waits(stored.Phase) && recent(stored.WaitingSince) {
		news = append(news, News{e.id, schemas.EventPhaseChanged, "", string(stored.Phase)})
	}
	for _, r := range stored.Refunds {
		if recent(r.ChangedAt) {
			news = append(news, News{e.id, schemas.EventRefundChanged, r.ID, string(r.Status)})
		}
	}
	for _, d := range stored.Disputes {
		// The ledger keeps no time for a dispute.
		opened := in.kafkaLost && recent(time.UnixMilli(stored.Sequence)) ||
			slices.ContainsFunc(e.listedDisputes, func(theirs provider.Dispute) bool { return theirs.ID == d.ID && recent(theirs.CreatedAt) })
		if opened {
			news = append(news, News{e.id, schemas.EventDisputeOpened, d.ID, ""})
		}
		if _, seen := e.disputes[d.ID]; d.Status.Closed() && (opened || seen) {
			news = append(news, News{e.id, schemas.EventDisputeClosed, d.ID, ""})
		}
	}
	return slices.DeleteFunc(news, func(n News) bool { return e.told[n] })
}

// A command is one that Kafka has lost, and that a later recovery would need.
type command struct {
	kind  schemas.CommandType
	order Order
}

func (p *pass) sendCommands(ctx context.Context, commands []command) error {
	events := make([]outbox.Event, len(commands))
	for i, c := range commands {
		order, err := p.Events.Encode(c.order.OrderCreated)
		if err != nil {
			return fmt.Errorf("order %q: %w", c.order.OrderID, err)
		}
		value, err := p.Commands.Encode(schemas.PaymentCommand{OrderID: c.order.OrderID, Type: c.kind, Order: order, RequestedAt: time.Now()})
		if err != nil {
			return fmt.Errorf("order %q: %w", c.order.OrderID, err)
		}
		events[i] = outbox.Event{
			Topic: p.kafka.Name(kafka.CommandsTopic), Key: []byte(c.order.OrderID), Value: value, Headers: WithKeyHash(MarkResent(nil), c.order.KeyHash),
		}
	}
	return p.order.DB.Write(ctx, func(tx *gorm.DB) error { return p.order.Outbox.Add(tx, events...) })
}
