// Package retry runs the consumers of the retry topics, and the dead letters at the end of that chain.
//
// It only wires parts together. Package retrytopic moves a record from one topic to the next, package deadletter
// keeps the dead letters, and the payment service, as [Work], makes the attempts.
package retry

import (
	"context"
	"errors"
	"log/slog"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

// Work is what the records on the retry topics ask for. Every method must be safe to repeat and to run concurrently.
type Work interface {
	// Handle makes one attempt. Its error says where the record goes next: see package retrytopic.
	Handle(msg *message.Message) error
	// Salvage is a retrytopic.SalvageFunc.
	Salvage(ctx context.Context, record *kgo.Record, cause string) (key, value []byte, err error)

	deadletter.Work
}

// Deps are the parts that the service runs on.
type Deps struct {
	DB      *database.DB
	Kafka   kafka.Config
	Chain   retrytopic.Chain
	Tuning  txkafka.Tuning
	Work    Work
	Monitor *recovery.Monitor // the payment service's
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Service runs the consumers that Config.Consumers names.
type Service struct {
	retries     map[string]*kafka.ChainConsumer // by topic
	deadLetters *deadletter.Service             // nil without the dlq consumer
}

// New checks the settings and the tables. Nothing is consumed until Run.
func New(ctx context.Context, cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if err := deps.Chain.Validate(); err != nil {
		return nil, err
	}
	if len(deps.Chain.Listed().Retries) == 0 {
		return nil, errors.New("the retry service needs at least one retry topic")
	}
	chosen, err := selectConsumers(cfg.Consumers, deps.Chain)
	if err != nil {
		return nil, err
	}

	s := &Service{retries: map[string]*kafka.ChainConsumer{}}
	if chosen.deadLetters {
		s.deadLetters, err = deadletter.New(ctx, cfg.Config, deadletter.Deps{
			DB: deps.DB, Kafka: deps.Kafka, Chain: deps.Chain, Work: deps.Work, Monitor: deps.Monitor,
			OnGap: deps.Kafka.ReportGap, Logger: deps.Logger, Metrics: deps.Metrics,
		})
		if err != nil {
			return nil, err
		}
	}
	for _, topic := range chosen.retryTopics {
		s.retries[topic], err = kafka.NewChainConsumer(kafka.ConsumerConfig{
			Kafka: deps.Kafka, Group: topic, Salvage: deps.Work.Salvage, KeepCause: deadletter.RefusedOnSight,
			Tuning: deps.Tuning, Logger: deps.Logger, Metrics: deps.Metrics,
		}, deps.Chain, topic, deps.handle)
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// handle makes one attempt, and a second if the first met a hold that an older process should have lifted.
func (d Deps) handle(msg *message.Message) error {
	failure := d.Work.Handle(msg)
	if failure == nil {
		return nil
	}
	if route, _ := retrytopic.Classify(failure); route != retrytopic.RouteDeadLetter {
		return failure
	}
	switch released, err := deadletter.ReleaseOldReplay(msg.Context(), d.DB, d.Work, txkafka.RecordOf(msg)); {
	case released:
		return d.Work.Handle(msg)
	case err != nil && !database.Refused(err):
		return retrytopic.Wait(err)
	}
	return failure
}

// Mount adds a ready check for each consumer, and the dead-letter routes if this process runs the dlq consumer.
func (s *Service) Mount(srv *httpserve.Server) {
	for topic, consumer := range s.retries {
		srv.AddReadyCheck(topic, consumer.Ready)
	}
	if s.deadLetters != nil {
		s.deadLetters.Mount(srv)
	}
}

// Run works until ctx ends, and waits out any outage.
func (s *Service) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, consumer := range s.retries {
		group.Go(func() error { return consumer.Run(ctx) })
	}
	if s.deadLetters != nil {
		group.Go(func() error { return s.deadLetters.Run(ctx) })
	}
	return group.Wait()
}
