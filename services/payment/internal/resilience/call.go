package resilience

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/codes"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/provider"
)

// InconclusiveError is a call that told us nothing about the payment. Unless it was
// rejected, it may have taken effect.
type InconclusiveError struct {
	Op  Operation
	Err error
}

func (e *InconclusiveError) Error() string { return e.Err.Error() }
func (e *InconclusiveError) Unwrap() error { return e.Err }

// Caller makes the calls of one attempt at a payment. One goroutine uses it.
type Caller struct {
	guard   *Guard
	request Request

	entered bool
	admission
}

// NewCaller waits for nothing: that happens in its first Call.
func (g *Guard) NewCaller(request Request) *Caller { return &Caller{guard: g, request: request} }

// Call waits for the caller's turn, runs fn with a timeout and a span, and tells the breaker and the
// rate limiter how it went. An error that says nothing about the payment comes back as an *InconclusiveError.
func Call[T any](ctx context.Context, c *Caller, op Operation, fn func(context.Context) (T, error)) (none T, err error) {
	if err := c.waitForTurn(ctx, op); err != nil {
		return none, err
	}

	callCtx, span := tracing.StartSpan(ctx, "provider "+string(op))
	defer span.End()
	callCtx, cancel := context.WithTimeout(callCtx, c.guard.cfg.Timeout)
	defer cancel()

	began := c.guard.cfg.Now()
	answer, err := fn(callCtx)
	if errors.Is(err, provider.ErrUnsendableAmount) {
		return none, err // the provider was not asked
	}
	if err != nil && ctx.Err() != nil {
		return none, ctx.Err() // we gave up, which says nothing about the provider
	}
	if err = c.record(op, began, err); err != nil {
		span.SetStatus(codes.Error, err.Error())
		return none, fmt.Errorf("%s: %w", op, err)
	}
	return answer, nil
}

func (c *Caller) record(op Operation, began time.Time, err error) error {
	g := c.guard
	_, declined := errors.AsType[*provider.Decline](err)
	g.update(func(now time.Time) {
		g.cfg.Observe(op, now.Sub(began))
		switch {
		case err == nil, declined:
			g.breaker.answered(now, op, began)
			g.limiter.passed(now, began)
			g.health.answered(now, op, true)
		case errors.Is(err, provider.ErrRateLimited):
			g.limiter.limited(now, began)
			g.limiter.hold(now, provider.RetryAfter(err))
			g.health.answered(now, op, false)
		// Each of the next three is about this payment alone, and says nothing of an outage.
		case errors.Is(err, provider.ErrBusy), errors.Is(err, provider.ErrNotFound):
			g.health.answered(now, op, false)
		case errors.Is(err, provider.ErrReplayedFailure):
		default:
			g.health.failed(now, op, c.request.OrderID, err)
			err = &InconclusiveError{Op: op, Err: err}
		}
	})
	return err
}

// rest keeps this payment from its next call.
func (c *Caller) rest(ctx context.Context, wait time.Duration) {
	select {
	case <-time.After(wait):
	case <-c.request.Stopping:
	case <-ctx.Done():
	}
}

// waitForTurn joins the queue for an attempt's first call. Later calls wait
// only for the rate limit, ahead of the queue.
func (c *Caller) waitForTurn(ctx context.Context, op Operation) (err error) {
	g, operator := c.guard, c.request.Operator
	if !c.entered && !operator {
		c.admission, err = g.enter(ctx, c.request)
		c.entered = err == nil
		return err
	}

	var wait time.Duration
	withinShare := operator && !c.request.StartUp
	g.update(func(now time.Time) {
		wait = g.limiter.calls.wait(now)
		if withinShare {
			// Work on dead letters keeps to the replays' share too.
			wait = max(wait, g.limiter.replays.wait(now))
		}
		switch {
		case wait > g.limiter.horizon(now):
			err = fmt.Errorf("%w: try again shortly", provider.ErrRateLimited)
		case g.paused && op.movesMoney():
			err = ErrPaused
		default:
			g.limiter.take(now, c.request.Replay || withinShare)
		}
	})
	// A record that is refused here is delivered again. An operator's call is not, so it goes on waiting.
	if operator && errors.Is(err, provider.ErrRateLimited) && backoff.Sleep(ctx, wait/2) == nil {
		return c.waitForTurn(ctx, op)
	}
	if err != nil || wait == 0 {
		return err
	}
	if err := backoff.Sleep(ctx, wait); err != nil {
		return err
	}
	// A pause or a Retry-After may have begun during the wait.
	var again bool
	g.update(func(now time.Time) { again = g.paused && op.movesMoney() || now.Before(g.limiter.heldUntil) })
	if again {
		return c.waitForTurn(ctx, op)
	}
	return nil
}

// RecordFailure counts an inconclusive call against the provider, and reports whether it is rather this payment's
// own trouble. Only then should it cost the payment an attempt. probe makes any read-only call: if
// that fails too, the provider is wholly down, so payments wait and none becomes a dead letter.
func (c *Caller) RecordFailure(ctx context.Context, failure *InconclusiveError, probe func(context.Context) error) (ownFault bool) {
	var own, overdue bool
	retryAfter := provider.RetryAfter(failure)
	c.guard.update(func(now time.Time) {
		own = c.guard.breaker.failed(now, c.request.OrderID, failure.Op, c.lastResponse)
		overdue = c.guard.breaker.overdue(now, c.request.OrderID)
		// In an outage a Retry-After holds every payment. Otherwise it may be meant for this
		// one alone, which could then stop all the others again and again.
		if c.guard.breaker.state(now) == BreakerOpen {
			c.guard.limiter.hold(now, retryAfter)
		}
	})
	c.rest(ctx, retryAfter)
	// A search or a list can be down while payments that need neither get through.
	own = own && !c.halfOpenRequest && !errors.Is(failure, provider.ErrKeyRefused) && failure.Op != Search && failure.Op != List
	if !own && !overdue {
		return false
	}
	_, err := Call(ctx, c, Probe, func(ctx context.Context) (struct{}, error) { return struct{}{}, probe(ctx) })
	return err == nil
}

// ConfirmArrived says that the payment's intent has moved on. If an earlier call got no answer, it
// was only the reply that was lost. So the provider does charge, and the breaker closes.
func (c *Caller) ConfirmArrived() {
	c.guard.update(func(now time.Time) {
		if c.guard.breaker.hasFailed(c.request.OrderID) {
			c.guard.breaker.reset(now)
			c.guard.health.answered(now, Confirm, true)
		}
	})
}

// Paused reports whether a call that moves money would fail with ErrPaused now.
func (c *Caller) Paused() bool { return c.guard.Status().Paused }

// Done forgets the payment's failures, once it is settled or has left for another topic.
func (c *Caller) Done() {
	c.guard.update(func(time.Time) { c.guard.breaker.forget(c.request.OrderID) })
}
