package order

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/schemas"
)

// intake stores orders with their events. Concurrent requests share a transaction.
type intake struct {
	outbox *outbox.Outbox
	codec  *schemas.Codec[schemas.OrderCreated]
	topic  string
	writes *database.Batcher[submission, receipt]
}

type submission struct {
	key         string
	content     content
	traceParent string
}

// A receipt has the order that is stored under a submission's Idempotency-Key. It is new if
// created is set, and otherwise an earlier one, perhaps with other content.
type receipt struct {
	order   order
	created bool
}

func newIntake(db *database.DB, events *outbox.Outbox, codec *schemas.Codec[schemas.OrderCreated], topic string) *intake {
	in := &intake{outbox: events, codec: codec, topic: topic}
	in.writes = database.NewBatcher(db, in.write, database.BatcherOptions[submission]{AfterCommit: events.Wake})
	return in
}

// submit returns once the batch that holds this order has committed. The batcher stores it with write.
func (in *intake) submit(ctx context.Context, key string, c content) (receipt, error) {
	return in.writes.Do(ctx, submission{key: key, content: c, traceParent: tracing.TraceParent(ctx)})
}

// write gives out ids inside the transaction. So one instance commits orders in
// the order of their ids, and none appears behind a reader who is paging.
func (in *intake) write(tx *gorm.DB, submissions []submission) ([]receipt, error) {
	proposed := make([]order, len(submissions))
	for i, s := range submissions {
		proposed[i] = newOrder(s.key, s.content)
	}
	stored, err := insertOrFind(tx, proposed)
	if err != nil {
		return nil, err
	}

	receipts := make([]receipt, len(stored))
	events := make([]outbox.Event, 0, len(stored))
	for i, o := range stored {
		receipts[i] = receipt{order: o, created: o.ID == proposed[i].ID}
		if receipts[i].created {
			event, err := in.event(o, submissions[i].traceParent)
			if err != nil {
				return nil, err
			}
			events = append(events, event)
		}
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
