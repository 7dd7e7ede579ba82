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

func insertRefund(tx *gorm.DB, orderID string, r refund) error {
	err := tx.Exec(`INSERT INTO order_refunds (order_id, id, amount, partial, status, created_at) VALUES (?, ?, ?, ?, ?, ?)`,
		orderID, r.ID, r.Amount, r.partial, string(r.Status), time.Time(r.CreatedAt).UTC().Truncate(time.Microsecond)).Error
	if err != nil {
		return fmt.Errorf("insert the refund: %w", err)
	}
	return nil
}

func selectRefunds(db *gorm.DB, where string, args ...any) ([]refund, error) {
	refunds := []refund{}
	var r refund
	query := db.Raw(`SELECT id, amount, partial, status, failure_code, provider_ref, created_at FROM order_refunds `+where, args...)
	err := database.Each(query, func() { refunds = append(refunds, r) },
		&r.ID, &r.Amount, &r.partial, (*string)(&r.Status), &r.FailureCode, &r.ProviderRef, (*time.Time)(&r.CreatedAt))
	if err != nil {
		return nil, fmt.Errorf("read refunds: %w", err)
	}
	return refunds, nil
}

// sumRefunds adds up an order's refunds that have not failed, and counts those that came through the API.
func sumRefunds(tx *gorm.DB, orderID string) (reserved, requests int64, err error) {
	query := tx.Raw(`
		SELECT CAST(coalesce(sum(amount) FILTER (WHERE status <> 'failed'), 0) AS bigint), count(*) FILTER (WHERE substr(id, 1, ?) = ?)
		FROM order_refunds WHERE order_id = ?`, len(refundIDPrefix), refundIDPrefix, orderID)
	if err := database.Each(query, func() {}, &reserved, &requests); err != nil {
		return 0, 0, fmt.Errorf("add up refunds: %w", err)
	}
	return reserved, requests, nil
}

func (r *reader) refunds(ctx context.Context, orderID string) (refunds []refund, err error) {
	err = r.query(ctx, func(db *gorm.DB) error {
		refunds, err = selectRefunds(db, `WHERE order_id = ? ORDER BY created_at, id LIMIT ?`, orderID, maxListedRefunds)
		return err
	})
	return refunds, err
}
