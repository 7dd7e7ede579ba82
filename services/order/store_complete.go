package order

import (
	"cmp"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

const (
	// The old status comes from a column. With the literal 'pending', PostgreSQL would trust
	// stale statistics that few orders are pending, and scan the whole of a sudden backlog.
	completeSQL = `
		UPDATE orders SET status = outcome.status, completed_at = outcome.at, phase = '', amount_captured = outcome.captured,
			failure_code = outcome.failure_code, advice_code = outcome.advice_code, provider_ref = outcome.provider_ref
		FROM ? AS outcome
		WHERE orders.id = outcome.id AND orders.status = outcome.previous
		RETURNING orders.id, orders.created_at, orders.not_before_ms, orders.status = 'paid' AS is_paid`

	// PostgreSQL keeps the totals in the same statement, which then needs no transaction around it.
	completeAndCountSQL = `WITH completed AS (` + completeSQL + `), counted AS (
			UPDATE order_totals SET paid = paid + (SELECT count(*) FROM completed WHERE is_paid),
				failed = failed + (SELECT count(*) FROM completed WHERE NOT is_paid)
			WHERE EXISTS (SELECT FROM completed))
		SELECT * FROM completed`
)

// A completion is what recording an outcome did.
type completion struct {
	applied bool          // the order is ours, and was pending
	took    time.Duration // since it was due
}

// complete applies outcomes to those of their orders that are still pending. On SQLite, tx must be a transaction.
func complete(tx *gorm.DB, outcomes []outcome) ([]completion, error) {
	now := time.Now().UTC().Truncate(time.Millisecond)
	statement := completeSQL
	if tx.Name() == "postgres" {
		statement = completeAndCountSQL
	}
	query := tx.Raw(statement, database.Rows(outcomes,
		database.Text("id", func(o outcome) string { return o.orderID }),
		database.Text("previous", func(outcome) string { return string(pending) }),
		database.Text("status", func(o outcome) string { return string(o.status) }),
		database.Text("failure_code", func(o outcome) string { return o.failureCode }),
		database.Text("advice_code", func(o outcome) string { return o.adviceCode }),
		database.Text("provider_ref", func(o outcome) string { return o.providerRef }),
		database.Int64("captured", func(o outcome) int64 { return o.captured }),
		database.Time("at", func(o outcome) time.Time { return cmp.Or(o.at, now) }),
	))
	byID := make(map[string]completion, len(outcomes))
	var id string
	var created time.Time
	var notBefore int64
	var isPaid bool
	var nowPaid int
	err := database.Each(query, func() {
		byID[id] = completion{applied: true, took: max(min(now.Sub(created), now.Sub(time.UnixMilli(notBefore))), 0)}
		if isPaid {
			nowPaid++
		}
	}, &id, &created, &notBefore, &isPaid)
	if err != nil {
		return nil, fmt.Errorf("complete orders: %w", err)
	}
	if len(byID) == 0 { // nothing was written, so the commit alone would not wait for a standby
		return nil, database.AwaitStandby(tx)
	}
	if statement == completeSQL {
		err = tx.Exec(`UPDATE order_totals SET paid = paid + ?, failed = failed + ?`, nowPaid, len(byID)-nowPaid).Error
		if err != nil {
			return nil, fmt.Errorf("update the order totals: %w", err)
		}
	}

	completions := make([]completion, len(outcomes))
	for i, o := range outcomes {
		completions[i] = byID[o.orderID]
	}
	return completions, nil
}
