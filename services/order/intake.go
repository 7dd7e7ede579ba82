package order

import (
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/tracing"
)

var errNotStored = errors.New("the order was neither stored nor found: an alarm has been raised, or the order with its key was deleted")

// intake stores orders with their events. Concurrent requests share a transaction.
type intake struct {
	publisher *publisher
	writes    *database.Batcher[submission, receipt]
}

type submission struct {
	key         string
	content     content
	traceParent string
}

func newIntake(db *database.DB, publisher *publisher) *intake {
	in := &intake{publisher: publisher}
	in.writes = database.NewBatcher(db, in.write, database.BatcherOptions[submission]{
		// The orders of one batch go through every later stage together, so a large one saves commits in all of them.
		ShortestLull: 6 * time.Millisecond, AfterCommit: publisher.outbox.Wake,
	})
	return in
}

// submit returns once the batch that holds this order has committed. The batcher stores it with write.
func (in *intake) submit(ctx context.Context, key string, c content) (receipt, error) {
	s := submission{key: key, content: c, traceParent: tracing.TraceParent(ctx)}
	// An order can lose its reference to a rival that fails before it is read. The second try finds the reference free.
	for range 2 {
		if r, err := in.writes.Do(ctx, s); err != nil || r.order.ID != "" || r.rival != nil {
			return r, err
		}
	}
	return receipt{}, errNotStored
}

func (in *intake) write(tx *gorm.DB, submissions []submission) ([]receipt, error) {
	proposed := make([]order, len(submissions))
	for i, s := range submissions {
		proposed[i] = order{content: s.content, Status: pending, key: s.key}
	}
	if err := markScheduled(tx, proposed); err != nil {
		return nil, err
	}
	receipts, err := insertOrFind(tx, proposed)
	if err != nil {
		return nil, err
	}

	created := make([]tracedOrder, 0, len(receipts))
	for i, r := range receipts {
		if r.created {
			created = append(created, tracedOrder{r.order, submissions[i].traceParent})
		}
	}
	return receipts, in.publisher.addOrders(tx, created)
}
