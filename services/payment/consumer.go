package payment

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"runtime/debug"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/telemetry"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
	"example.com/payonce/txkafka"
)

// Handle charges the order in msg, from any topic of the chain. Its error tells
// package retrytopic where the record goes.
func (s *Service) Handle(msg *message.Message) error {
	growStack()
	return s.handle(msg.Context(), txkafka.RecordOf(msg))
}

// growStack gives the goroutine the stack that an attempt needs, in one step. Watermill starts each handler
// on a small one, which Go would otherwise double several times, copying every frame each time.
//
//go:noinline
func growStack() {
	var room [20 << 10]byte
	runtime.KeepAlive(&room)
}

func (s *Service) handle(ctx context.Context, record *kgo.Record) error {
	stopping := txkafka.Stopping(ctx)
	var event schemas.OrderCreated
	err := s.ledger.monitor.Wait(ctx)
	if err == nil {
		event, err = s.decode(ctx, record)
	}
	if err == nil {
		err = checkDue(event, s.clock.Now())
	}
	var a attempt
	if err == nil {
		a, err = s.newAttempt(event, record, resilience.Request{Stopping: stopping})
	}
	if err == nil && len(record.Key) == 0 {
		var unlock func()
		if unlock, err = s.keyless.lock(ctx, stopping, a.topic+" "+a.order.ID); err == nil {
			defer unlock()
		}
	}
	if err != nil {
		route, cause := classifyUnlessEnded(ctx, err)
		return s.counted(retrytopic.Error{Route: route, Cause: cause, Err: err})
	}
	ctx = telemetry.WithOrderID(ctx, a.order.ID)

	p, err := s.run(ctx, a, record)
	if errors.Is(err, errPruned) && a.isPrunedRepeat(ctx) {
		s.metrics.pruned.Inc()
		err = nil
	}
	if err != nil {
		return s.counted(s.failures.note(ctx, a, p, a.routeFailure(ctx, err)))
	}
	a.provider.caller.Done()
	s.failures.settled(p.OrderID)
	if p.settled() {
		s.log.LogAttrs(ctx, slog.LevelDebug, "payment is settled", slog.String("status", string(p.Status)))
	}
	return nil
}

// run makes the attempt. It turns a panic into an error, so that its order is marked and held like any other.
func (s *Service) run(ctx context.Context, a attempt, record *kgo.Record) (p payment, err error) {
	defer func() {
		if value := recover(); value != nil {
			panicked := middleware.RecoveredPanicError{V: value, Stacktrace: string(debug.Stack())}
			if p, err = s.ledger.open(ctx, a.order, a.dueAt); err == nil {
				err = panicked
			}
		}
	}()
	switch {
	case recovery.Resent(record.Headers):
		return a.chargeResent(ctx, s.deps.MaxResendAge)
	case a.replay: // a cached answer could miss that the replay has lifted the hold
		return a.charge(ctx)
	default:
		return s.duplicates.charge(ctx, a)
	}
}

func (s *Service) counted(failure retrytopic.Error) error {
	s.metrics.failedAttempts.WithLabelValues(string(failure.Route), failure.Cause).Inc()
	return &failure
}
