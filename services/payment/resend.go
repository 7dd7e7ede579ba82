package payment

import (
	"context"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/schemas"
)

// After a gap in a topic, package recovery sends pending orders again. This file is the
// ledger's side of that: which payments it sends, and what happens to a copy that arrives.

// chargeResent charges an order that was sent again after a gap, unless it is held or too old.
func (a attempt) chargeResent(ctx context.Context, maxAge time.Duration) (payment, error) {
	p, err := a.ledger.open(ctx, a.order, a.dueAt)
	if err != nil {
		return p, err
	}
	if !p.settled() && !p.waiting() && p.Hold == "" && time.Since(earliest(p.orderedAt(), a.orderedAt)) > maxAge {
		if p, err = a.ledger.hold(ctx, p, causeTooOld); err != nil {
			return p, err
		}
	}
	if !p.settled() {
		return a.chargePending(ctx, p)
	}

	// The gap may have taken the result. It goes to the order service by the recovery
	// topic, because others who read the payments topic may have seen it there already.
	return p, a.ledger.resendResult(ctx, p)
}

// handBack sends a payment that only a person can end down the retry topics, at whose end it becomes a dead letter.
// One that waits, or was cancelled before it was sent, has no record of its own there.
func (s *Service) handBack(ctx context.Context, p payment) error {
	value, err := s.orders.Encode(p.event(p.orderedAt()))
	if err != nil {
		return err
	}
	defer s.ledger.outbox.Wake()
	return s.deps.DB.Write(ctx, func(tx *gorm.DB) error {
		g, err := s.ledger.amendIn(tx, p.OrderID, func(g *aggregate) error {
			if g.waiting() {
				g.Phase = ""
				g.announce(schemas.EventPhaseChanged)
			}
			return nil
		})
		if err != nil || g.settled() {
			return err
		}
		return s.ledger.outbox.Add(tx, outbox.Event{
			Topic: s.deps.Kafka.Name(kafka.RetryTopic(0)), Key: []byte(p.OrderID), Value: value, Headers: recovery.WithKeyHash(nil, p.KeyHash),
		})
	})
}

// orderedAt is the oldest time that the ledger has for an order.
func (p payment) orderedAt() time.Time { return earliest(p.ReceivedAt, p.failedAttempts().OrderedAt) }

// pendingPayments lists the payments that are sent again. They include other producers' orders, which the
// order service does not know. They include held ones too, since the gap may have taken their dead letter:
// such a copy is never charged, and joins the order's letter if that is still there. One that waits needs no record.
type pendingPayments struct {
	db    *database.DB
	clock *database.Clock
	// passBegan is used to leave out payments that arrive during a pass. The last id cannot do
	// that, because other producers choose ids that sort anywhere.
	passBegan time.Time
}

// rowsPerScan keeps each query short on a large ledger, which has no index of pending payments.
const rowsPerScan = 20 * recovery.PageSize

func (l *pendingPayments) Last(ctx context.Context) (string, error) {
	l.passBegan = l.clock.Now()
	return lastOrderID(l.db.WithContext(ctx))
}

func lastOrderID(conn *gorm.DB) (last string, err error) {
	err = conn.Raw(`SELECT coalesce(max(order_id), '') FROM payments`).Scan(&last).Error
	return last, err
}

// endOfRange is the id that comes rowsPerScan after another, or last.
func endOfRange(conn *gorm.DB, after, last string) (through string, err error) {
	err = conn.Raw(`SELECT coalesce(
		(SELECT order_id FROM payments WHERE order_id > ? AND order_id <= ? ORDER BY order_id LIMIT 1 OFFSET ?), ?)`,
		after, last, rowsPerScan, last).Scan(&through).Error
	return through, err
}

func (l *pendingPayments) Pending(ctx context.Context, after, last string) ([]recovery.Order, string, error) {
	through, err := endOfRange(l.db.WithContext(ctx), after, last)
	if err != nil {
		return nil, "", err
	}
	var payments []payment
	err = l.db.WithContext(ctx).Raw(`
		SELECT ? FROM payments
		WHERE status = 'pending' AND phase IN ('', 'dead_letter') AND order_id > ? AND order_id <= ? ORDER BY order_id LIMIT ?`,
		database.ColumnsOf(payment{}), after, through, recovery.PageSize).Scan(&payments).Error
	if len(payments) == recovery.PageSize {
		through = payments[len(payments)-1].OrderID
	}
	// A time that is still to come was written by a wrong clock, and says nothing of when the payment came.
	latest := l.clock.Now().Add(time.Second)
	payments = slices.DeleteFunc(payments, func(p payment) bool { return p.ReceivedAt.After(l.passBegan) && p.ReceivedAt.Before(latest) })
	orders := make([]recovery.Order, len(payments))
	for i, p := range payments {
		orders[i] = p.row().Order
	}
	return orders, through, err
}
