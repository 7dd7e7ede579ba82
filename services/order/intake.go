package order

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/schemas"
)

var errNotStored = errors.New("the order was neither stored nor found: an alarm has been raised, or the order with its key was deleted")

// intake stores orders with their events. Concurrent requests share a transaction.
type intake struct {
	outbox *outbox.Outbox
	gate   *upgradeGate
	codec  *schemas.Codec[schemas.OrderCreated]
	topic  string
	writes *database.Batcher[submission, receipt]
}

type submission struct {
	key         string
	content     content
	traceParent string
}

func newIntake(db *database.DB, events *outbox.Outbox, gate *upgradeGate, codec *schemas.Codec[schemas.OrderCreated], topic string) *intake {
	in := &intake{outbox: events, gate: gate, codec: codec, topic: topic}
	in.writes = database.NewBatcher(db, in.write, database.BatcherOptions[submission]{AfterCommit: events.Wake})
	return in
}

// submit returns once the batch that holds this order has committed. The batcher stores it with write.
func (in *intake) submit(ctx context.Context, key string, c content) (receipt, error) {
	s := submission{key: key, content: c, traceParent: tracing.TraceParent(ctx)}
	// An order can lose its reference to a rival that fails before it is read. The second try finds the reference free.
	for range 2 {
		if r, err := in.writes.Do(ctx, s); err != nil || r.order.ID != "" || r.rival.ID != "" {
			return r, err
		}
	}
	return receipt{}, errNotStored
}

// write gives out ids inside the transaction. So one instance commits orders in
// the order of their ids, and none appears behind a reader who is paging.
func (in *intake) write(tx *gorm.DB, submissions []submission) ([]receipt, error) {
	proposed := make([]order, len(submissions))
	for i, s := range submissions {
		proposed[i] = newOrder(s.key, s.content)
	}
	receipts, err := insertOrFind(tx, proposed)
	if err != nil {
		return nil, err
	}

	events := make([]outbox.Event, 0, len(receipts))
	var waiting []outbox.Event
	for i, r := range receipts {
		if !r.created {
			continue
		}
		event, err := in.event(r.order, submissions[i].traceParent)
		if err != nil {
			return nil, err
		}
		if in.gate.holds(r.order.content) {
			waiting = append(waiting, event)
		} else {
			events = append(events, event)
		}
	}
	if err := in.gate.waiting.Add(tx, waiting...); err != nil {
		return nil, err
	}
	return receipts, in.outbox.Add(tx, events...)
}

func (in *intake) event(o order, traceParent string) (outbox.Event, error) {
	value, err := in.codec.Encode(o.event())
	if err != nil {
		return outbox.Event{}, fmt.Errorf("%w: %w", database.ErrBadRow, err)
	}
	event := outbox.Event{Topic: in.topic, Key: []byte(o.ID), Value: value}
	if traceParent != "" {
		event.Headers = []kgo.RecordHeader{{Key: tracing.Header, Value: []byte(traceParent)}}
	}
	event.Headers = recovery.WithKeyHash(event.Headers, o.keyHash())
	return event, nil
}
