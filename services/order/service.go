// Package order takes orders over HTTP and reports what became of them.
//
// An order that is answered 202 is on disk together with its OrderCreated
// event, which reaches the orders topic once, however long Kafka is away. One
// Idempotency-Key makes one order. Its status moves from pending to paid or
// failed when its result arrives, and never again. An order whose record Kafka
// has lost is sent again: see package recovery.
package order

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/txkafka"
)

const (
	serviceName = "order"
	outboxTable = "order_outbox"
	statusGroup = "order-status" // the consumer group that reads payment results
)

//go:embed migrations
var migrations embed.FS

// Config bounds the work that the service takes on.
type Config struct {
	MaxRequests int   `name:"max-order-requests" default:"2048" help:"Orders being stored at once. Past this, POST /v1/orders answers 503 with Retry-After. Reads have the same bound, apart."`
	MaxUnsent   int64 `name:"max-unsent-orders" default:"1000000" help:"Accepted orders that may wait to be sent to Kafka. Past this, POST /v1/orders answers 429 with Retry-After."`
}

// Validate reports the first setting that cannot work.
func (c Config) Validate() error {
	switch {
	case c.MaxRequests < 1:
		return errors.New("--max-order-requests must be at least 1")
	case c.MaxUnsent < 1:
		return errors.New("--max-unsent-orders must be at least 1")
	}
	return nil
}

// Deps are the parts that the service runs on.
type Deps struct {
	DB       *database.DB
	Kafka    kafka.Config
	Registry *schemas.Registry
	Chain    retrytopic.Chain       // the payment service's
	Amounts  provider.AmountChecker // nil if the provider has no rules of its own
	Tuning   txkafka.Tuning
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Service is the order API, its outbox relay and the reader of payment results.
// Any number of instances may share a database.
type Service struct {
	cfg     Config
	deps    Deps
	log     *slog.Logger
	metrics *metrics

	outbox   *outbox.Outbox
	intake   *intake
	reader   *reader
	results  *results
	pubsub   *txkafka.PubSub
	recovery *recovery.Consumer

	outageLog rate.Sometimes
}

// Migrate creates or upgrades the service's tables.
func Migrate(ctx context.Context, db *database.DB) error {
	return db.Migrate(ctx, serviceName, migrations)
}

// New checks the tables and looks up the schemas. From then on, accepting an
// order takes only the database.
func New(ctx context.Context, cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if err := deps.DB.CheckMigrated(ctx, serviceName, migrations); err != nil {
		return nil, err
	}
	ordersTopic := deps.Kafka.Name(kafka.OrdersTopic)
	orderCodec, err := schemas.NewCodec[schemas.OrderCreated](ctx, deps.Registry, ordersTopic)
	if err != nil {
		return nil, err
	}
	resultCodec, err := schemas.NewCodec[schemas.PaymentCompleted](ctx, deps.Registry, deps.Kafka.Name(kafka.PaymentsTopic))
	if err != nil {
		return nil, err
	}

	log := deps.Logger.With("service", serviceName)
	pubsub, err := kafka.NewPubSub(kafka.ConsumerConfig{
		Kafka: deps.Kafka, Group: statusGroup, Tuning: deps.Tuning, Logger: log, Metrics: deps.Metrics,
	})
	if err != nil {
		return nil, fmt.Errorf("read payment results: %w", err)
	}
	metrics := newMetrics(deps.Metrics)
	events := outbox.New(deps.DB, outboxTable)
	results := newResults(deps.DB, resultCodec, log, metrics)
	resender, err := recovery.New(recovery.Config{
		Kafka: deps.Kafka, Chain: deps.Chain, Service: serviceName, Orders: pendingOrders{deps.DB}, Codec: orderCodec,
		ResultsGroup: statusGroup, OnResult: results.handle, Tuning: deps.Tuning, Logger: log, Metrics: deps.Metrics,
	})
	if err != nil {
		return nil, fmt.Errorf("read the reports of gaps: %w", err)
	}
	return &Service{
		cfg:       cfg,
		deps:      deps,
		log:       log,
		metrics:   metrics,
		outbox:    events,
		intake:    newIntake(deps.DB, events, orderCodec, ordersTopic),
		reader:    newReader(deps.DB),
		results:   results,
		recovery:  resender,
		pubsub:    pubsub,
		outageLog: rate.Sometimes{Interval: 10 * time.Second},
	}, nil
}

// Run publishes accepted orders and records payment results until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		return s.outbox.Relay(ctx, outbox.RelayConfig{
			Kafka: s.deps.Kafka, Topic: s.deps.Kafka.Name(kafka.OrdersTopic), Logger: s.log, Metrics: s.deps.Metrics,
		})
	})
	tasks.Go(func() error {
		return s.pubsub.Run(ctx, s.deps.Kafka.Name(kafka.PaymentsTopic), s.results.handle)
	})
	tasks.Go(func() error { return s.recovery.Run(ctx) })
	tasks.Go(func() error {
		s.results.retryKept(ctx)
		return nil
	})
	return tasks.Wait()
}

// Counts are the numbers of orders in each status, across all instances.
type Counts struct {
	Pending, Paid, Failed int64
}

// Counts takes one consistent reading. Its cost follows the pending orders, not
// the size of the table.
func (s *Service) Counts(ctx context.Context) (Counts, error) {
	return s.reader.counts(ctx)
}
