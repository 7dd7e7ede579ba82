package payment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

// This file, with the *_recovery.go files, is what `payonce recover` can ask of the payment service: see recovery.Ledger.

const (
	// recoveryTopic stands where a payment shows the topic on which it was settled.
	recoveryTopic = "recover"
	// maxFailuresInARow ends a recovery when the provider is down. A 429 is waited out.
	maxFailuresInARow = 8
)

// Recovery is the service's part in `payonce recover`. Do not Run a service that is used for it.
func (s *Service) Recovery() recovery.Ledger {
	return ledgerRecovery{ledgerTable{s.ledger, s.orders}, s}
}

// RecoveryWork is the service as the dead letters of a recovery see it.
func (s *Service) RecoveryWork() deadletter.Work { return restoredWork{s} }

type restoredWork struct{ *Service }

// Hold takes in an order that has been replayed, since the letter that is put back may be the end of that replay.
func (w restoredWork) Hold(tx *gorm.DB, orderIDs []string) error {
	if err := updateAll(tx, holdAllSQL, orderIDs); err != nil {
		return err
	}
	return w.ledger.announceLetters(tx, orderIDs)
}

type ledgerRecovery struct {
	ledgerTable
	service *Service
}

func (r ledgerRecovery) Store() recovery.Store { return r.service.store }

func (r ledgerRecovery) Deployment() string { return r.service.binding.deployment }

func (r ledgerRecovery) Check(event schemas.OrderCreated, key []byte) (schemas.OrderCreated, bool) {
	order, err := checkOrder(event, key)
	checked := newPayment(order).event(event.CreatedAt)
	checked.NotBefore = event.NotBefore
	return checked, err == nil
}

func (r ledgerRecovery) CheckCommand(command schemas.PaymentCommand, orderID string) (schemas.PaymentCommand, bool) {
	command.Type = schemas.CommandType(strings.ToLower(strings.TrimSpace(string(command.Type))))
	return command, checkCommand(command, orderID) == nil
}

func (r ledgerRecovery) ChargesInOneCall() bool { return r.calls().chargesInOneCall() }

func (r ledgerRecovery) calls() *guardedProvider {
	return r.service.guardedProvider(resilience.Request{Operator: true})
}

func (r ledgerRecovery) CompareWithProvider(ctx context.Context, since time.Time) (*recovery.Alarm, error) {
	return patiently(ctx, func() (*recovery.Alarm, error) {
		// Under a key for another account, a recovery would find no intents and believe it.
		if _, _, err := r.service.binding.check(ctx, r.calls()); err != nil {
			return nil, err
		}
		return r.service.providerCheck.compare(ctx, r.calls(), since)
	})
}

func (r ledgerRecovery) ListIntents(ctx context.Context, since time.Time, visit func([]provider.Intent) error) error {
	list := r.calls().listing(since)
	if list == nil {
		return nil
	}
	refundedAsExtra, err := r.refundedAsExtra(ctx, since)
	if err != nil {
		return err
	}
	for cursor := ""; ; {
		page, err := patiently(ctx, func() (provider.Page, error) { return list(ctx, cursor) })
		if err == nil {
			err = r.markGivenBack(ctx, page.Intents, refundedAsExtra)
		}
		if err != nil {
			return err
		}
		if err := visit(page.Intents); err != nil || page.Next == "" {
			return err
		}
		cursor = page.Next
	}
}

func (r ledgerRecovery) ListRefunds(ctx context.Context, since time.Time, byHand bool, visit func(string, provider.Refund) error) error {
	if !r.calls().canRefund() {
		return nil
	}
	return eachListed(ctx, since, r.calls().ListRefunds, func(refund provider.Refund) error {
		orderID, err := refund.OrderID, error(nil)
		switch {
		case extraRefundNumber(refund, r.Deployment()) > 0:
			return nil
		case refund.Deployment == r.Deployment():
		case refund.Deployment != "" || !byHand:
			return nil
		default:
			orderID, err = r.orderOfHandRefund(ctx, refund)
		}
		return cmp.Or(err, visit(orderID, refund))
	})
}

// orderOfHandRefund is "" for a failed order, whose charges are all extra ones.
func (r ledgerRecovery) orderOfHandRefund(ctx context.Context, refund provider.Refund) (string, error) {
	orderID, err := r.orderOfIntent(ctx, refund.IntentID)
	if err != nil || text.Check(orderID, maxFieldBytes) != nil {
		return "", err
	}
	if p, _, err := r.ledger.find(ctx, orderID); err != nil || p.Status == statusFailed {
		return "", err
	}
	return orderID, nil
}

func (r ledgerRecovery) ListDisputes(ctx context.Context, since time.Time, visit func(string, provider.Dispute) error) error {
	if !r.calls().canListDisputes() {
		return nil
	}
	return eachListed(ctx, since, r.calls().ListDisputes, func(dispute provider.Dispute) error {
		orderID, err := r.orderOfIntent(ctx, dispute.IntentID)
		return cmp.Or(err, visit(orderID, dispute))
	})
}

func eachListed[T any](ctx context.Context, since time.Time, list func(context.Context, provider.Query, string) ([]T, string, error), visit func(T) error) error {
	return eachPage(func(cursor string) (page []T, next string, err error) {
		next, err = patiently(ctx, func() (next string, err error) {
			page, next, err = list(ctx, provider.Query{Since: since}, cursor)
			return next, err
		})
		return page, next, err
	}, visit)
}

// orderOfIntent asks the provider, since the ledger has no index by intent. It is "" for an intent that is no order's.
func (r ledgerRecovery) orderOfIntent(ctx context.Context, intentID string) (string, error) {
	if intentID == "" {
		return "", nil
	}
	intent, err := patiently(ctx, func() (provider.Intent, error) { return r.calls().Retrieve(ctx, intentID) })
	if errors.Is(err, provider.ErrNotFound) {
		return "", nil
	}
	return intent.OrderID, err
}

func (r ledgerRecovery) FailDuplicate(ctx context.Context, order recovery.Order) (recovery.Outcome, error) {
	p, err := patiently(ctx, func() (payment, error) {
		a, err := r.service.attemptAt(order, nil)
		if err != nil {
			return payment{}, err
		}
		a.provider, a.topic = r.calls(), recoveryTopic
		p, err := a.ledger.open(ctx, a.order, a.dueAt)
		if err != nil || p.settled() {
			return p, err
		}
		return a.abandon(ctx, p, recovery.CodeDuplicateRequest, p.LookFirst || p.Replayed)
	})
	if _, elsewhere := errors.AsType[*elsewhereError](err); elsewhere || errors.Is(err, errProcessing) {
		err = recovery.ErrMayBeCharged
	} else if errors.Is(err, errUnknownCharge) {
		err = recovery.ErrUndecided
	}
	return p.row().Outcome, err
}

// patiently repeats a call through the provider's passing troubles.
func patiently[T any](ctx context.Context, call func() (T, error)) (T, error) {
	for tries, failures := 1, 0; ; tries++ {
		answer, err := call()
		_, inconclusive := errors.AsType[*resilience.InconclusiveError](err)
		switch {
		case errors.Is(err, provider.ErrRateLimited):
		case inconclusive || errors.Is(err, provider.ErrBusy) || errors.Is(err, errCreateRunning) || errors.Is(err, errSuperseded):
			if failures++; failures == maxFailuresInARow {
				return answer, fmt.Errorf("the provider is needed, and fails: %w", err)
			}
		default:
			return answer, err
		}
		if err := backoff.Sleep(ctx, max(backoff.Delay(tries), provider.RetryAfter(err))); err != nil {
			return answer, err
		}
	}
}
