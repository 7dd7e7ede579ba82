package payment

import (
	"context"
	"log/slog"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/retrytopic"
	"example.com/payonce/internal/telemetry"
	"example.com/payonce/internal/txkafka"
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
	if err != nil {
		route, cause := classify(err)
		s.metrics.setbacks.WithLabelValues(string(route), cause).Inc()
		return route, cause, err
	}
	ctx = telemetry.WithOrderID(ctx, a.order.ID)

	var p payment
	if retrytopic.Resent(record.Headers) {
		p, err = s.chargeResent(ctx, a)
	} else {
		p, err = a.charge(ctx)
	}
	if err == nil {
		pass.leave()
		s.log.LogAttrs(ctx, slog.LevelDebug, "payment is settled", slog.String("status", string(p.Status)))
		return "", "", nil
	}

	route, cause := pass.judge(ctx, err)
	if p.Hold == "" {
		s.noteSetback(ctx, p, a, cause, err, pass.leavesDoubt(p, route, cause, err))
		if s.becomesLetter(a.topic, route, cause) {
			// The mark comes before the hop, so no copy of the record finds a letter without it.
			if _, holdErr := s.ledger.hold(ctx, p, cause); holdErr != nil {
				route, cause, err = routeWait, causeDatabase, holdErr
			}
		}
	}
	s.metrics.setbacks.WithLabelValues(string(route), cause).Inc()
	return route, cause, err
}

// becomesLetter reports whether a failure sends a good order from a topic to the dead letters.
func (s *Service) becomesLetter(topic string, route route, cause string) bool {
	return route == routeRetry && s.deps.Chain.LastTry(topic) || route == routeDeadLetter && !retrytopic.RefusedOnSight(cause)
}
