package order

import (
	"context"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/prune"
	"example.com/payonce/internal/recovery"
)

// NewPruning is the service's part in `payonce prune`.
func NewPruning(ctx context.Context, deps Deps) (prune.Orders, error) {
	return prune.Orders{
		Table: prune.Table{
			Store: NewStore(deps), Activity: activityLog, Name: "orders", ID: "id", EndedAt: "completed_at",
			Finished: finishedOrders, Delete: deleteOrders,
		},
		Waiting: func(before time.Time) (string, []any) {
			return `status = 'pending' AND created_at < ? AND not_before_ms < ?`, []any{before.UTC(), before.UnixMilli()}
		},
	}, checkMigrated(ctx, deps.DB)
}

// finishedOrders keeps an order that was cancelled while it was scheduled until its not_before is old too,
// since the horizon goes by that. An event's sequence is its time, in Unix milliseconds.
func finishedOrders(conn *gorm.DB, ids []string, cutoff time.Time) (map[string]bool, error) {
	all := map[string]bool{}
	var id string
	var finished bool
	query := conn.Raw(`
		SELECT id, status <> 'pending' AND coalesce(completed_at, created_at) < @at AND not_before_ms < @ms AND event_sequence < @ms
			AND (SELECT 1 FROM order_refunds WHERE order_id = orders.id AND (status IN ('pending', 'unknown') OR created_at >= @at) LIMIT 1) IS NULL
		FROM orders WHERE id IN @ids`, map[string]any{"at": cutoff.UTC(), "ms": cutoff.UnixMilli(), "ids": ids})
	return all, database.Each(query, func() { all[id] = finished }, &id, &finished)
}

func deleteOrders(tx *gorm.DB, ids []string) error {
	for _, statement := range []string{
		`INSERT INTO order_pruned_references (reference, order_id) SELECT reference, id FROM orders WHERE id IN ? AND ` + holdsReference + ` ON CONFLICT DO NOTHING`,
		`DELETE FROM order_refunds WHERE order_id IN ?`,
		`DELETE FROM orders WHERE id IN ?`,
	} {
		if err := tx.Exec(statement, ids).Error; err != nil {
			return err
		}
	}
	return nil
}

// addPrunedHolders adds the pruned orders that hold any of the references. Only their ids are left, and that they were paid.
func addPrunedHolders(tx *gorm.DB, references []string, holders map[string]*order) error {
	var reference, id string
	query := tx.Raw(`SELECT value, coalesce((SELECT order_id FROM order_pruned_references WHERE reference = value), '') FROM ? AS proposed`, values(references))
	return database.Each(query, func() {
		if id != "" {
			holders[reference] = &order{ID: id, Status: paid}
		}
	}, &reference, &id)
}

func (r *reader) horizon(ctx context.Context) (horizon millis.Time, err error) {
	err = r.query(ctx, func(db *gorm.DB) (err error) {
		horizon, err = recovery.Horizon(db, serviceName)
		return err
	})
	return horizon, err
}
