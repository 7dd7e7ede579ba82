package peer

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Charge stores the intent before it is confirmed, so that a redelivery confirms the same one.
// markPaid is the SQL that records the success, given the order's id.
func Charge(ctx context.Context, db *pgxpool.Pool, provider *Provider, o Order, markPaid string) (intentID string, err error) {
	if intentID, err = provider.Create(ctx, o); err != nil {
		return "", err
	}
	var status string
	err = db.QueryRow(ctx, `
		INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, intent_id, received_at)
		VALUES ($1, $2, $3, $4, $5, $6, now())
		ON CONFLICT (order_id) DO UPDATE SET status = payments.status
		RETURNING intent_id, status`,
		o.ID, o.CustomerID, o.Amount, o.Currency, o.PaymentMethod, intentID).Scan(&intentID, &status)
	if err != nil || status == "paid" {
		return intentID, err
	}
	if err := provider.Confirm(ctx, intentID, o); err != nil {
		return "", err
	}
	_, err = db.Exec(ctx, markPaid, o.ID)
	return intentID, err
}
