package payment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/metadata"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/telemetry"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

// This file, with salvage.go, is what the dead-letter store can ask of a payment: see deadletter.Work.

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
	return s.operate(ctx, record, false, attempt.sync)
}

// Resolve takes an operator's decision on a payment whose fate we cannot learn: the
// provider shows a charge that is not ours, or does not know our intent. What the
// provider does know comes first, so the outcome may not be the one that was asked for.
func (s *Service) Resolve(ctx context.Context, record *kgo.Record, decision deadletter.Resolution) (deadletter.Outcome, error) {
	return s.operate(ctx, record, true, func(a attempt, ctx context.Context, p payment) (payment, error) {
		return a.resolve(ctx, p, decision)
	})
}

// operate opens the payment of a dead letter, and calls do unless it is settled.
func (s *Service) operate(
	ctx context.Context, record *kgo.Record, byOperator bool, do func(attempt, context.Context, payment) (payment, error),
) (deadletter.Outcome, error) {
	var p payment
	event, err := s.decodeLetter(ctx, record, byOperator)
	var a attempt
	if err == nil {
		a, err = s.newAttempt(event, record, resilience.Request{Operator: true})
	}
	if err == nil {
		a.topic, ctx = s.deps.Chain.DeadLetters, telemetry.WithOrderID(ctx, a.order.ID)
		if p, err = s.ledger.open(ctx, a.order, a.dueAt); err == nil && !p.settled() {
			p, err = do(a, ctx, p)
		}
		if !p.settled() && p.Hold != "" && p.Phase == "" { // a letter that an earlier release stored
			_ = s.deps.DB.Write(ctx, func(tx *gorm.DB) error { return s.ledger.announceLetters(tx, []string{p.OrderID}) }) // or at the next look
		}
	}
	if err == nil || errors.Is(err, errProcessing) {
		return p.outcome(), nil
	}
	switch _, cause := classify(err); {
	case deadletter.RefusedOnSight(cause):
		return deadletter.Unrelated, nil
	case deadletter.NeedsOperator(cause):
		return deadletter.Unsettled, retrytopic.DeadLetter(cause, err)
	case cause == causeRowRefused && !byOperator:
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
func (s *Service) decodeLetter(ctx context.Context, record *kgo.Record, byOperator bool) (schemas.OrderCreated, error) {
	event, err := s.decode(ctx, record)
	if !schemas.IsRecordFault(err) {
		return event, err
	}
	guess, ok := s.guessOurs(record)
	if !ok {
		return event, err
	}
	if !byOperator {
		if _, opened, findErr := s.ledger.find(ctx, guess.OrderID); !opened {
			return event, cmp.Or(findErr, err)
		}
	}
	return guess, nil
}

func (s *Service) guessOurs(record *kgo.Record) (schemas.OrderCreated, bool) {
	guess, ok := s.orders.DecodeAsOurs(record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
	return guess, ok && guess.OrderID == string(record.Key)
}

// Describe says what a record holds, without asking the provider. It fails only
// while the registry or the database is away.
func (s *Service) Describe(ctx context.Context, record *kgo.Record) (deadletter.Summary, error) {
	event, err := s.decode(ctx, record)
	if schemas.IsRecordFault(err) {
		return s.describeUndecodable(ctx, record)
	}
	if err != nil {
		return deadletter.Summary{}, err
	}

	order, err := checkOrder(event, record.Key)
	if err != nil {
		// Its fields may be of any length.
		for _, field := range reflect.ValueOf(&event).Elem().Fields() {
			if field.Kind() == reflect.String {
				field.SetString(text.Clean(field.String(), maxFieldBytes))
			}
		}
		if metadata.Pairs(event.Metadata).Check() != nil {
			event.Metadata = nil
		}
		summary := deadletter.Summary{ID: event.OrderID, CreatedAt: event.DueAt(), Content: event}
		// Totals per currency count only what could be charged.
		if currency, err := money.Currency(event.Currency); err == nil && event.Amount > 0 {
			summary.Amount, summary.Currency = event.Amount, currency
		}
		return summary, nil
	}

	p, opened, err := s.ledger.find(ctx, order.ID)
	if err != nil {
		return deadletter.Summary{}, err
	}
	return deadletter.Summary{
		ID: order.ID, Amount: order.Amount, Currency: order.Currency, CreatedAt: event.DueAt(), Content: event,
		InDoubt: p.isFor(order) && (p.inDoubt() || p.IntentID != "" && !p.settled() && hadRowRefused(record)),
		Pending: !opened || p.isFor(order) && !p.settled(),
	}, nil
}

// describeUndecodable says only whether a discard would fail an order, as it does for our own event: see decodeLetter.
func (s *Service) describeUndecodable(ctx context.Context, record *kgo.Record) (deadletter.Summary, error) {
	event, ours := s.guessOurs(record)
	order, invalid := checkOrder(event, record.Key)
	if !ours || invalid != nil {
		return deadletter.Summary{}, nil //nolint:nilerr // An invalid order is an answer, not a failure.
	}
	p, opened, err := s.ledger.find(ctx, order.ID)
	return deadletter.Summary{Pending: !opened || p.isFor(order) && !p.settled()}, err
}

// hadRowRefused reports whether the ledger has refused a write for this record. That write may
// have been the result of a charge, or the mark of doubt itself.
func hadRowRefused(record *kgo.Record) bool {
	return slices.ContainsFunc(retrytopic.ParseHeaders(record.Headers).History, func(f retrytopic.Failure) bool { return f.Cause == causeRowRefused })
}

// Hold holds the orders and publishes their phase. Setup has no Service, and calls the function Hold, which publishes nothing.
func (s *Service) Hold(tx *gorm.DB, orderIDs []string) error {
	if err := Hold(tx, orderIDs); err != nil {
		return err
	}
	return s.ledger.announceLetters(tx, orderIDs)
}

// Release lifts the hold on orders, as part of the transaction that replays them.
func (s *Service) Release(tx *gorm.DB, orderIDs []string) error {
	if err := release(tx, orderIDs); err != nil {
		return err
	}
	return s.ledger.announceLetters(tx, orderIDs)
}

// Ended gives the outcome of each of the orders that is settled. It reads only the ledger.
func (s *Service) Ended(ctx context.Context, orderIDs []string) (map[string]deadletter.Outcome, error) {
	ended := map[string]deadletter.Outcome{}
	for ids := range slices.Chunk(orderIDs, idsPerStatement) {
		payments, err := read(s.deps.DB.WithContext(ctx), ids)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errLedger, err)
		}
		for id, p := range payments {
			if p.settled() {
				ended[id] = p.outcome()
			}
		}
	}
	return ended, nil
}

// Progress says how far the replays of these orders have come. It reads only the ledger.
func (s *Service) Progress(ctx context.Context, orderIDs []string) (map[string]deadletter.Progress, error) {
	// Behind an open breaker a replay makes no attempt, so the ledger shows nothing of the outage.
	outage := s.guard.Status().Breaker == resilience.BreakerOpen
	unanswered := []string{causeProviderError, causeTimeout, causeRejected, causeKeyRefused}
	progress := map[string]deadletter.Progress{}
	for ids := range slices.Chunk(orderIDs, idsPerStatement) {
		var payments []payment
		err := s.deps.DB.WithContext(ctx).Raw(`SELECT order_id, status, phase, hold, setbacks FROM payments WHERE order_id IN ?`, ids).Scan(&payments).Error
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errLedger, err)
		}
		for _, p := range payments {
			failed := p.failedAttempts()
			at := deadletter.Progress{Outcome: p.outcome(), HandedOver: p.waiting(), Retried: failed.Spent.Replays > 0, Held: p.Hold != ""}
			if last := failed.last(); outage {
				at.UnansweredAt = s.clock.Now()
			} else if !at.Retried && slices.Contains(unanswered, last.Cause) {
				at.UnansweredAt = last.At
			}
			progress[p.OrderID] = at
		}
	}
	return progress, nil
}

// Paused reports whether charging is paused.
func (s *Service) Paused() bool { return s.guard.Status().Paused }

func (p payment) outcome() deadletter.Outcome {
	switch p.Status {
	case statusPaid:
		return deadletter.Succeeded
	case statusFailed:
		return deadletter.Failed
	default:
		return deadletter.Unsettled
	}
}
