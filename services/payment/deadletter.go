package payment

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/telemetry"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

// Cancel fails the payment of a discarded record, so that it is never charged.
// It returns Succeeded if the payment turns out to be charged, and Unsettled while
// the provider is processing it. Neither a pause nor the breaker holds it up.
//
// If only a person can end the payment, Cancel and LookUp fail with a
// retrytopic.DeadLetter that gives the cause.
func (s *Service) Cancel(ctx context.Context, record *kgo.Record) (deadletter.Outcome, error) {
	return s.operate(ctx, record, true, attempt.discard)
}

// LookUp settles the record's payment if the provider has settled it, and starts
// no charge. Neither a pause nor the breaker holds it up.
func (s *Service) LookUp(ctx context.Context, record *kgo.Record) (deadletter.Outcome, error) {
	return s.operate(ctx, record, false, attempt.lookUp)
}

func (a attempt) discard(ctx context.Context, p payment) (payment, error) {
	p, intent, err := a.resolveIntent(ctx, p, resolveOptions{look: true, create: true})
	if p.settled() || err != nil && !createRefused(err) {
		return p, err
	}
	if err == nil && intent.State != provider.IntentOpen {
		if intent.State == provider.IntentCanceled && a.word != nil {
			// The provider may not know this intent at all, and then it cannot be cancelled.
			if p, err = a.ledger.noteFailure(ctx, p, codeDiscarded); err != nil || p.settled() {
				return p, err
			}
		}
		return a.settleAs(ctx, p, intent)
	}
	return a.fail(ctx, p, codeDiscarded)
}

func (a attempt) lookUp(ctx context.Context, p payment) (payment, error) {
	p, intent, err := a.resolveIntent(ctx, p, resolveOptions{look: true})
	switch {
	case err != nil || p.settled() || intent.ID == "":
		return p, err
	case intent.State != provider.IntentOpen:
		return a.settleAs(ctx, p, intent)
	case intent.DeclineCode != "" || p.setbacks().last().Cause == causeProcessing:
		// An intent that was processing is open again only because its charge failed.
		return a.fail(ctx, p, cmp.Or(intent.DeclineCode, intent.LastError, codeDeclined))
	}
	return p, nil
}

// operate opens the payment of a dead letter, and calls do unless it is settled.
func (s *Service) operate(
	ctx context.Context, record *kgo.Record, byPerson bool, do func(attempt, context.Context, payment) (payment, error),
) (deadletter.Outcome, error) {
	var p payment
	event, err := s.decodeLetter(ctx, record, byPerson)
	var a attempt
	if err == nil {
		a, err = s.newAttempt(event, record, &pass{operator: true})
	}
	if err == nil {
		a.topic, ctx = s.deps.Chain.DeadLetters, telemetry.WithOrderID(ctx, a.order.ID)
		if p, err = s.ledger.open(ctx, a.order); err == nil && !p.settled() {
			p, err = do(a, ctx, p)
		}
	}
	if err == nil || errors.Is(err, errProcessing) {
		return p.outcome(), nil
	}
	switch _, cause := classify(err); {
	case deadletter.RefusedOnSight(cause):
		return deadletter.Unrelated, nil
	case cause == causeChargedElsewhere, cause == causeUnknownIntent:
		return deadletter.Unsettled, retrytopic.DeadLetter(cause, err)
	case cause == causeRowRefused && !byPerson:
		// The reconciler would take an error for an outage, and stop short of the other letters.
		s.log.WarnContext(ctx, "the ledger refuses the row of a dead letter's payment", "error", err)
		return deadletter.Unsettled, nil
	default:
		return deadletter.Unsettled, err
	}
}

// decodeLetter also reads our own event under a schema id that the registry has
// lost or withholds, so that its order can be ended. No charge ever rests on such a
// guess, and only a person's action opens a payment for one.
func (s *Service) decodeLetter(ctx context.Context, record *kgo.Record, byPerson bool) (schemas.OrderCreated, error) {
	event, err := s.decode(ctx, record)
	if !schemas.OneRecord(err) {
		return event, err
	}
	guess, ok := s.orders.DecodeAsOurs(record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
	if !ok || guess.OrderID != string(record.Key) {
		return event, err
	}
	if !byPerson {
		if _, opened, findErr := s.ledger.find(ctx, guess.OrderID); !opened {
			return event, cmp.Or(findErr, err)
		}
	}
	return guess, nil
}

// Describe says what a record holds, without asking the provider. It fails only
// while the registry or the database is away.
func (s *Service) Describe(ctx context.Context, record *kgo.Record) (deadletter.Summary, error) {
	event, err := s.decode(ctx, record)
	if schemas.OneRecord(err) {
		return deadletter.Summary{}, nil
	}
	if err != nil {
		return deadletter.Summary{}, err
	}

	order, err := checkOrder(event, record.Key)
	if err != nil {
		// Its fields may be of any length.
		for _, field := range []*string{&event.OrderID, &event.CustomerID, &event.Currency, &event.PaymentMethod} {
			*field = text.Clean(*field, maxFieldBytes)
		}
		summary := deadletter.Summary{ID: event.OrderID, CreatedAt: event.CreatedAt, Content: event}
		// Totals per currency count only what could be charged.
		if currency, err := money.Currency(event.Currency); err == nil && event.Amount > 0 {
			summary.Amount, summary.Currency = event.Amount, currency
		}
		return summary, nil
	}

	p, _, err := s.ledger.find(ctx, order.ID)
	if err != nil {
		return deadletter.Summary{}, err
	}
	return deadletter.Summary{
		ID: order.ID, Amount: order.Amount, Currency: order.Currency, CreatedAt: event.CreatedAt, Content: event,
		InDoubt: p.isFor(order) && (p.inDoubt() || p.IntentID != "" && !p.settled() && wasRefused(record)),
	}, nil
}

// wasRefused reports whether the ledger has refused a write for this record. That write may
// have been the result of a charge, or the mark of doubt itself.
func wasRefused(record *kgo.Record) bool {
	return slices.ContainsFunc(retrytopic.ParseHeaders(record.Headers).History, func(f retrytopic.Failure) bool { return f.Cause == causeRowRefused })
}
