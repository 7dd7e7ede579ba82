package order

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/schemas"
)

// publisher puts orders and commands into the outbox, as part of the caller's transaction.
type publisher struct {
	outbox                     *outbox.Outbox
	gate                       *upgradeGate
	orders                     *schemas.Codec[schemas.OrderCreated]
	commands                   *schemas.Codec[schemas.PaymentCommand]
	ordersTopic, commandsTopic string
}

// A tracedOrder is an order with the trace of the request that concerns it, if there is one.
type tracedOrder struct {
	order
	traceParent string
}

// addOrders sends each order on its way. For one that is scheduled, it sends only Kafka's copy.
func (p *publisher) addOrders(tx *gorm.DB, orders []tracedOrder) error {
	events := make([]outbox.Event, 0, len(orders))
	var waiting []outbox.Event
	for _, o := range orders {
		event, err := p.orderEvent(o)
		if err == nil && o.Phase == schemas.PhaseScheduled {
			event, err = p.commandEvent(event, schemas.PaymentCommand{Type: schemas.CommandSchedule})
		}
		if err != nil {
			return err
		}
		if o.Phase != schemas.PhaseScheduled && p.gate.holds(o.content) {
			waiting = append(waiting, event)
		} else {
			events = append(events, event)
		}
	}
	if err := p.gate.waiting.Add(tx, waiting...); err != nil {
		return err
	}
	return p.outbox.Add(tx, events...)
}

// commandFor fills in the command's order and time. Commands pass the upgrade gate, since no older release reads their topic.
func (p *publisher) commandFor(o tracedOrder, command schemas.PaymentCommand) (outbox.Event, error) {
	event, err := p.orderEvent(o)
	if err != nil {
		return event, err
	}
	return p.commandEvent(event, command)
}

func (p *publisher) orderEvent(o tracedOrder) (outbox.Event, error) {
	value, err := p.orders.Encode(o.event())
	if err != nil {
		return outbox.Event{}, fmt.Errorf("%w: %w", database.ErrBadRow, err)
	}
	event := outbox.Event{Topic: p.ordersTopic, Key: []byte(o.ID), Value: value}
	if o.traceParent != "" {
		event.Headers = []kgo.RecordHeader{{Key: tracing.Header, Value: []byte(o.traceParent)}}
	}
	event.Headers = recovery.WithKeyHash(event.Headers, o.keyHash())
	return event, nil
}

// commandEvent wraps an order's event in a command, under the same key and headers.
func (p *publisher) commandEvent(order outbox.Event, command schemas.PaymentCommand) (outbox.Event, error) {
	command.OrderID, command.Order, command.RequestedAt = string(order.Key), order.Value, time.Now()
	value, err := p.commands.Encode(command)
	if err != nil {
		return outbox.Event{}, fmt.Errorf("%w: %w", database.ErrBadRow, err)
	}
	return outbox.Event{Topic: p.commandsTopic, Key: order.Key, Value: value, Headers: order.Headers}, nil
}
