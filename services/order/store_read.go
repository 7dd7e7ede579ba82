package order

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

const (
	// maxQueries leaves most of the connection pool to writes, however many
	// clients are polling.
	maxQueries  = 4
	readTimeout = 10 * time.Second
	// readGrace lets a query finish after its caller has given up. A query that is cut off loses its connection, and a new
	// one costs far more than the query. On a busy server the queue would then grow until every query was cut off.
	readGrace = 2 * time.Second
)

// reader answers questions about stored orders.
type reader struct {
	db      *database.DB
	queries *semaphore.Weighted
}

func newReader(db *database.DB) *reader {
	return &reader{db: db, queries: semaphore.NewWeighted(maxQueries)}
}

func (r *reader) get(ctx context.Context, id string) (found order, err error) {
	err = r.each(ctx, `WHERE id = ?`, []any{id}, func(o order) { found = o })
	if err == nil && found.ID == "" {
		err = noSuchOrder
	}
	return found, err
}

func (r *reader) counts(ctx context.Context) (Counts, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var c Counts
	err := r.db.WithContext(ctx).
		Raw(`SELECT (SELECT count(*) FROM orders WHERE status = 'pending') AS pending, paid, failed FROM order_totals`).
		Take(&c).Error
	if err != nil {
		return Counts{}, fmt.Errorf("count orders: %w", err)
	}
	return c, nil
}

func (r *reader) each(ctx context.Context, where string, args []any, visit func(order)) error {
	return r.query(ctx, func(db *gorm.DB) error { return eachOrder(db, where, args, visit) })
}

func (r *reader) query(ctx context.Context, read func(*gorm.DB) error) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := r.queries.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("wait to read orders: %w", err)
	}
	defer r.queries.Release(1)
	running, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(readGrace, cutOff) })()
	return read(r.db.WithContext(running))
}
