package order

import (
	"context"
	"database/sql"
	"errors"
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
)

var errNoSuchOrder = errors.New("no such order")

// reader answers questions about stored orders.
type reader struct {
	db      *database.DB
	queries *semaphore.Weighted
}

func newReader(db *database.DB) *reader {
	return &reader{db: db, queries: semaphore.NewWeighted(maxQueries)}
}

// A filter selects a page of orders. Its zero fields select all.
type filter struct {
	status     status
	customerID string
	after      string // only ids that sort after this
	limit      int
}

type page struct {
	Items []order `json:"items"`
	Next  *string `json:"next"`
}

// statusConditions are literal so that planners match them to the partial
// indexes. Paid is put by exclusion: without statistics, PostgreSQL takes any
// equality to be rare, and would sort the whole table for each page.
var statusConditions = map[status]string{
	pending: ` AND status = 'pending'`,
	paid:    ` AND status NOT IN ('pending', 'failed')`,
	failed:  ` AND status = 'failed'`,
}

func (r *reader) list(ctx context.Context, f filter) (page, error) {
	where, args := `WHERE id > ?`+statusConditions[f.status], []any{f.after}
	if f.customerID != "" {
		column := "customer_id"
		if f.status == pending && !r.db.Postgres() {
			column = "+customer_id" // keeps SQLite off the customer's index, which holds all their history
		}
		where, args = where+` AND `+column+` = ?`, append(args, f.customerID)
	}
	// The extra row tells whether there is a next page.
	orders, err := r.query(ctx, where+` ORDER BY id LIMIT ?`, append(args, f.limit+1)...)
	if err != nil || len(orders) <= f.limit {
		return page{Items: orders}, err
	}
	return page{Items: orders[:f.limit], Next: &orders[f.limit-1].ID}, nil
}

func (r *reader) get(ctx context.Context, id string) (order, error) {
	orders, err := r.query(ctx, `WHERE id = ?`, id)
	if err != nil {
		return order{}, err
	}
	if len(orders) == 0 {
		return order{}, errNoSuchOrder
	}
	return orders[0], nil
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

func (r *reader) query(ctx context.Context, where string, args ...any) ([]order, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := r.queries.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("wait to read orders: %w", err)
	}
	defer r.queries.Release(1)
	return selectOrders(r.db.WithContext(ctx), where, args...)
}

// selectOrders scans by hand: on a page of a thousand, reflection would cost
// more than the query.
func selectOrders(db *gorm.DB, where string, args ...any) ([]order, error) {
	rows, err := db.Raw(`
		SELECT id, idempotency_key, customer_id, amount, currency, payment_method, status, failure_code, created_at, completed_at
		FROM orders `+where, args...).Rows()
	if err != nil {
		return nil, fmt.Errorf("read orders: %w", err)
	}
	defer func() { _ = rows.Close() }()

	var o order
	var completedAt sql.NullTime
	columns := []any{
		&o.ID, &o.key, &o.CustomerID, &o.Amount, &o.Currency, &o.PaymentMethod,
		(*string)(&o.Status), &o.FailureCode, (*time.Time)(&o.CreatedAt), &completedAt,
	}
	orders := []order{}
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return nil, fmt.Errorf("read orders: %w", err)
		}
		o.CompletedAt = nil
		if completedAt.Valid {
			o.CompletedAt = new(timestamp(completedAt.Time))
		}
		orders = append(orders, o)
	}
	if err := rows.Err(); err != nil {
		return nil, fmt.Errorf("read orders: %w", err)
	}
	return orders, nil
}
