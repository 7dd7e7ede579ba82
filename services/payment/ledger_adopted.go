package payment

import (
	"context"
	"fmt"

	"gorm.io/gorm"
)

// adoptCharge notes whose a charge is that bears no order's id, so that news of it finds its payment.
func (l *ledger) adoptCharge(ctx context.Context, intentID, orderID string) error {
	err := l.db.Write(ctx, func(tx *gorm.DB) error {
		return tx.Exec(`INSERT INTO payment_adopted_charges VALUES (?, ?) ON CONFLICT (intent_id) DO UPDATE SET order_id = excluded.order_id`, intentID, orderID).Error
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errLedger, err)
	}
	return nil
}

// adopterOf is the order that adoptCharge has noted, or "".
func (l *ledger) adopterOf(ctx context.Context, intentID string) (orderID string, err error) {
	err = l.db.WithContext(ctx).Raw(`SELECT order_id FROM payment_adopted_charges WHERE intent_id = ?`, intentID).Scan(&orderID).Error
	return orderID, err
}

// otherOrderOf names an order other than orderID that has the intent, or is "". It reads
// the whole table, which is cheaper than an index that only an operator's action would use.
func (l *ledger) otherOrderOf(ctx context.Context, intentID, orderID string) (other string, err error) {
	err = l.db.WithContext(ctx).Raw(`SELECT order_id FROM payments WHERE intent_id = ? AND order_id <> ? LIMIT 1`, intentID, orderID).Scan(&other).Error
	if err != nil {
		return "", fmt.Errorf("%w: %w", errLedger, err)
	}
	return other, nil
}
