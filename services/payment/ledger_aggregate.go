package payment

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/schemas"
)

// A plain charge makes its three writes in ledger.go, as guarded statements that many payments share. All other
// changes are rarer and involve more rows, so they take the payment's row lock, and their rules are plain Go.

// A transition changes an aggregate, or fails and so changes nothing. It may be run more than once.
type transition func(*aggregate) error

func (l *ledger) now() millis.Time { return millis.Of(l.clock.Now()) }

// load reads a payment with its refunds and disputes. It takes no lock.
func (l *ledger) load(ctx context.Context, orderID string) (aggregate, error) {
	g, err := l.readAggregate(l.db.WithContext(ctx), orderID, "")
	if err != nil {
		return g, fmt.Errorf("%w: %w", errLedger, err)
	}
	return g, nil
}

// amend runs a transition on the payment as it is now, and returns the result.
func (l *ledger) amend(ctx context.Context, orderID string, change transition) (g aggregate, err error) {
	if err := l.monitor.Err(); err != nil {
		return g, err
	}
	var refusal error
	err = l.db.Write(ctx, func(tx *gorm.DB) (err error) {
		g, err = l.amendIn(tx, orderID, func(g *aggregate) error {
			refusal = change(g)
			return refusal
		})
		return err
	})
	switch {
	case refusal != nil:
		return g, refusal
	case err != nil:
		return g, fmt.Errorf("%w: %w", errLedger, err)
	}
	l.metrics.countEvents(g.events)
	if len(g.events) > 0 {
		l.outbox.Wake()
	} else {
		l.monitor.Wrote()
	}
	if g.lookAt != 0 {
		l.wakeSweep()
	}
	g.events, g.lookAt = nil, 0
	return g, nil
}

// amendIfChanged is amend for news from the provider. Most polls bring none, and then it spares the write.
func (l *ledger) amendIfChanged(ctx context.Context, g aggregate, change transition) (aggregate, error) {
	if trial := g.clone(); change(&trial) == nil && reflect.DeepEqual(trial, g) {
		return g, nil
	}
	return l.amend(ctx, g.OrderID, change)
}

// amendIn is amend as a part of a larger transaction.
func (l *ledger) amendIn(tx *gorm.DB, orderID string, change transition) (aggregate, error) {
	lock := "" // a write to SQLite has the whole database to itself
	if l.db.Postgres() {
		lock = " FOR UPDATE"
	}
	before, err := l.readAggregate(tx, orderID, lock)
	if err != nil {
		return before, err
	}
	g := before.clone()
	if err := change(&g); err != nil {
		return before, err
	}
	if reflect.DeepEqual(g, before) { // the caller may act on what it has read, so the standby must have that
		return g, database.AwaitStandby(tx)
	}
	return g, l.save(tx, before, g)
}

func (l *ledger) readAggregate(conn *gorm.DB, orderID, lock string) (aggregate, error) {
	g := aggregate{now: l.now()}
	err := conn.Raw(`SELECT ? FROM payments WHERE order_id = ?`+lock, database.ColumnsOf(payment{}), orderID).Scan(&g.payment).Error
	if err != nil || g.OrderID == "" {
		return g, cmp.Or(err, errVanished)
	}
	err = conn.Raw(`SELECT ? FROM payment_refunds WHERE order_id = ? ORDER BY requested_ms, id`, database.ColumnsOf(refund{}), orderID).Scan(&g.refunds).Error
	if err == nil && g.Status == statusPaid {
		err = conn.Raw(`SELECT id, status FROM payment_disputes WHERE order_id = ? ORDER BY id`, orderID).Scan(&g.disputes).Error
	}
	return g, err
}

// save writes what a transition has changed. Transitions only append to the lists, so an index names one row in both.
func (l *ledger) save(tx *gorm.DB, before, g aggregate) error {
	if !reflect.DeepEqual(g.payment, before.payment) {
		err := tx.Exec(`UPDATE payments SET phase = ?, waiting_since_ms = ?, sequence = ?, cancel_requested = ?, capture_amount = ?,
			look_first = ?, sends = ?, refusals = ?, first_sent_ms = ?, charge_key = ? WHERE order_id = ?`,
			g.Phase, g.WaitingSinceMs, g.Sequence, g.CancelRequested, g.CaptureAmount,
			g.LookFirst, g.Sent.Sends, g.Sent.Refusals, g.Sent.FirstSentMs, g.ChargeKey, g.OrderID).Error
		if err != nil {
			return err
		}
	}
	for i, r := range g.refunds {
		if i < len(before.refunds) && r == before.refunds[i] {
			continue
		}
		if err := saveRefund(tx, r); err != nil {
			return err
		}
	}
	for _, d := range g.disputes {
		if slices.Contains(before.disputes, d) {
			continue
		}
		err := tx.Exec(`INSERT INTO payment_disputes (order_id, id, status) VALUES (?, ?, ?)
			ON CONFLICT (order_id, id) DO UPDATE SET status = excluded.status`, g.OrderID, d.ID, d.Status).Error
		if err != nil {
			return err
		}
	}
	if g.fullyRefunded() && !before.fullyRefunded() {
		if err := freeReference(tx, g.payment); err != nil {
			return err
		}
	}
	if g.lookAt != 0 {
		if err := addWatch(tx, g.OrderID, g.lookAt); err != nil {
			return err
		}
	}
	return l.enqueueEvents(tx, g.events)
}

func saveRefund(tx *gorm.DB, r refund) error {
	saved := tx.Clauses(clause.OnConflict{
		Columns: []clause.Column{{Name: "id"}}, UpdateAll: true,
		Where: clause.Where{Exprs: []clause.Expression{clause.Expr{SQL: "payment_refunds.order_id = excluded.order_id"}}},
	}).Table("payment_refunds").Create(&r)
	if saved.Error == nil && saved.RowsAffected == 0 {
		return fmt.Errorf("%w: another order has the refund id %q", errInvalidCommand, r.ID)
	}
	return saved.Error
}

func (l *ledger) enqueueEvents(tx *gorm.DB, events []schemas.PaymentEvent) error {
	records := make([]outbox.Event, len(events))
	for i, event := range events {
		value, err := l.events.Encode(event)
		if err != nil {
			return fmt.Errorf("%w: %w", database.ErrBadRow, err)
		}
		records[i] = outbox.Event{Topic: l.cluster.Name(kafka.EventsTopic), Key: []byte(event.OrderID), Value: value}
	}
	return l.outbox.Add(tx, records...)
}

// openRefundsSQL is spelt as in the partial index.
const openRefundsSQL = `FROM payment_refunds WHERE status IN ('pending', 'unknown')`

// openRefunds returns a page of the refunds that are pending or unknown. The status may be "" for both.
func (l *ledger) openRefunds(ctx context.Context, status schemas.RefundStatus, after string, limit int) (page []refund, err error) {
	err = l.db.WithContext(ctx).Raw(`SELECT ? `+openRefundsSQL+` AND ? IN ('', status) AND id > ? ORDER BY id LIMIT ?`,
		database.ColumnsOf(refund{}), status, after, limit).Scan(&page).Error
	return page, err
}

// orderOfRefund is "" if there is no such refund.
func (l *ledger) orderOfRefund(ctx context.Context, refundID string) (orderID string, err error) {
	err = l.db.WithContext(ctx).Raw(`SELECT order_id FROM payment_refunds WHERE id = ?`, refundID).Scan(&orderID).Error
	return orderID, err
}
