package order

import (
	"cmp"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/schemas"
)

type paymentEvent = schemas.PaymentEvent

var (
	eventOrderID  = database.Text("order_id", func(e paymentEvent) string { return e.OrderID })
	eventSequence = database.Int64("event_sequence", func(e paymentEvent) int64 { return e.Sequence })
)

// applyEvents takes at most one event for each order, and passes over those of other producers' orders.
// The outcome is the same in whatever order events and the result arrive, and however often.
func applyEvents(tx *gorm.DB, events []paymentEvent) ([]struct{}, error) {
	if err := updatePayments(tx, events); err != nil {
		return nil, fmt.Errorf("apply payment events: %w", err)
	}
	var refunds []paymentEvent
	var refundedInFull []string
	for _, e := range events {
		if e.RefundID != "" {
			refunds = append(refunds, e)
		}
		if e.AmountRefunded > 0 && e.AmountRefunded >= cmp.Or(e.AmountCaptured, e.Amount) {
			refundedInFull = append(refundedInFull, e.OrderID)
		}
	}
	if len(refunds) > 0 {
		if err := upsertRefunds(tx, refunds); err != nil {
			return nil, fmt.Errorf("apply events to refunds: %w", err)
		}
	}
	// An event of any sequence counts here, since a reference is freed for good.
	if len(refundedInFull) > 0 {
		err := tx.Exec(`UPDATE orders SET reference_freed = true FROM ? AS refunded WHERE orders.id = refunded.value`, values(refundedInFull)).Error
		if err != nil {
			return nil, fmt.Errorf("free references: %w", err)
		}
	}
	return nil, database.AwaitStandby(tx)
}

// updatePayments leaves the phase and provider_ref of an order that has ended to its result. An event with no
// phase does not end a scheduled order's wait, or that order would never be released.
func updatePayments(tx *gorm.DB, events []paymentEvent) error {
	return tx.Exec(`
		UPDATE orders SET event_sequence = event.event_sequence, amount_refunded = event.amount_refunded, dispute_status = event.dispute_status,
			amount_captured = CASE WHEN event.amount_captured > 0 THEN event.amount_captured ELSE orders.amount_captured END,
			provider_ref = CASE WHEN orders.status = 'pending' THEN event.provider_ref ELSE orders.provider_ref END,
			phase = CASE WHEN orders.status <> 'pending' THEN '' WHEN orders.phase = 'scheduled' AND event.phase = '' THEN orders.phase ELSE event.phase END
		FROM ? AS event
		WHERE orders.id = event.order_id AND orders.event_sequence < event.event_sequence`,
		database.Rows(events, eventOrderID, eventSequence,
			database.Text("phase", func(e paymentEvent) string { return string(e.Phase) }),
			database.Text("provider_ref", func(e paymentEvent) string { return e.ProviderRef }),
			database.Int64("amount_captured", func(e paymentEvent) int64 { return e.AmountCaptured }),
			database.Int64("amount_refunded", func(e paymentEvent) int64 { return e.AmountRefunded }),
			database.Text("dispute_status", func(e paymentEvent) string { return e.DisputeStatus }),
		)).Error
}

// upsertRefunds goes by each refund's own sequence, since a later event of the payment may be about another refund.
// It inserts a refund that was made at the provider, or that a restored database has lost.
func upsertRefunds(tx *gorm.DB, events []paymentEvent) error {
	columns := []database.Column[paymentEvent]{
		eventOrderID, eventSequence,
		database.Text("id", func(e paymentEvent) string { return e.RefundID }),
		database.Int64("amount", func(e paymentEvent) int64 { return e.RefundAmount }),
		database.Text("status", func(e paymentEvent) string { return string(e.RefundStatus) }),
		database.Text("failure_code", func(e paymentEvent) string { return e.RefundFailureCode }),
		database.Text("provider_ref", func(e paymentEvent) string { return e.RefundProviderRef }),
		database.Time("created_at", func(e paymentEvent) time.Time { return e.OccurredAt }),
	}
	return tx.Exec(`
		INSERT INTO order_refunds (`+database.Names(columns...)+`)
		SELECT * FROM ? AS event WHERE (SELECT 1 FROM orders WHERE orders.id = event.order_id) IS NOT NULL
		ON CONFLICT (order_id, id) DO UPDATE SET event_sequence = excluded.event_sequence, amount = excluded.amount,
			status = excluded.status, failure_code = excluded.failure_code, provider_ref = excluded.provider_ref
		WHERE order_refunds.event_sequence < excluded.event_sequence`,
		database.Rows(events, columns...)).Error
}
