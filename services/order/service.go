// Package order takes orders over HTTP and reports what became of them.
//
// An order that is answered 202 is on disk together with its OrderCreated
// event, which reaches the orders topic once, however long Kafka is away. One
// Idempotency-Key makes one order, and one reference has one order that has not failed. An order's status moves from pending to paid or
// failed when its result arrives, and never again. An order whose record Kafka
// has lost is sent again, and one that the database has lost is put back: see package recovery.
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
	serviceName  = "order"
	outboxTable  = "order_outbox"
	waitingTable = "order_waiting"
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

	outbox  *outbox.Outbox
	gate    *upgradeGate
	intake  *intake
	reader  *reader
	results *results
	pubsub  *txkafka.PubSub
	gaps    *recovery.GapConsumer
	monitor *recovery.Monitor

	outageLog rate.Sometimes
}

// Migrate creates or upgrades the service's tables.
func Migrate(ctx context.Context, db *database.DB) error {
	if err := db.Migrate(ctx, serviceName, migrations); err != nil {
		return err
	}
	return recovery.Migrate(ctx, db)
}

func checkMigrated(ctx context.Context, db *database.DB) error {
	if err := db.CheckMigrated(ctx, serviceName, migrations); err != nil {
		return err
	}
	return recovery.CheckMigrated(ctx, db)
}

// NewStore names the service's database and outbox for package recovery.
func NewStore(deps Deps) recovery.Store {
	return recovery.Store{
		Service: serviceName, DB: deps.DB, Chain: deps.Chain, Outbox: outbox.New(deps.DB, outboxTable), Waiting: outbox.New(deps.DB, waitingTable),
		Relay: outbox.RelayConfig{
			Kafka: deps.Kafka, Topic: deps.Kafka.Name(kafka.OrdersTopic), Logger: deps.Logger.With("service", serviceName), Metrics: deps.Metrics,
		},
	}
}

// New checks the tables and looks up the schemas. From then on, accepting an
// order takes only the database.
func New(ctx context.Context, cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if err := checkMigrated(ctx, deps.DB); err != nil {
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
		Kafka: deps.Kafka, Group: kafka.StatusGroup, Tuning: deps.Tuning, Logger: log, Metrics: deps.Metrics,
	})
	if err != nil {
		return nil, fmt.Errorf("read payment results: %w", err)
	}
	metrics := newMetrics(deps.Metrics)
	store := NewStore(deps)
	events, monitor := store.Outbox, recovery.NewMonitor(store)
	results := newResults(deps.DB, resultCodec, monitor, log, metrics)
	gaps, err := recovery.NewGapConsumer(recovery.GapConfig{
		Kafka: deps.Kafka, Chain: deps.Chain, Service: serviceName, Orders: pendingOrders{deps.DB, ordersTopic}, Codec: orderCodec,
		Monitor: monitor, ResultsGroup: kafka.StatusGroup, OnResult: results.handle, Tuning: deps.Tuning, Logger: log, Metrics: deps.Metrics,
	})
	if err != nil {
		return nil, fmt.Errorf("read the reports of gaps: %w", err)
	}
	gate := &upgradeGate{
		kafka: deps.Kafka, chain: deps.Chain, waiting: store.Waiting, outbox: events, monitor: monitor, log: log, gauge: metrics.waiting,
	}
	return &Service{
		cfg:       cfg,
		deps:      deps,
		log:       log,
		metrics:   metrics,
		outbox:    events,
		intake:    newIntake(deps.DB, events, gate, orderCodec, ordersTopic),
		gate:      gate,
		reader:    newReader(deps.DB),
		results:   results,
		gaps:      gaps,
		monitor:   monitor,
		pubsub:    pubsub,
		outageLog: rate.Sometimes{Interval: 10 * time.Second},
	}, nil
}

// Start compares the database with Kafka. Call it before the service takes a request.
func (s *Service) Start(ctx context.Context) error { return s.monitor.Start(ctx) }

// Run publishes accepted orders and records payment results until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	// The monitor runs the relay. It outlives the consumer, to tell Kafka of that one's last writes.
	monitorCtx, stopMonitor := context.WithCancel(context.WithoutCancel(ctx))
	defer stopMonitor()
	tasks.Go(func() error { return s.monitor.Run(monitorCtx) })
	tasks.Go(func() error {
		defer stopMonitor()
		return s.pubsub.Run(ctx, s.deps.Kafka.Name(kafka.PaymentsTopic), s.results.handle)
	})
	tasks.Go(func() error { return s.gaps.Run(ctx) })
	tasks.Go(func() error { return s.gate.run(ctx) })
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
