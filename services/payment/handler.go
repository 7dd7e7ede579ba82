package payment

import (
	"context"
	"log/slog"
	"strings"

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
	order, err := s.readOrder(ctx, record)
	if err != nil {
		route, cause := classify(err)
		s.metrics.setbacks.WithLabelValues(string(route), cause).Inc()
		return route, cause, err
	}
	ctx = telemetry.WithOrderID(ctx, order.ID)
	topic := strings.TrimPrefix(record.Topic, s.deps.Kafka.Prefix)
	// The pass is the provider, behind the pause, the breaker and the rate limit.
	pass := &pass{
		service: s, orderID: order.ID, stopping: txkafka.Stopping(ctx),
		replay: retrytopic.TrailOf(record.Headers).Replays > 0,
	}

	p, err := attempt{ledger: s.ledger, provider: pass, topic: topic}.charge(ctx, order)
	if err == nil {
		pass.leave()
		s.log.LogAttrs(ctx, slog.LevelDebug, "payment is settled", slog.String("status", string(p.Status)))
		return "", "", nil
	}

	route, cause := pass.judge(ctx, err)
	s.metrics.setbacks.WithLabelValues(string(route), cause).Inc()
	s.noteSetback(ctx, p, topic, cause, err, pass.leavesDoubt(p, route, cause, err))
	return route, cause, err
}
