package order

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// maxListedRefunds leaves room for refunds that were made at the provider, which nothing of ours bounds.
const maxListedRefunds = 1000

func insertRefunds(tx *gorm.DB, refunds []refund) error {
	if len(refunds) == 0 {
		return nil
	}
	columns := []database.Column[refund]{
		database.Text("order_id", func(r refund) string { return r.orderID }),
		database.Text("id", func(r refund) string { return r.ID }),
		database.Int64("amount", func(r refund) int64 { return r.Amount }),
		database.Bool("partial", func(r refund) bool { return r.partial }),
		database.Text("status", func(r refund) string { return string(r.Status) }),
		database.Time("created_at", func(r refund) time.Time { return time.Time(r.CreatedAt) }),
	}
	if err := tx.Exec(`INSERT INTO order_refunds (`+database.Names(columns...)+`) SELECT * FROM ? AS new`, database.Rows(refunds, columns...)).Error; err != nil {
		return fmt.Errorf("insert refunds: %w", err)
	}
	return nil
}

func selectRefunds(db *gorm.DB, where string, args ...any) ([]refund, error) {
	refunds := []refund{}
	var r refund
	query := db.Raw(`SELECT order_id, id, amount, partial, status, failure_code, provider_ref, created_at FROM order_refunds `+where, args...)
	err := database.Each(query, func() { refunds = append(refunds, r) },
		&r.orderID, &r.ID, &r.Amount, &r.partial, (*string)(&r.Status), &r.FailureCode, &r.ProviderRef, (*time.Time)(&r.CreatedAt))
	if err != nil {
		return nil, fmt.Errorf("read refunds: %w", err)
	}
	return refunds, nil
}

// refundsOf returns the refunds of some orders, by order.
func refundsOf(tx *gorm.DB, orderIDs []string) (map[string][]refund, error) {
	refunds, err := selectRefunds(tx, `WHERE order_id IN ?`, orderIDs)
	byOrder := map[string][]refund{}
	for _, r := range refunds {
		byOrder[r.orderID] = append(byOrder[r.orderID], r)
	}
	return byOrder, err
}

func (r *reader) refunds(ctx context.Context, orderID string) (refunds []refund, err error) {
	err = r.query(ctx, func(db *gorm.DB) error {
		refunds, err = selectRefunds(db, `WHERE order_id = ? ORDER BY created_at, id LIMIT ?`, orderID, maxListedRefunds)
		return err
	})
	return refunds, err
}
