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
)

// errPruned is for an order from before the ledger's horizon that has no row. Nothing says any more whether it was charged.
var errPruned = errors.New("the order is from before the time up to which the ledger is pruned, so it may have been charged then")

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
		// A sequence is the time of the last event, in Unix milliseconds.
		finished[id] = g.settled() && g.SettledAt.Before(cutoff) && g.Sequence < cutoff.UnixMilli() &&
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

// orderedAtColumn is not stored. It is what openSQL compares with the horizon.
var orderedAtColumn = database.Int64("ordered_ms", func(p payment) int64 { return int64(millis.Of(earliest(p.ReceivedAt, p.datedAt))) })

// prunedBy reports whether the ledger is pruned beyond a time. Ask once an order's row has turned out to be missing.
func (l *ledger) prunedBy(ctx context.Context, at time.Time) (bool, error) {
	horizon, err := recovery.Horizon(l.db.WithContext(ctx), name)
	if err != nil {
		return false, fmt.Errorf("%w: %w", errLedger, err)
	}
	return millis.Of(at) < horizon, nil
}

// isPrunedRepeat reports whether a record that met errPruned is sure to have been handled before, and so needs no dead letter.
// A prune has checked that of every order that our own API took. A horizon in the future was stored under a wrong clock, and proves nothing.
func (a attempt) isPrunedRepeat(ctx context.Context) bool {
	wrongClock, err := a.ledger.prunedBy(ctx, time.Now())
	return a.order.KeyHash != "" && err == nil && !wrongClock
}
