// Package retry consumes the retry topics and keeps the dead letters.
//
// Every record on the dead-letter topic is stored once, with its exact bytes, however often it is delivered. A stored
// letter is closed once: by a replay, a discard, a resolution or the reconciler, whichever comes first. An order has
// one open letter at most. The package knows nothing of payments; it reaches them only through [Work].
package retry

import (
	"context"
	"embed"
	"log/slog"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

//go:embed migrations
var migrations embed.FS

const serviceName = "retry"

// Work is what the records on the retry topics ask for. Every method must be safe to repeat and to run concurrently.
type Work interface {
	// Handle makes one attempt. Its error says where the record goes next: see package retrytopic.
	Handle(msg *message.Message) error
	// Salvage is a retrytopic.SalvageFunc.
	Salvage(ctx context.Context, record *kgo.Record, cause string) (key, value []byte, err error)
	// Cancel ends the work for good. It reports Succeeded when that comes too late, and Unrelated for a record
	// that stands for no work. An error made by retrytopic.DeadLetter says that only a person can end the work.
	Cancel(ctx context.Context, record *kgo.Record) (deadletter.Outcome, error)
	// LookUp settles work that has ended elsewhere. It starts nothing, and fails as Cancel does.
	LookUp(ctx context.Context, record *kgo.Record) (deadletter.Outcome, error)
	// Describe says what a record is about. It fails only for a passing fault.
	Describe(ctx context.Context, record *kgo.Record) (deadletter.Summary, error)
	// Resolve acts on a person's word, and reports the true outcome. That is Unsettled once an obstacle has been
	// declared unrelated. It refuses a word that the facts contradict with deadletter.ErrContradicted.
	Resolve(ctx context.Context, record *kgo.Record, r deadletter.Resolution) (deadletter.Outcome, error)
	// Ended gives the outcomes of those of the ids whose work has ended. It reads only the database.
	Ended(ctx context.Context, ids []string) (map[string]deadletter.Outcome, error)
	// Hold keeps Handle from doing this work, whatever record asks for it, until Release. Both write within tx.
	Hold(tx *gorm.DB, ids []string) error
	Release(tx *gorm.DB, ids []string) error
}

// Deps are the parts that the service runs on.
type Deps struct {
	DB      *database.DB
	Kafka   kafka.Config
	Chain   retrytopic.Chain
	Tuning  txkafka.Tuning
	Work    Work
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Service runs the consumers that Config.Consumers names.
type Service struct {
	retries map[string]*kafka.ChainConsumer // by topic
	office  *office                         // nil without the dlq consumer
}

// Migrate creates or upgrades the service's tables.
func Migrate(ctx context.Context, db *database.DB) error {
	return db.Migrate(ctx, serviceName, migrations)
}

// New checks the settings and the tables. Nothing is consumed until Run.
func New(ctx context.Context, cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if err := deps.Chain.Validate(); err != nil {
		return nil, err
	}
	chosen, err := selectConsumers(cfg.Consumers, deps.Chain)
	if err != nil {
		return nil, err
	}

	s := &Service{retries: map[string]*kafka.ChainConsumer{}}
	if chosen.deadLetters {
		if s.office, err = newOffice(ctx, cfg, deps); err != nil {
			return nil, err
		}
	}
	for _, topic := range chosen.retryTopics {
		s.retries[topic], err = kafka.NewChainConsumer(kafka.ConsumerConfig{
			Kafka: deps.Kafka, Group: topic, Salvage: deps.Work.Salvage, KeepCause: deadletter.RefusedOnSight,
			Tuning: deps.Tuning, Logger: deps.Logger, Metrics: deps.Metrics,
		}, deps.Chain, topic, deps.Work.Handle)
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Mount adds a ready check for each consumer, and the dead-letter routes if this process runs the dlq consumer.
func (s *Service) Mount(srv *httpserve.Server) {
	for topic, consumer := range s.retries {
		srv.AddReadyCheck(topic, consumer.Ready)
	}
	if s.office != nil {
		srv.AddReadyCheck("dead letters", s.office.ready)
		srv.AddReadyCheck("replays", s.office.outbox.Ready)
		s.office.mount(srv)
	}
}

// Run works until ctx ends, and rides out any outage.
func (s *Service) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, consumer := range s.retries {
		group.Go(func() error { return consumer.Run(ctx) })
	}
	if s.office != nil {
		group.Go(func() error { return s.office.run(ctx) })
	}
	return group.Wait()
}
