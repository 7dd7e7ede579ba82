package payment

import (
	"context"
	"fmt"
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

const causeTooOld = "too_old"

// chargeResent charges an order that was sent again after a gap, unless it is held or too old.
func (s *Service) chargeResent(ctx context.Context, a attempt) (payment, error) {
	p, err := s.ledger.open(ctx, a.order)
	if err != nil {
		return p, err
	}
	if !p.settled() && p.Hold == "" && time.Since(earliest(p.orderedAt(), a.orderedAt)) > s.deps.MaxResendAge {
		if p, err = s.ledger.hold(ctx, p, causeTooOld); err != nil {
			return p, err
		}
	}
	if !p.settled() {
		return a.chargePending(ctx, p)
	}

	// The gap may have taken the result. It goes to the order service by the recovery
	// topic, because others who read the payments topic may have seen it there already.
	_, err = s.resentResults.Do(ctx, p)
	if err != nil {
		err = fmt.Errorf("%w: %w", errLedger, err)
	}
	return p, err
}

func (s *Service) addResentResults(tx *gorm.DB, payments []payment) ([]struct{}, error) {
	events := make([]outbox.Event, len(payments))
	for i, p := range payments {
		value, err := s.ledger.results.Encode(p.result())
		if err != nil {
			return nil, fmt.Errorf("%w: %w", database.ErrBadRow, err)
		}
		events[i] = outbox.Event{Topic: s.deps.Kafka.Name(kafka.RecoveryTopic), Key: []byte(p.OrderID), Value: value}
	}
	return make([]struct{}, len(payments)), s.ledger.outbox.Add(tx, events...)
}

// orderedAt is the oldest time that the ledger has for an order.
func (p payment) orderedAt() time.Time { return earliest(p.ReceivedAt, p.setbacks().OrderedAt) }

// pendingPayments lists the payments that are sent again. They include other producers' orders, which the
// order service does not know. They include held ones too, since the gap may have taken their dead letter:
// such a copy is never charged, and joins the order's letter if that is still there.
type pendingPayments struct {
	db    *database.DB
	clock *database.Clock
	// passBegan leaves out the payments that come during a pass. Last cannot: other producers' ids are in no order.
	passBegan time.Time
}

// rowsPerScan keeps each query short on a large ledger, which has no index of pending payments.
const rowsPerScan = 20 * recovery.PageSize

func (l *pendingPayments) Last(ctx context.Context) (last string, err error) {
	l.passBegan = l.clock.Now()
	err = l.db.WithContext(ctx).Raw(`SELECT coalesce(max(order_id), '') FROM payments`).Scan(&last).Error
	return last, err
}

func (l *pendingPayments) Pending(ctx context.Context, after, last string) ([]schemas.OrderCreated, string, error) {
	var through string
	err := l.db.WithContext(ctx).Raw(`SELECT coalesce(
		(SELECT order_id FROM payments WHERE order_id > ? AND order_id <= ? ORDER BY order_id LIMIT 1 OFFSET ?), ?)`,
		after, last, rowsPerScan, last).Scan(&through).Error
	if err != nil {
		return nil, "", err
	}
	var payments []payment
	err = l.db.WithContext(ctx).Raw(`
		SELECT order_id, customer_id, amount, currency, payment_method, received_at, setbacks FROM payments
		WHERE status = 'pending' AND order_id > ? AND order_id <= ? ORDER BY order_id LIMIT ?`,
		after, through, recovery.PageSize).Scan(&payments).Error
	if len(payments) == recovery.PageSize {
		through = payments[len(payments)-1].OrderID
	}
	// A time that is still to come was written by a wrong clock, and says nothing of when the payment came.
	latest := l.clock.Now().Add(time.Second)
	payments = slices.DeleteFunc(payments, func(p payment) bool { return p.ReceivedAt.After(l.passBegan) && p.ReceivedAt.Before(latest) })
	orders := make([]schemas.OrderCreated, len(payments))
	for i, p := range payments {
		orders[i] = schemas.OrderCreated{
			OrderID: p.OrderID, CustomerID: p.CustomerID, Amount: p.Amount, Currency: p.Currency,
			PaymentMethod: p.PaymentMethod, CreatedAt: p.orderedAt(),
		}
	}
	return orders, through, err
}
