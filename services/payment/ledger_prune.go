package payment

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/prune"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/provider"
)

// errPruned is for an order that has no row, and meets prunedSQL.
var errPruned = errors.New("the order's payment may have been pruned, so the ledger cannot tell whether it was charged")

// NewPruning is the service's part in `payonce prune`.
func NewPruning(ctx context.Context, deps Deps) (prune.Table, error) {
	return prune.Table{
		Store: NewStore(deps), Activity: activityLog, Name: "payments", ID: "order_id", EndedAt: "settled_at",
		Finished: finishedPayments, Delete: deletePayments,
	}, checkMigrated(ctx, deps.DB)
}

func finishedPayments(conn *gorm.DB, ids []string, cutoff time.Time) (map[string]bool, error) {
	payments, err := readAggregates(conn, ids)
	if err != nil {
		return nil, err
	}
	var watched []string
	err = conn.Raw(`SELECT order_id FROM payment_watches WHERE order_id IN ?`, ids).Scan(&watched).Error
	finished := make(map[string]bool, len(payments))
	for id, g := range payments {
		// A sequence is the time of the last event, in Unix milliseconds. A cancel can settle an order long before it is due.
		finished[id] = g.settled() && g.SettledAt.Before(cutoff) && max(g.Sequence, int64(g.DueMs)) < cutoff.UnixMilli() &&
			!g.disputeOpen() && g.firstRefund(refund.open) == nil && !slices.Contains(watched, id)
	}
	return finished, err
}

// deletePayments leaves a paid order's row in payment_references, where it keeps the reference taken: see claimSQL.
// A failed order's row must go, since only its payment shows that the reference is free.
func deletePayments(tx *gorm.DB, ids []string) error {
	for _, statement := range []string{
		`DELETE FROM payment_references WHERE (reference, order_id) IN (SELECT reference, order_id FROM payments WHERE order_id IN ? AND status = 'failed')`,
		`DELETE FROM payment_refunds WHERE order_id IN ?`,
		`DELETE FROM payment_disputes WHERE order_id IN ?`,
		`DELETE FROM payments WHERE order_id IN ?`,
	} {
		if err := tx.Exec(statement, ids).Error; err != nil {
			return err
		}
	}
	return nil
}

// prunedSQL is true of an order, called new, that may have been pruned if it has no row. It is from before the horizon, or
// it holds its own reference already: its producer has then written it again with another date.
var prunedSQL = fmt.Sprintf(`(new.due_ms < %[1]s OR new.reference <> '' AND %[1]s > 0
	AND coalesce((SELECT order_id FROM payment_references WHERE payment_references.reference = new.reference), '') = new.order_id)`, recovery.HorizonSQL(name))

// mayBePruned asks prunedSQL, once an order's row has turned out to be missing.
func (l *ledger) mayBePruned(ctx context.Context, order provider.Order, dueAt time.Time) (pruned bool, err error) {
	p := payment{OrderID: order.ID, Reference: order.Reference, DueMs: millis.Of(dueAt)}
	err = l.db.WithContext(ctx).Raw(`SELECT `+prunedSQL+` FROM ? AS new`, database.Rows([]payment{p}, orderIDColumn, referenceColumn, dueColumn)).Row().Scan(&pruned)
	if err != nil {
		return false, fmt.Errorf("%w: %w", errLedger, err)
	}
	return pruned, nil
}

// prunedBy reports whether the ledger is pruned beyond a time.
func (l *ledger) prunedBy(ctx context.Context, at time.Time) (bool, error) {
	horizon, err := recovery.Horizon(l.db.WithContext(ctx), name)
	if err != nil {
		return false, fmt.Errorf("%w: %w", errLedger, err)
	}
	return millis.Of(at) < horizon, nil
}

// isPrunedRepeat reports whether a record that met errPruned is sure to have been handled before, and so needs no dead letter.
// A prune has checked that of every order that our own API took. A horizon that a wrong clock has put in the future
// proves nothing: the orders that it shuts out become letters, and so do their replays.
func (a attempt) isPrunedRepeat(ctx context.Context) bool {
	horizon, err := recovery.Horizon(a.ledger.db.WithContext(ctx), name)
	return err == nil && a.order.KeyHash != "" && !a.replay && millis.Of(a.dueAt) < horizon && horizon <= a.ledger.now()
}
