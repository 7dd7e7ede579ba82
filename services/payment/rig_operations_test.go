package payment

import (
	"context"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

func manual(e schemas.OrderCreated) schemas.OrderCreated {
	e.CaptureMethod = provider.CaptureManual
	return e
}

func present(e schemas.OrderCreated) schemas.OrderCreated {
	e.ReturnURL = "https://shop.example/back"
	return e
}

func (r *rig) commandRecord(t require.TestingT, order schemas.OrderCreated, command schemas.PaymentCommand) *kgo.Record {
	command.OrderID, command.Order, command.RequestedAt = order.OrderID, r.record(t, order).Value, time.Now()
	value, err := r.commands.Encode(command)
	require.NoError(t, err)
	return &kgo.Record{Topic: r.deps.Kafka.Name(kafka.CommandsTopic), Key: []byte(order.OrderID), Value: value}
}

func (r *rig) command(t require.TestingT, order schemas.OrderCreated, command schemas.PaymentCommand) {
	require.NoError(t, r.takeCommand(context.Background(), r.commandRecord(t, order, command)))
}

var cancelCommand = schemas.PaymentCommand{Type: schemas.CommandCancel}

func captureOf(amount int64) schemas.PaymentCommand {
	return schemas.PaymentCommand{Type: schemas.CommandCapture, Amount: amount}
}

func refundOf(id string, amount int64) schemas.PaymentCommand {
	return schemas.PaymentCommand{Type: schemas.CommandRefund, RefundID: id, Amount: amount}
}

// paid charges a new order of 1999.
func (r *rig) paid(t require.TestingT, id string) schemas.OrderCreated {
	order := event(id, cardGood)
	require.Equal(t, "settled", r.try(context.Background(), r.record(t, order)))
	return order
}

// pass moves the ledger's clock on.
func (r *rig) pass(d time.Duration) {
	now := time.Now()
	r.clock.Observe(r.clock.Now().Add(d).UnixMilli(), now, now)
}

// sweepOnce serves the watches that are due now, and returns how many those were.
func (r *rig) sweepOnce(t require.TestingT) int {
	watches, err := r.ledger.leaseWatches(context.Background(), 1000)
	require.NoError(t, err)
	var serving sync.WaitGroup
	for _, w := range watches {
		serving.Go(func() { _ = r.serve(context.Background(), w) })
	}
	serving.Wait()
	return len(watches)
}

// sweepFor sweeps at each time at which a watch falls due, for a period of the ledger's clock.
func (r *rig) sweepFor(t require.TestingT, period time.Duration) {
	for end := r.ledger.now().Add(period); ; r.sweepOnce(t) {
		var next int64
		require.NoError(t, r.deps.DB.Raw(`SELECT coalesce(min(CASE WHEN due_ms > leased_ms THEN due_ms ELSE leased_ms END), ?) FROM payment_watches`, end+1).Scan(&next).Error)
		r.pass(max(0, time.UnixMilli(min(next, int64(end))+2).Sub(r.clock.Now())))
		if next > int64(end) {
			return
		}
	}
}

func (r *rig) load(t require.TestingT, orderID string) aggregate {
	g, err := r.ledger.load(context.Background(), orderID)
	require.NoError(t, err)
	return g
}

// refundState is a refund's status, and its failure code if it has one.
func (r *rig) refundState(t require.TestingT, orderID, id string) string {
	g := r.load(t, orderID)
	found := g.findRefund(id)
	require.NotNil(t, found, "refund %s", id)
	if found.FailureCode != "" {
		return string(found.Status) + " " + found.FailureCode
	}
	return string(found.Status)
}

// events are the order's in the outbox, apart from its result. Their numbers must rise.
func (r *rig) events(t require.TestingT, orderID string) (events []schemas.PaymentEvent) {
	var rows []struct{ Value []byte }
	query := r.deps.DB.Raw(`SELECT value FROM payment_outbox WHERE topic = ? AND key = ? ORDER BY id`, r.deps.Kafka.Name(kafka.EventsTopic), []byte(orderID))
	require.NoError(t, query.Scan(&rows).Error)
	for _, row := range rows {
		event, err := r.ledger.events.Decode(context.Background(), row.Value, nil)
		require.NoError(t, err)
		if len(events) > 0 {
			require.Greater(t, event.Sequence, events[len(events)-1].Sequence)
		}
		events = append(events, event)
	}
	return events
}

// story has each event's type and what it is about.
func (r *rig) story(t require.TestingT, orderID string) (story []string) {
	for _, e := range r.events(t, orderID) {
		story = append(story, string(e.Type)+" "+string(e.Phase)+string(e.RefundStatus)+e.DisputeID)
	}
	return story
}
