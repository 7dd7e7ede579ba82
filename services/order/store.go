package order

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/recovery"
)

// This file has the SQL of the orders table. The other store_ files have the rest.

const (
	// maxQueries leaves most of the connection pool to writes, however many
	// clients are polling.
	maxQueries  = 4
	readTimeout = 10 * time.Second
)

var (
	errNoSuchOrder = errors.New("no such order")
	errNotStored   = errors.New("it was neither stored nor found: an alarm has been raised, or the order with its key was deleted")
)

// hashedKeyColumn is the form in which an order that a recovery has put back holds the key.
var hashedKeyColumn = database.Text("hashed_key", func(o order) string { return hashedKey(o.key) })

// newOrderColumns are written when an order is accepted.
var newOrderColumns = []database.Column[order]{
	database.Text("id", func(o order) string { return o.ID }),
	database.Text("idempotency_key", func(o order) string { return o.key }),
	database.Text("customer_id", func(o order) string { return o.CustomerID }),
	database.Int64("amount", func(o order) int64 { return o.Amount }),
	database.Text("currency", func(o order) string { return o.Currency }),
	database.Text("payment_method", func(o order) string { return o.PaymentMethod }),
	database.Time("created_at", func(o order) time.Time { return time.Time(o.CreatedAt) }),
}

// selectOrders scans by hand: on a page of a thousand, reflection would cost
// more than the query.
func selectOrders(db *gorm.DB, where string, args ...any) ([]order, error) {
	var o order
	var completedAt sql.NullTime
	query := db.Raw(`
		SELECT id, idempotency_key, status, failure_code, duplicate_of, created_at, completed_at,
			customer_id, amount, currency, payment_method
		FROM orders `+where, args...)
	into := []any{
		&o.ID, &o.key, (*string)(&o.Status), &o.FailureCode, &o.DuplicateOf, (*time.Time)(&o.CreatedAt), &completedAt,
		&o.CustomerID, &o.Amount, &o.Currency, &o.PaymentMethod,
	}
	orders := []order{}
	err := database.Each(query, func() {
		if o.CompletedAt = nil; completedAt.Valid {
			o.CompletedAt = new(timestamp(completedAt.Time))
		}
		orders = append(orders, o)
	}, into...)
	if err != nil {
		return nil, fmt.Errorf("read orders: %w", err)
	}
	return orders, nil
}

// insertOrFind returns, for each proposed order, the one that holds its key.
// The unique index decides races; inserting by key keeps instances from deadlocking.
func insertOrFind(tx *gorm.DB, proposed []order) ([]order, error) {
	columns := database.Names(newOrderColumns...)
	// A subquery that gives a value is run once for each row, by the index. With NOT EXISTS,
	// PostgreSQL could keep a plan from when the table was small, and read all of it.
	insert := tx.Exec(`
		INSERT INTO orders (`+columns+`)
		SELECT `+columns+` FROM ? AS proposed
		WHERE `+recovery.NoAlarmSQL+` AND (SELECT 1 FROM orders WHERE orders.idempotency_key = hashed_key) IS NULL
		ORDER BY idempotency_key
		ON CONFLICT (idempotency_key) DO NOTHING`,
		database.Rows(proposed, append(slices.Clip(newOrderColumns), hashedKeyColumn)...))
	if insert.Error != nil {
		return nil, fmt.Errorf("insert orders: %w", insert.Error)
	}
	if insert.RowsAffected == int64(len(proposed)) {
		return proposed, nil
	}

	var keys []string
	for _, o := range proposed {
		keys = append(keys, o.key, hashedKey(o.key))
	}
	holders, err := selectOrders(tx, `WHERE idempotency_key IN (SELECT key FROM ? AS proposed)`,
		database.Rows(keys, database.Text("key", func(key string) string { return key })))
	if err != nil {
		return nil, err
	}
	// These orders were found and not written, so the commit alone would not wait for a standby.
	if err := database.AwaitStandby(tx); err != nil {
		return nil, err
	}
	byKey := make(map[string]order, len(holders))
	for _, o := range holders {
		byKey[o.key] = o
	}
	stored := make([]order, len(proposed))
	for i, o := range proposed {
		var found bool
		if stored[i], found = byKey[o.key]; !found {
			stored[i], found = byKey[hashedKey(o.key)]
		}
		if !found {
			return nil, fmt.Errorf("order %s: %w", o.ID, errNotStored)
		}
	}
	return stored, nil
}

// A completion is what recording an outcome did.
type completion struct {
	applied bool          // the order is ours, and was pending
	took    time.Duration // since it was accepted
}

// complete applies outcomes to those of their orders that are still pending.
func complete(tx *gorm.DB, outcomes []outcome) ([]completion, error) {
	now := time.Now().UTC().Truncate(time.Millisecond)
	// The old status comes from a column. With the literal 'pending', PostgreSQL would trust
	// stale statistics that few orders are pending, and scan the whole of a sudden backlog.
	query := tx.Raw(`
		UPDATE orders SET status = outcome.status, failure_code = outcome.failure_code, completed_at = outcome.at
		FROM ? AS outcome
		WHERE orders.id = outcome.id AND orders.status = outcome.previous
		RETURNING orders.id, orders.created_at`,
		database.Rows(outcomes,
			database.Text("id", func(o outcome) string { return o.orderID }),
			database.Text("previous", func(outcome) string { return string(pending) }),
			database.Text("status", func(o outcome) string { return string(o.status) }),
			database.Text("failure_code", func(o outcome) string { return o.failureCode }),
			database.Time("at", func(o outcome) time.Time { return cmp.Or(o.at, now) }),
		))
	byID := make(map[string]completion, len(outcomes))
	var id string
	var created time.Time
	err := database.Each(query, func() { byID[id] = completion{applied: true, took: max(now.Sub(created), 0)} }, &id, &created)
	if err != nil {
		return nil, fmt.Errorf("complete orders: %w", err)
	}
	if len(byID) == 0 { // nothing was written, so the commit alone would not wait for a standby
		return nil, database.AwaitStandby(tx)
	}

	completions := make([]completion, len(outcomes))
	totals := map[status]int{}
	for i, v := range outcomes {
		if completions[i] = byID[v.orderID]; completions[i].applied {
			totals[v.status]++
		}
	}
	err = tx.Exec(`UPDATE order_totals SET paid = paid + ?, failed = failed + ?`, totals[paid], totals[failed]).Error
	if err != nil {
		return nil, fmt.Errorf("update the order totals: %w", err)
	}
	return completions, nil
}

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
