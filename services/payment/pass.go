package payment

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/codes"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
)

// operation names a call to the provider, in metrics and errors.
type operation string

const (
	opCreate   operation = "create"
	opConfirm  operation = "confirm"
	opRetrieve operation = "retrieve"
	opCancel   operation = "cancel"
	opProbe    operation = "probe"
	opSearch   operation = "search"
	opList     operation = "list"
	opAccount  operation = "account"
)

var errPaused = errors.New("charging is paused")

// unansweredError is a call that told us nothing about the payment. Unless it was
// rejected, it may have taken effect.
type unansweredError struct {
	op  operation
	err error
}

func (e *unansweredError) Error() string { return e.err.Error() }
func (e *unansweredError) Unwrap() error { return e.err }

// pass is the Provider as one attempt sees it: behind the gate, with a timeout,
// a span and a metric on each call. One goroutine uses it.
type pass struct {
	service  *Service
	orderID  string
	replay   bool
	seat     seat // of a replay
	operator bool // starts no charge, so neither a pause nor the breaker holds it
	stopping <-chan struct{}

	entered bool
	admission
	unread bool // the stored intent could not be read
}

func (p *pass) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	return p.call(ctx, opCreate, func(ctx context.Context) (provider.Intent, error) {
		intent, err := p.service.provider.Create(ctx, order)
		if decline, ok := errors.AsType[*provider.Decline](err); ok && decline.UnknownMethod && !p.service.binding.verified.Load() {
			// Until an intent has been made, the key is as likely to be wrong as the order.
			err = fmt.Errorf("%w (its account does not know the payment method, and has taken no order yet)", provider.ErrKeyRefused)
		}
		return intent, err
	})
}

func (p *pass) Confirm(ctx context.Context, intentID string, order provider.Order) (provider.Intent, error) {
	return p.call(ctx, opConfirm, func(ctx context.Context) (provider.Intent, error) {
		return p.service.provider.Confirm(ctx, intentID, order)
	})
}

func (p *pass) Retrieve(ctx context.Context, intentID string) (provider.Intent, error) {
	intent, err := p.call(ctx, opRetrieve, func(ctx context.Context) (provider.Intent, error) {
		return p.service.provider.Retrieve(ctx, intentID)
	})
	p.unread = err != nil
	return intent, err
}

func (p *pass) Cancel(ctx context.Context, intentID string) (provider.Intent, error) {
	return p.call(ctx, opCancel, func(ctx context.Context) (provider.Intent, error) {
		return p.service.provider.Cancel(ctx, intentID)
	})
}

func (p *pass) CancelDuplicate(ctx context.Context, intentID string) (provider.Intent, error) {
	return p.call(ctx, opCancel, func(ctx context.Context) (provider.Intent, error) {
		return p.service.finder.CancelDuplicate(ctx, intentID)
	})
}

func (p *pass) Search(ctx context.Context, orderID, cursor string) (page provider.Page, err error) {
	_, err = p.call(ctx, opSearch, func(ctx context.Context) (_ provider.Intent, err error) {
		page, err = p.service.finder.Search(ctx, orderID, cursor)
		return provider.Intent{}, err
	})
	return page, err
}

func (p *pass) List(ctx context.Context, since time.Time, cursor string) (page provider.Page, err error) {
	_, err = p.call(ctx, opList, func(ctx context.Context) (_ provider.Intent, err error) {
		page, err = p.service.finder.List(ctx, since, cursor)
		return provider.Intent{}, err
	})
	return page, err
}

func (p *pass) Account(ctx context.Context) (account string, err error) {
	identifier, ok := p.service.provider.(provider.Identifier)
	if !ok {
		return unnamedAccount, nil
	}
	_, err = p.call(ctx, opAccount, func(ctx context.Context) (_ provider.Intent, err error) {
		account, err = identifier.Account(ctx)
		return provider.Intent{}, err
	})
	return account, err
}

func (p *pass) Probe(ctx context.Context) error {
	_, err := p.call(ctx, opProbe, func(ctx context.Context) (provider.Intent, error) {
		return provider.Intent{}, p.service.provider.Probe(ctx)
	})
	return err
}

func (p *pass) call(ctx context.Context, op operation, do func(context.Context) (provider.Intent, error)) (provider.Intent, error) {
	if err := p.waitForTurn(ctx, op); err != nil {
		return provider.Intent{}, err
	}

	callCtx, span := tracing.StartSpan(ctx, "provider "+string(op))
	defer span.End()
	callCtx, cancel := context.WithTimeout(callCtx, p.service.cfg.ProviderTimeout)
	defer cancel()

	began := p.service.gate.now()
	intent, err := do(callCtx)
	if errors.Is(err, provider.ErrUnsendableAmount) {
		return provider.Intent{}, err // the provider was not asked
	}
	if err != nil && ctx.Err() != nil {
		return provider.Intent{}, ctx.Err() // we gave up, which says nothing about the provider
	}

	_, declined := errors.AsType[*provider.Decline](err)
	p.service.gate.update(func(now time.Time) {
		p.service.metrics.latency[op].Observe(now.Sub(began).Seconds())
		gate := p.service.gate
		switch {
		case err == nil && op == opRetrieve && intent.State != provider.IntentOpen && gate.breaker.suspect(p.orderID):
			gate.breaker.reset(now) // its confirm did arrive: only the reply was lost
		case err == nil, declined:
			gate.breaker.answered(now, op, began)
		case errors.Is(err, provider.ErrRateLimited):
			gate.throttle.limited(now, began)
		case errors.Is(err, provider.ErrBusy), errors.Is(err, provider.ErrNotFound), errors.Is(err, provider.ErrReplayedFailure):
			// Each is about this payment alone, and says nothing of an outage.
		default:
			err = &unansweredError{op: op, err: err}
		}
	})
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
		return provider.Intent{}, fmt.Errorf("%s: %w", op, err)
	}
	return intent, nil
}

// waitForTurn queues at the gate for an attempt's first call. Later calls wait
// only for the rate limit, ahead of the queue.
func (p *pass) waitForTurn(ctx context.Context, op operation) (err error) {
	gate := p.service.gate
	if !p.entered && !p.operator {
		p.admission, err = gate.enter(ctx, p.stopping, p.orderID, p.replay, p.seat)
		p.entered = err == nil
		return err
	}

	var wait time.Duration
	gate.update(func(now time.Time) {
		wait = gate.throttle.calls.wait(now)
		if p.operator {
			// Work on dead letters keeps to the replays' share too.
			wait = max(wait, gate.throttle.replays.wait(now))
		}
		switch {
		case wait > gate.throttle.horizon(now):
			err = fmt.Errorf("%w: try again shortly", provider.ErrRateLimited)
		case gate.paused && op == opConfirm:
			err = errPaused
		default:
			gate.throttle.take(now, p.replay || p.operator)
		}
	})
	if p.operator && errors.Is(err, provider.ErrRateLimited) && backoff.Sleep(ctx, wait/2) == nil {
		return p.waitForTurn(ctx, op) // no redelivery brings an operator's call back
	}
	if err != nil || wait == 0 {
		return err
	}
	if err = backoff.Sleep(ctx, wait); err == nil && op == opConfirm && gate.status().paused {
		return errPaused // since it began to wait
	}
	return err
}

// judge says where the record goes after this attempt has failed with err.
func (p *pass) judge(ctx context.Context, err error) (route, string) {
	route, cause := classifyUnlessEnded(ctx, err)
	if failure, ok := errors.AsType[*unansweredError](err); ok && p.ownFault(ctx, failure) {
		route = routeRetry
	}
	if route != routeWait {
		p.leave()
	}
	return route, cause
}

// ownFault reports whether an unanswered call is this payment's trouble, as
// against an outage. Only then does it cost the payment an attempt.
func (p *pass) ownFault(ctx context.Context, failure *unansweredError) bool {
	gate := p.service.gate
	var own, overdue bool
	gate.update(func(now time.Time) {
		own = gate.breaker.failed(now, p.orderID, failure.op, p.seen)
		overdue = gate.breaker.overdue(now, p.orderID)
	})
	// A search or a list can be down while payments that need neither get through.
	own = own && !p.trial && !errors.Is(failure, provider.ErrKeyRefused) && failure.op != opSearch && failure.op != opList
	return (own || overdue) && p.Probe(ctx) == nil
}

// leavesDoubt reports whether money may have moved unseen, now that this attempt has failed.
func (p *pass) leavesDoubt(before payment, route route, cause string, err error) bool {
	// An attempt that died after its confirm left no trace, which only reading the intent makes up for.
	if p.unread && (before.inDoubt() || route != routeWait) {
		return true
	}
	// These can strike anywhere, and so after the confirm.
	if cause == causeRowRefused || cause == retrytopic.CausePanic || cause == retrytopic.CauseError {
		return before.IntentID != ""
	}
	unanswered, _ := errors.AsType[*unansweredError](err)
	return cause == causeProcessing || cause == causeBusy && route != routeWait ||
		unanswered != nil && unanswered.op == opConfirm && cause != causeRejected
}

// leave is for an attempt that settled its payment or sent it on.
func (p *pass) leave() {
	gate := p.service.gate
	gate.update(func(time.Time) { gate.breaker.forget(p.orderID) })
}
