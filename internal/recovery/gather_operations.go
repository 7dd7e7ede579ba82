package recovery

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

func (p *pass) gatherCommands(ctx context.Context) error {
	since := p.topicsSince()
	if p.period.kafkaLost { // an order that was scheduled months ago should still have its command
		since = time.Time{}
	}
	step := "records read on " + p.kafka.Name(kafka.CommandsTopic)
	return p.readTopic(ctx, kafka.CommandsTopic, since, func(record *kgo.Record, unread bool) error {
		f, err := p.commandFact(ctx, record, unread)
		if err != nil {
			return err
		}
		return p.note(step, f)
	})
}

// commandFact is about no order if the payment service would refuse the record.
func (p *pass) commandFact(ctx context.Context, record *kgo.Record, unread bool) (fact, error) {
	var event schemas.OrderCreated
	command, err := p.Commands.Decode(ctx, record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
	if err == nil {
		event, err = p.Events.Decode(ctx, command.Order, nil)
	}
	if schemas.IsRecordFault(err) {
		return fact{}, nil
	} else if err != nil {
		return fact{}, err
	}
	event, valid := p.Ledger.Check(event, record.Key)
	command, validCommand := p.Ledger.CheckCommand(command, event.OrderID)
	if !valid || !validCommand {
		return fact{}, nil
	}
	order := orderIn(event, record)
	f := fact{orderID: order.OrderID, keyHash: order.KeyHash, reference: order.Reference, Commanded: order}
	if command.Type == schemas.CommandSchedule {
		f.marks = scheduleSent
		return f, nil
	}
	// A producer can claim any time, and a late one would keep a refund's key in use for too long.
	command.Order, command.RequestedAt = nil, earlier(millis.Of(command.RequestedAt).Time(), p.period.now)
	f.Requests = []request{{command, payerOf(*order)}}
	if command.Type == schemas.CommandCancel {
		f.marks = cancelSent
	}
	if unread {
		f.marks |= commandWaiting
	}
	return f, nil
}

func (p *pass) gatherUpdates(ctx context.Context) error {
	step := "records read on " + p.kafka.Name(kafka.EventsTopic)
	return p.readTopic(ctx, kafka.EventsTopic, p.period.scanned.Add(-clockMargin), func(record *kgo.Record, unread bool) error {
		f, err := p.updateFact(ctx, record, unread)
		if err != nil {
			return err
		}
		f.marks |= onEvents
		return p.note(step, f)
	})
}

func (p *pass) updateFact(ctx context.Context, record *kgo.Record, unread bool) (fact, error) {
	event, err := p.Updates.Decode(ctx, record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
	if schemas.IsRecordFault(err) {
		return fact{}, nil
	} else if err != nil {
		return fact{}, err
	}
	event.OccurredAt = millis.Of(event.OccurredAt).Time()
	f := fact{orderID: event.OrderID, Update: &event}
	if unread {
		f.marks = updateUnread
	}
	return f, nil
}

// gatherReversals lists the lost period's refunds and disputes, whose payments may be much older. While the services
// run, the ledger has yet to hear of some that others made, so only our own refunds count.
func (p *pass) gatherReversals(ctx context.Context) error {
	err := p.Ledger.ListRefunds(ctx, p.period.ledger, p.period.stopped, func(orderID string, refund provider.Refund) error {
		return p.note("refunds listed", fact{orderID: orderID, Refund: &refund})
	})
	if err != nil || !p.period.stopped {
		return err
	}
	return p.Ledger.ListDisputes(ctx, p.period.ledger, func(orderID string, dispute provider.Dispute) error {
		return p.note("disputes listed", fact{orderID: orderID, Dispute: &dispute})
	})
}
