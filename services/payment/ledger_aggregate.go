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

// A plain charge makes its three writes in ledger.go, as guarded statements. All other changes involve more rows, so
// they take the payment's row lock, and their rules are plain Go. They share transactions too (group commit). If each had
// its own, a backlog of commands would wait for connections until their time ran out, and every timeout costs a connection.

// A transition changes an aggregate, or fails and so changes nothing. It may be run more than once.
type transition func(*aggregate) error

// An amendment is one payment's transition, and then what came of it.
type amendment struct {
	orderID string
	change  transition

	before, after aggregate
	refusal       error // the transition's own
}

func (l *ledger) now() millis.Time { return millis.Of(l.clock.Now()) }

// load reads a payment with its refunds and disputes. It takes no lock.
func (l *ledger) load(ctx context.Context, orderID string) (aggregate, error) {
	found, err := readAggregates(l.db.WithContext(ctx), []string{orderID})
	if err != nil || found[orderID] == nil {
		return aggregate{}, fmt.Errorf("%w: %w", errLedger, cmp.Or(err, errVanished))
	}
	found[orderID].now = l.now()
	return *found[orderID], nil
}

// amend runs a transition on the payment as it is now, and returns the result.
func (l *ledger) amend(ctx context.Context, orderID string, change transition) (aggregate, error) {
	if err := l.monitor.Err(); err != nil {
		return aggregate{}, err
	}
	done, err := l.amendments.Do(ctx, amendment{orderID: orderID, change: change})
	if err != nil {
		return aggregate{}, fmt.Errorf("%w: %w", errLedger, err)
	}
	g := done.after
	l.metrics.countEvents(g.events)
	if len(g.events) > 0 {
		l.outbox.Wake()
	} else {
		l.monitor.Wrote()
	}
	if g.lookAt != 0 {
		l.wakeSweep()
	}
	g.events, g.acts, g.lookAt = nil, nil, 0
	return g, done.refusal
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
	done, err := l.amendAll(tx, []amendment{{orderID: orderID, change: change}})
	if err != nil {
		return aggregate{}, err
	}
	return done[0].after, done[0].refusal
}

// amendAll takes at most one amendment for each payment.
func (l *ledger) amendAll(tx *gorm.DB, wanted []amendment) ([]amendment, error) {
	ids := make([]string, len(wanted))
	for i, a := range wanted {
		ids[i] = a.orderID
	}
	if l.db.Postgres() { // a write to SQLite has the whole database to itself
		// A row that is inserted after this has no lock, so it must not be read.
		var locked []string
		if err := tx.Raw(`SELECT order_id FROM payments WHERE order_id IN ? ORDER BY order_id FOR UPDATE`, ids).Scan(&locked).Error; err != nil {
			return nil, err
		}
		ids = locked
	}
	found, err := readAggregates(tx, ids)
	if err != nil {
		return nil, err
	}
	done := slices.Clone(wanted)
	for i := range done {
		a := &done[i]
		if found[a.orderID] == nil {
			a.refusal = fmt.Errorf("%w: %w", errLedger, errVanished)
			continue
		}
		a.before = *found[a.orderID]
		a.before.now = l.now()
		a.after = a.before.clone()
		if a.refusal = a.change(&a.after); a.refusal != nil {
			a.after = a.before
		}
	}
	if !slices.ContainsFunc(done, func(a amendment) bool { return !reflect.DeepEqual(a.before, a.after) }) {
		return done, database.AwaitStandby(tx) // the callers may act on what they have read, so the standby must have that
	}
	return done, l.save(tx, done)
}

// readAggregates reads many payments at once. One that has had no event has no refund or dispute.
func readAggregates(conn *gorm.DB, orderIDs []string) (map[string]*aggregate, error) {
	payments, err := read(conn, orderIDs)
	all := make(map[string]*aggregate, len(payments))
	var eventful []string
	for id, p := range payments {
		if all[id] = (&aggregate{payment: p}); p.Sequence > 0 {
			eventful = append(eventful, id)
		}
	}
	if err != nil || len(eventful) == 0 {
		return all, err
	}
	var refunds []refund
	err = conn.Raw(`SELECT ? FROM payment_refunds WHERE order_id IN ? ORDER BY requested_ms, id`, database.ColumnsOf(refund{}), eventful).Scan(&refunds).Error
	if err != nil {
		return nil, err
	}
	for _, r := range refunds {
		all[r.OrderID].addRefund(r)
	}
	var id string
	var d dispute
	query := conn.Raw(`SELECT order_id, id, status FROM payment_disputes WHERE order_id IN ? ORDER BY id`, eventful)
	return all, database.Each(query, func() { all[id].disputes = append(all[id].disputes, d) }, &id, &d.ID, (*string)(&d.Status))
}

// save writes what the transitions have changed. They only append to the lists, so an index names the same row before and after.
func (l *ledger) save(tx *gorm.DB, done []amendment) error {
	var payments []payment
	var refunds []refund
	var watches []watch
	var events []schemas.PaymentEvent
	for _, a := range done {
		before, g := a.before, a.after
		if !reflect.DeepEqual(g.payment, before.payment) {
			payments = append(payments, g.payment)
		}
		for i, r := range g.refunds {
			if i >= len(before.refunds) || r != before.refunds[i] {
				refunds = append(refunds, r)
			}
		}
		if g.lookAt != 0 {
			watches = append(watches, watch{OrderID: g.OrderID, DueMs: g.lookAt})
		}
		events = append(events, g.events...)
		for _, act := range g.acts {
			if err := activityLog.Add(tx, act); err != nil {
				return err
			}
		}
		if err := saveDisputes(tx, before, g); err != nil {
			return err
		}
		if g.Reference != "" && g.fullyRefunded() && !before.fullyRefunded() {
			if err := freeReference(tx, g.payment); err != nil {
				return err
			}
		}
	}
	if err := savePayments(tx, payments); err != nil {
		return err
	}
	if err := saveRefunds(tx, refunds); err != nil {
		return err
	}
	if err := addWatches(tx, watches); err != nil {
		return err
	}
	return l.enqueueEvents(tx, events)
}

func savePayments(tx *gorm.DB, payments []payment) error {
	if len(payments) == 0 {
		return nil
	}
	return tx.Exec(`
		UPDATE payments SET phase = new.phase, waiting_since_ms = new.waiting_since_ms, sequence = new.sequence, look_first = new.look_first,
			cancel_requested = new.cancel_requested, capture_amount = new.capture_amount,
			sends = new.sends, refusals = new.refusals, first_sent_ms = new.first_sent_ms, charge_key = new.charge_key
		FROM ? AS new WHERE payments.order_id = new.order_id`,
		database.Rows(payments, orderIDColumn, lookFirstColumn,
			database.Text("phase", func(p payment) string { return string(p.Phase) }),
			database.Int64("waiting_since_ms", func(p payment) int64 { return int64(p.WaitingSinceMs) }),
			database.Int64("sequence", func(p payment) int64 { return p.Sequence }),
			database.Bool("cancel_requested", func(p payment) bool { return p.CancelRequested }),
			database.Int64("capture_amount", func(p payment) int64 { return p.CaptureAmount }),
			database.Int64("sends", func(p payment) int64 { return p.Sent.Sends }),
			database.Int64("refusals", func(p payment) int64 { return p.Sent.Refusals }),
			database.Int64("first_sent_ms", func(p payment) int64 { return int64(p.Sent.FirstSentMs) }),
			database.Int64("charge_key", func(p payment) int64 { return p.ChargeKey }),
		)).Error
}

// saveRefunds leaves alone a row whose id is another order's.
func saveRefunds(tx *gorm.DB, refunds []refund) error {
	if len(refunds) == 0 {
		return nil
	}
	saved := tx.Clauses(clause.OnConflict{
		Columns: []clause.Column{{Name: "id"}}, UpdateAll: true,
		Where: clause.Where{Exprs: []clause.Expression{clause.Expr{SQL: "payment_refunds.order_id = excluded.order_id"}}},
	}).Table("payment_refunds").CreateInBatches(refunds, idsPerStatement)
	if saved.Error == nil && saved.RowsAffected < int64(len(refunds)) {
		return fmt.Errorf("%w: another order has the refund's id (%w)", errInvalidCommand, database.ErrBadRow)
	}
	return saved.Error
}

func saveDisputes(tx *gorm.DB, before, g aggregate) error {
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
	return nil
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
