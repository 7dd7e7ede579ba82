package payment

import (
	"context"
	"log/slog"
	"runtime/debug"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/telemetry"
	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

// Handle charges the order in msg, from any topic of the chain. Its error tells
// package retrytopic where the record goes.
func (s *Service) Handle(msg *message.Message) error {
	switch route, cause, err := s.handle(msg.Context(), txkafka.RecordOf(msg)); {
	case err == nil:
		return nil
	case route == routeDeadLetter:
		return retrytopic.DeadLetter(cause, err)
	case route == routeRetry:
		return retrytopic.Retry(cause, err)
	default:
		return retrytopic.Wait(err)
	}
}

func (s *Service) handle(ctx context.Context, record *kgo.Record) (route, string, error) {
	// The pass is the provider, behind the pause, the breaker and the rate limit.
	pass := &pass{stopping: txkafka.Stopping(ctx)}
	event, err := s.decode(ctx, record)
	var a attempt
	if err == nil {
		a, err = s.newAttempt(event, record, pass)
	}
	if err == nil && len(record.Key) == 0 {
		var unlock func()
		if unlock, err = s.keyless.lock(ctx, pass.stopping, a.topic+" "+a.order.ID); err == nil {
			defer unlock()
		}
	}
	if err != nil {
		route, cause := classifyUnlessEnded(ctx, err)
		s.metrics.setbacks.WithLabelValues(string(route), cause).Inc()
		return route, cause, err
	}
	ctx = telemetry.WithOrderID(ctx, a.order.ID)

	p, err := s.makeAttempt(ctx, a, record)
	if err == nil {
		pass.leave()
		s.unstoredDoubts.Delete(p.OrderID)
		s.log.LogAttrs(ctx, slog.LevelDebug, "payment is settled", slog.String("status", string(p.Status)))
		return "", "", nil
	}

	route, cause := pass.judge(ctx, err)
	f := s.storeFailure(ctx, p, a, failure{route, cause, err})
	s.metrics.setbacks.WithLabelValues(string(f.route), f.cause).Inc()
	return f.route, f.cause, f.err
}

// makeAttempt turns a panic into an error, so that its order is marked and held like any other.
func (s *Service) makeAttempt(ctx context.Context, a attempt, record *kgo.Record) (p payment, err error) {
	defer func() {
		if value := recover(); value != nil {
			panicked := middleware.RecoveredPanicError{V: value, Stacktrace: string(debug.Stack())}
			if p, err = s.ledger.open(ctx, a.order); err == nil {
				err = panicked
			}
		}
	}()
	switch {
	case recovery.Resent(record.Headers):
		return s.chargeResent(ctx, a)
	case a.provider.replay: // it must see that its hold has been lifted
		return a.charge(ctx)
	default:
		return s.runs.charge(ctx, a)
	}
}

// becomesLetter reports whether a failure sends a good order from a topic to the dead letters.
func (s *Service) becomesLetter(topic string, route route, cause string) bool {
	return route == routeRetry && s.deps.Chain.LastTry(topic) || route == routeDeadLetter && !deadletter.RefusedOnSight(cause)
}
