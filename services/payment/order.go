package payment

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/money"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

// maxFieldBytes bounds each text of an order.
const maxFieldBytes = 255

var (
	errInvalidOrder = errors.New("invalid order")
	errKeyMismatch  = errors.New("the record's key is not its order id")
	errRegistry     = errors.New("schema registry")
)

// newAttempt checks an event, which any producer may have written, and makes an attempt at its order.
func (s *Service) newAttempt(event schemas.OrderCreated, record *kgo.Record, calls *pass) (attempt, error) {
	order, err := checkOrder(event, record.Key)
	if err != nil {
		return attempt{}, err
	}
	calls.service, calls.orderID = s, order.ID
	a := attempt{
		ledger: s.ledger, binding: s.binding, provider: calls,
		order: order, orderedAt: earliest(event.CreatedAt, record.Timestamp), topic: strings.TrimPrefix(record.Topic, s.deps.Kafka.Prefix),
	}
	trail := retrytopic.ParseHeaders(record.Headers)
	if len(trail.History) > 0 {
		a.orderedAt = earliest(a.orderedAt, trail.History[0].At)
	}
	calls.replay = trail.Replays > 0
	stage := slices.Index(s.deps.Chain.Topics(), a.topic)
	if calls.replay {
		calls.seat = replaySeat(s.deps.Tuning, record, stage)
	}
	// The last topic always makes its attempt unless the order is held, so no note
	// that has gone stale can make a dead letter of an order that was never tried.
	if !s.deps.Chain.LastTry(a.topic) && !recovery.Resent(record.Headers) {
		a.spends = spentAttempts{Replays: trail.Replays, Topics: stage + 1}
	}
	return a, nil
}

// earliest ignores other if it is not set.
func earliest(t, other time.Time) time.Time {
	if !other.IsZero() && other.Before(t) {
		return other
	}
	return t
}

func (s *Service) decode(ctx context.Context, record *kgo.Record) (schemas.OrderCreated, error) {
	event, err := s.orders.Decode(ctx, record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
	if err != nil && !schemas.OneRecord(err) {
		return event, fmt.Errorf("%w: %w", errRegistry, err)
	}
	return event, err
}

func checkOrder(event schemas.OrderCreated, key []byte) (provider.Order, error) {
	for _, field := range [...]struct{ name, value string }{
		{"order_id", event.OrderID}, {"customer_id", event.CustomerID}, {"payment_method", event.PaymentMethod},
	} {
		if strings.TrimSpace(field.value) == "" {
			return provider.Order{}, fmt.Errorf("%w: %s is empty", errInvalidOrder, field.name)
		}
		if err := text.Check(field.value, maxFieldBytes); err != nil {
			return provider.Order{}, fmt.Errorf("%w: %s %w", errInvalidOrder, field.name, err)
		}
	}
	if event.Amount <= 0 {
		return provider.Order{}, fmt.Errorf("%w: amount is %d and must be positive", errInvalidOrder, event.Amount)
	}
	currency, err := money.Currency(event.Currency)
	if err != nil {
		return provider.Order{}, fmt.Errorf("%w: %w", errInvalidOrder, err)
	}
	if len(key) > 0 && string(key) != event.OrderID {
		return provider.Order{}, errKeyMismatch
	}
	return provider.Order{
		ID: event.OrderID, CustomerID: event.CustomerID, Amount: event.Amount, Currency: currency,
		PaymentMethod: strings.TrimSpace(event.PaymentMethod),
	}, nil
}
