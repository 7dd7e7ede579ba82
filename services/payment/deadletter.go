package payment

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/money"
	"example.com/payonce/internal/retrytopic"
	"example.com/payonce/internal/telemetry"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

// Cancel fails the payment of a discarded record, so that it is never charged.
// It returns Succeeded if the payment turns out to be charged, and Unsettled while
// the provider is processing it. Neither a pause nor the breaker holds it up.
func (s *Service) Cancel(ctx context.Context, record *kgo.Record) (retrytopic.Outcome, error) {
	return s.operate(ctx, record, attempt.discard)
}

// LookUp settles the record's payment if the provider has settled it, and starts
// no charge. Neither a pause nor the breaker holds it up.
func (s *Service) LookUp(ctx context.Context, record *kgo.Record) (retrytopic.Outcome, error) {
	return s.operate(ctx, record, attempt.lookUp)
}

func (a attempt) discard(ctx context.Context, order provider.Order) (payment, error) {
	p, err := a.ledger.open(ctx, order)
	if err != nil || p.settled() {
		return p, err
	}
	return a.fail(ctx, p, codeDiscarded)
}

func (a attempt) lookUp(ctx context.Context, order provider.Order) (payment, error) {
	p, found, err := a.ledger.find(ctx, order.ID)
	if found && p.order() != order {
		return payment{}, errConflict
	}
	if err != nil || p.settled() || p.IntentID == "" {
		return p, err
	}
	intent, err := a.provider.Retrieve(ctx, p.IntentID)
	if err != nil {
		return p, err
	}
	if intent.State == provider.IntentOpen {
		return p, nil
	}
	return a.settleAs(ctx, p, intent)
}

func (s *Service) operate(
	ctx context.Context, record *kgo.Record, do func(attempt, context.Context, provider.Order) (payment, error),
) (retrytopic.Outcome, error) {
	var p payment
	order, err := s.readOrder(ctx, record)
	if err == nil {
		pass := &pass{service: s, orderID: order.ID, operator: true}
		p, err = do(attempt{ledger: s.ledger, provider: pass, topic: s.deps.Chain.DeadLetters}, telemetry.WithOrderID(ctx, order.ID), order)
	}
	switch {
	case unusable(err):
		return retrytopic.Unrelated, nil
	case err != nil && !errors.Is(err, errProcessing):
		return retrytopic.Unsettled, err
	case p.Status == statusPaid:
		return retrytopic.Succeeded, nil
	case p.Status == statusFailed:
		return retrytopic.Failed, nil
	default:
		return retrytopic.Unsettled, nil
	}
}

// unusable reports whether err says that a record stands for no payment.
func unusable(err error) bool {
	route, _ := classify(err)
	return route == routeDeadLetter
}

// Describe says what a record holds, without asking the provider. It fails only
// while the registry or the database is away.
func (s *Service) Describe(ctx context.Context, record *kgo.Record) (retrytopic.Summary, error) {
	event, err := s.decode(ctx, record)
	if unusable(err) {
		return retrytopic.Summary{}, nil
	}
	if err != nil {
		return retrytopic.Summary{}, err
	}

	order, err := checkOrder(event, record.Key)
	if err != nil {
		// Its fields may be of any length.
		for _, field := range []*string{&event.OrderID, &event.CustomerID, &event.Currency, &event.PaymentMethod} {
			*field = text.Clean(*field, maxFieldBytes)
		}
		summary := retrytopic.Summary{ID: event.OrderID, CreatedAt: event.CreatedAt, Content: event}
		// Totals per currency count only what could be charged.
		if currency, err := money.Currency(event.Currency); err == nil && event.Amount > 0 {
			summary.Amount, summary.Currency = event.Amount, currency
		}
		return summary, nil
	}

	p, _, err := s.ledger.find(ctx, order.ID)
	if err != nil {
		return retrytopic.Summary{}, err
	}
	return retrytopic.Summary{
		ID: order.ID, Amount: order.Amount, Currency: order.Currency, CreatedAt: event.CreatedAt, Content: event,
		InDoubt: p.order() == order && p.inDoubt(),
	}, nil
}
