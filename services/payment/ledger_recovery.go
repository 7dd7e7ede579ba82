package payment

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// restoreSQL has the guard of storeIntentSQL, since an attempt that began before the alarm may still be running.
const restoreSQL = `
	UPDATE payments SET status = new.status, intent_id = new.intent_id, look_first = payments.look_first OR new.look_first,
		failure_code = CASE WHEN new.status = 'pending' THEN payments.failure_code ELSE new.failure_code END,
		advice_code = CASE WHEN new.status = 'pending' THEN payments.advice_code ELSE new.advice_code END,
		settled_at = CASE WHEN new.status <> 'pending' THEN new.settled_at END, settled_topic = new.settled_topic,
		phase = CASE WHEN new.status = 'pending' THEN payments.phase ELSE '' END, amount_captured = new.amount_captured
	FROM ? AS new WHERE payments.order_id = new.order_id AND ` + storeIntentGuard

var lookFirstColumn = database.Bool("look_first", func(p payment) bool { return p.LookFirst })

// ledgerTable is the payments table as `payonce recover` sees it.
type ledgerTable struct {
	ledger *ledger
	orders *schemas.Codec[schemas.OrderCreated]
}

// eachRange goes through the whole ledger in short queries, since its only index is by order id.
// visit gets the ids above after, up to through, and returns the id up to which it has come.
func (t ledgerTable) eachRange(ctx context.Context, visit func(conn *gorm.DB, after, through string) (string, error)) error {
	last, err := lastOrderID(t.ledger.db.WithContext(ctx))
	for after := ""; err == nil && after != last; {
		var through string
		if through, err = endOfRange(t.ledger.db.WithContext(ctx), after, last); err == nil {
			after, err = visit(t.ledger.db.WithContext(ctx), after, through)
		}
	}
	return err
}

// Newest counts only payments with an intent. Others can be opened before a loss is noticed.
func (t ledgerTable) Newest(ctx context.Context) (newest time.Time, err error) {
	err = t.eachRange(ctx, func(conn *gorm.DB, after, through string) (string, error) {
		var at time.Time
		query := conn.Raw(`SELECT received_at FROM payments WHERE order_id > ? AND order_id <= ? AND intent_id <> '' ORDER BY received_at DESC LIMIT 1`, after, through)
		return through, database.Each(query, func() { newest = slices.MaxFunc([]time.Time{newest, at}, time.Time.Compare) }, &at)
	})
	return newest, err
}

func (t ledgerTable) Scan(ctx context.Context, since time.Time, visit func([]recovery.Row) error) error {
	return t.eachRange(ctx, func(conn *gorm.DB, after, through string) (string, error) {
		var payments []payment
		err := conn.Raw(`SELECT ? FROM payments WHERE order_id > ? AND order_id <= ? AND (status = 'pending' OR settled_at >= ? OR sequence > ?) ORDER BY order_id LIMIT ?`,
			database.ColumnsOf(payment{}), after, through, since.UTC(), max(since.UnixMilli(), 0), recovery.PageSize).Scan(&payments).Error
		if err != nil {
			return "", fmt.Errorf("%w: %w", errLedger, err)
		}
		rows := make([]recovery.Row, len(payments))
		for i, p := range payments {
			rows[i] = p.row()
		}
		if len(payments) == recovery.PageSize {
			through = payments[len(payments)-1].OrderID
		}
		return through, visit(rows)
	})
}

func (t ledgerTable) Find(ctx context.Context, ids []string) (map[string]recovery.Row, error) {
	payments, err := readAggregates(t.ledger.db.WithContext(ctx), ids)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errLedger, err)
	}
	rows := make(map[string]recovery.Row, len(payments))
	for id, g := range payments {
		rows[id] = g.row()
	}
	return rows, nil
}

func (p payment) row() recovery.Row {
	row := recovery.Row{
		Order:    recovery.Order{OrderCreated: p.event(p.orderedAt()), KeyHash: p.KeyHash},
		Outcome:  recovery.Outcome{IntentID: p.IntentID, FailureCode: p.FailureCode, AdviceCode: p.AdviceCode, Captured: p.AmountCaptured},
		Disputed: p.chargedElsewhere(), Held: p.Hold != "",
		Operations: recovery.Operations{
			CancelRequested: p.CancelRequested, CaptureAmount: p.CaptureAmount, Sequence: p.Sequence, Phase: p.Phase, WaitingSince: p.WaitingSinceMs.Time(),
		},
	}
	if p.settled() {
		row.Status, row.At = p.result().Status, *p.SettledAt
	}
	return row
}

// repaired is the payment as a repair would have it.
func repaired(repair recovery.Repair) payment {
	order, err := checkOrder(repair.OrderCreated, nil)
	if err != nil { // the witnesses had only a part of it: see isFor
		order = provider.Order{ID: repair.OrderID, Amount: repair.Amount, Currency: repair.Currency, Reference: repair.Reference}
	}
	order.KeyHash = repair.KeyHash
	p := newPayment(order)
	p.ReceivedAt, p.DueMs = earliest(p.ReceivedAt, repair.DueAt()), millis.Of(repair.DueAt())
	p.IntentID, p.replaces, p.LookFirst, p.SettledAt = repair.IntentID, repair.Replaces, repair.Look, &repair.At
	switch repair.Status {
	case schemas.StatusPaid:
		p.Status, p.SettledTopic, p.AmountCaptured = statusPaid, recoveryTopic, repair.Captured
	case schemas.StatusFailed:
		p.Status, p.SettledTopic, p.FailureCode, p.AdviceCode = statusFailed, recoveryTopic, repair.FailureCode, repair.AdviceCode
	}
	return p
}

func (r ledgerRecovery) Restore(ctx context.Context, repairs []recovery.Repair) error {
	wanted := make([]payment, len(repairs))
	for i, repair := range repairs {
		wanted[i] = repaired(repair)
	}
	err := r.ledger.db.Write(ctx, func(tx *gorm.DB) error {
		insert := `INSERT INTO payments (` + database.Names(orderColumns...) + `) SELECT * FROM ? AS lost WHERE true ON CONFLICT DO NOTHING`
		if err := tx.Exec(insert, database.Rows(wanted, orderColumns...)).Error; err != nil {
			return err
		}
		payments, err := apply(tx, restoreSQL, slices.Clone(wanted), // the transaction may run again
			orderIDColumn, statusColumn, intentColumn, replacesColumn, lookFirstColumn, failureColumn, adviceColumn, settledAtColumn, settledTopicColumn, capturedColumn)
		if err != nil {
			return err
		}
		for i, p := range payments {
			if err := r.restoreOperations(tx, p, repairs[i]); err != nil {
				return err
			}
		}
		return r.enqueueRepairs(tx, repairs, payments)
	})
	if err != nil {
		return fmt.Errorf("put payments back: %w", err)
	}
	return nil
}

// enqueueRepairs adds the results and the orders that Kafka lacks to the outbox.
func (t ledgerTable) enqueueRepairs(tx *gorm.DB, repairs []recovery.Repair, payments []payment) error {
	var results []payment
	var orders []outbox.Event
	for i, repair := range repairs {
		p := payments[i]
		switch {
		case !p.written && !p.settled():
			return fmt.Errorf("an attempt at order %q has stored an intent meanwhile: run `payonce recover` again", p.OrderID)
		// An attempt that has settled it since the comparison has added the result too.
		case repair.Publish && (p.written || repair.WasSettled):
			p.resent = true
			results = append(results, p)
		case repair.Resend && !p.settled():
			value, err := t.orders.Encode(repair.OrderCreated)
			if err != nil {
				return fmt.Errorf("order %q: %w", p.OrderID, err)
			}
			orders = append(orders, outbox.Event{
				Topic: t.ledger.cluster.Name(kafka.RetryTopic(0)), Key: []byte(p.OrderID), Value: value, Headers: recovery.ResendHeaders(repair.KeyHash),
			})
		}
	}
	if err := t.ledger.outbox.Add(tx, orders...); err != nil {
		return err
	}
	return t.ledger.enqueueResults(tx, kafka.PaymentsTopic, results)
}
