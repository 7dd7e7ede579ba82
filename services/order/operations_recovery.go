package order

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/recovery"
)

// This file is the part of a recovery that concerns cancels, captures and refunds.

// eachRefunded hands over, a page at a time, the orders with a refund that is open or has had an event above a sequence.
func eachRefunded(conn *gorm.DB, sequence int64, visit func(ids []string) error) error {
	return eachID(conn, visit, `SELECT DISTINCT order_id FROM order_refunds
		WHERE order_id > ? AND (status IN ('pending', 'unknown') OR event_sequence > ?) ORDER BY order_id LIMIT ?`, sequence)
}

// eachID pages through a query whose first value is the id to go on after, and whose last is the limit.
func eachID(conn *gorm.DB, visit func(ids []string) error, query string, args ...any) error {
	for after := ""; ; {
		var ids []string
		if err := conn.Raw(query, slices.Concat([]any{after}, args, []any{recovery.PageSize})...).Scan(&ids).Error; err != nil {
			return fmt.Errorf("read orders: %w", err)
		}
		if len(ids) == 0 {
			return nil
		}
		if err := visit(ids); err != nil {
			return err
		}
		after = ids[len(ids)-1]
	}
}

// addOperations adds to some rows what the API's order leaves out.
func addOperations(conn *gorm.DB, rows map[string]recovery.Row, ids []string) error {
	var id string
	var sequence int64
	var freed bool
	var r recovery.Refund
	change := func(apply func(*recovery.Row)) func() {
		return func() {
			if row, found := rows[id]; found {
				apply(&row)
				rows[id] = row
			}
		}
	}
	err := database.Each(conn.Raw(`SELECT id, event_sequence, reference_freed FROM orders WHERE id IN ? AND event_sequence > 0`, ids),
		change(func(row *recovery.Row) { row.Sequence, row.ReferenceFreed = sequence, freed }), &id, &sequence, &freed)
	if err == nil {
		query := conn.Raw(`SELECT order_id, id, amount, status, failure_code, provider_ref, created_at, event_sequence FROM order_refunds
			WHERE order_id IN ? ORDER BY created_at, id`, ids)
		err = database.Each(query, change(func(row *recovery.Row) {
			r.ChangedAt = time.UnixMilli(r.Sequence)
			row.Refunds = append(row.Refunds, r)
		}), &id, &r.ID, &r.Amount, (*string)(&r.Status), &r.FailureCode, &r.ProviderRef, &r.RequestedAt, &r.Sequence)
	}
	if err != nil {
		return fmt.Errorf("read the orders' refunds: %w", err)
	}
	return nil
}

// restoreRequests gives orders their cancel and their capture, and ends the wait of those that have been released.
func restoreRequests(tx *gorm.DB, rows []recovery.Row) error {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r recovery.Row) bool { return !r.CancelRequested && r.CaptureAmount == 0 && r.NotBefore == nil })
	if len(rows) == 0 {
		return nil
	}
	return tx.Exec(`
		UPDATE orders SET cancel_requested = orders.cancel_requested OR lost.cancel_requested,
			capture_amount = CASE WHEN orders.capture_amount = 0 THEN lost.capture_amount ELSE orders.capture_amount END,
			phase = CASE WHEN orders.phase = 'scheduled' THEN lost.phase ELSE orders.phase END
		FROM ? AS lost WHERE orders.id = lost.id`,
		database.Rows(rows,
			database.Text("id", func(r recovery.Row) string { return r.OrderID }),
			database.Bool("cancel_requested", func(r recovery.Row) bool { return r.CancelRequested }),
			database.Int64("capture_amount", func(r recovery.Row) int64 { return r.CaptureAmount }),
			database.Text("phase", func(r recovery.Row) string { return string(r.Phase) }),
		)).Error
}

// Restate takes each payment as it would take that payment's last event.
func (t orderTable) Restate(ctx context.Context, payments []recovery.Row) error {
	var states, refunds []paymentEvent
	var freed []string
	for _, p := range payments {
		event := paymentEvent{
			OrderID: p.OrderID, Sequence: p.Sequence, ProviderRef: p.IntentID, Phase: p.Phase, AmountRefunded: p.AmountRefunded, DisputeStatus: p.DisputeStatus,
		}
		states = append(states, event)
		for _, r := range p.Refunds {
			event.RefundID, event.RefundAmount, event.RefundStatus, event.OccurredAt = r.ID, r.Amount, r.Status, r.RequestedAt
			event.RefundFailureCode, event.RefundProviderRef = r.FailureCode, r.ProviderRef
			refunds = append(refunds, event)
		}
		if p.ReferenceFreed {
			freed = append(freed, p.OrderID)
		}
	}
	err := t.store.DB.Write(ctx, func(tx *gorm.DB) error {
		err := updatePayments(tx, states)
		if err == nil && len(refunds) > 0 {
			err = upsertRefunds(tx, refunds)
		}
		if err == nil && len(freed) > 0 {
			err = tx.Exec(`UPDATE orders SET reference_freed = true WHERE id IN ?`, freed).Error
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("give orders their payments' state: %w", err)
	}
	return nil
}

// outstandingRequests are the cancels, captures and refunds that have yet to be carried out.
type outstandingRequests struct {
	db        *database.DB
	publisher *publisher
	monitor   *recovery.Monitor
}

// sendAgain answers a gap in any topic, since pending orders are about to be sent again, and a gap in the commands may have yet to be reported.
func (r outstandingRequests) sendAgain(ctx context.Context, _ string) error {
	conn := r.db.WithContext(ctx)
	send := func(ids []string) error {
		rows, err := findRows(conn, ids)
		if err == nil {
			err = r.monitor.Wait(ctx)
		}
		if err != nil {
			return err
		}
		defer r.publisher.outbox.Wake()
		return r.db.Write(ctx, func(tx *gorm.DB) error {
			for _, row := range rows {
				o := orderFrom(row.OrderCreated)
				o.key = hashedKeyPrefix + row.KeyHash
				for _, command := range row.Outstanding() {
					event, err := r.publisher.commandFor(tracedOrder{order: o}, command)
					if err == nil {
						err = r.publisher.outbox.Add(tx, event)
					}
					if err != nil {
						return err
					}
				}
			}
			return nil
		})
	}
	err := eachID(conn, send, `SELECT id FROM orders WHERE id > ? AND status = 'pending' AND (cancel_requested OR capture_amount > 0) ORDER BY id LIMIT ?`)
	if err == nil {
		err = eachRefunded(conn, math.MaxInt64, send)
	}
	if err != nil {
		return err
	}
	return awaitRelay(ctx, conn, r.publisher.commandsTopic)
}
