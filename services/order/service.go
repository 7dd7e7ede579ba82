// Package order takes orders over HTTP and reports what became of them.
//
// An order that is answered 202 is on disk together with its OrderCreated
// event, which reaches the orders topic once, however long Kafka is away. One
// Idempotency-Key makes one order, and one reference has one order that has neither failed nor been
// refunded in full. An order's status moves from pending to paid or failed when its result arrives,
// and never again. An order whose record Kafka has lost is sent again, and one that the database
// has lost is put back: see package recovery.
//
// A request to cancel, capture or refund takes the same way, to the payment-commands topic: see
// operation.go. An order with not_before waits here until it is due: see schedule.go.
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
	Chain    retrytopic.Chain // the payment service's
	Provider ProviderRules
	Tuning   txkafka.Tuning
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// ProviderRules let the service refuse what the provider could not do, while the client can still fix it.
type ProviderRules struct {
	Amounts           provider.AmountChecker // nil if the provider has no rules of its own
	Captures, Refunds bool
}

// RulesOf reads the rules off an adapter. The order service never calls the provider.
func RulesOf(adapter provider.Provider) (rules ProviderRules) {
	rules.Amounts, _ = adapter.(provider.AmountChecker)
	_, rules.Captures = adapter.(provider.Capturer)
	_, rules.Refunds = adapter.(provider.Refunder)
	return rules
}

// Service is the order API, its outbox relay, its scheduler and the reader of payment results and events.
// Any number of instances may share a database.
type Service struct {
	cfg     Config
	deps    Deps
	log     *slog.Logger
	metrics *metrics

	outbox        *outbox.Outbox
	gate          *upgradeGate
	intake        *intake
	publisher     *publisher
	operations    *database.Batcher[operationCall, decision]
	reader        *reader
	results       *results
	events        *paymentEvents
	resultsPubSub *txkafka.PubSub
	eventsPubSub  *txkafka.PubSub
	gaps          *recovery.GapConsumer
	monitor       *recovery.Monitor

	outageLog rate.Sometimes
}

// Migrate creates or upgrades the service's tables.
func Migrate(ctx context.Context, db *database.DB) error {
	if err := db.Migrate(ctx, serviceName, migrations); err != nil {
		return err
	}
	return recovery.Migrate(ctx, db)
}

// Tables names the service's own tables, for package preflight.
func Tables() database.Tables { return database.Tables{Service: serviceName, Migrations: migrations} }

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
	commandsTopic := deps.Kafka.Name(kafka.CommandsTopic)
	commandCodec, err := schemas.NewCodec[schemas.PaymentCommand](ctx, deps.Registry, commandsTopic)
	if err != nil {
		return nil, err
	}
	eventCodec, err := schemas.NewCodec[schemas.PaymentEvent](ctx, deps.Registry, deps.Kafka.Name(kafka.EventsTopic))
	if err != nil {
		return nil, err
	}

	log := deps.Logger.With("service", serviceName)
	resultsPubSub, err := kafka.NewPubSub(kafka.ConsumerConfig{
		Kafka: deps.Kafka, Group: kafka.StatusGroup, Tuning: deps.Tuning, Logger: log, Metrics: deps.Metrics,
	})
	if err != nil {
		return nil, fmt.Errorf("read payment results: %w", err)
	}
	eventsPubSub, err := kafka.NewPubSub(kafka.ConsumerConfig{
		Kafka: deps.Kafka, Group: kafka.EventsGroup, Tuning: deps.Tuning, Logger: log, Metrics: deps.Metrics,
	})
	if err != nil {
		return nil, fmt.Errorf("read payment events: %w", err)
	}
	metrics := newMetrics(deps.Metrics)
	store := NewStore(deps)
	monitor := recovery.NewMonitor(store)
	results := newResults(deps.DB, resultCodec, monitor, log, metrics)
	gate := &upgradeGate{
		kafka: deps.Kafka, chain: deps.Chain, waiting: store.Waiting, outbox: store.Outbox, monitor: monitor, log: log, gauge: metrics.waiting,
	}
	publisher := &publisher{
		outbox: store.Outbox, gate: gate, orders: orderCodec, commands: commandCodec, ordersTopic: ordersTopic, commandsTopic: commandsTopic,
	}
	gaps, err := recovery.NewGapConsumer(recovery.GapConfig{
		Kafka: deps.Kafka, Chain: deps.Chain, Service: serviceName, Orders: pendingOrders{deps.DB, ordersTopic}, Codec: orderCodec,
		SendAgain: outstandingRequests{deps.DB, publisher, monitor}.sendAgain,
		Monitor:   monitor, ResultsGroup: kafka.StatusGroup, OnResult: results.handle, Tuning: deps.Tuning, Logger: log, Metrics: deps.Metrics,
	})
	if err != nil {
		return nil, fmt.Errorf("read the reports of gaps: %w", err)
	}
	return &Service{
		cfg:           cfg,
		deps:          deps,
		log:           log,
		metrics:       metrics,
		outbox:        store.Outbox,
		intake:        newIntake(deps.DB, publisher),
		publisher:     publisher,
		operations:    newOperations(deps.DB, publisher),
		gate:          gate,
		reader:        newReader(deps.DB),
		results:       results,
		gaps:          gaps,
		monitor:       monitor,
		events:        newPaymentEvents(deps.DB, eventCodec, monitor, log, metrics),
		resultsPubSub: resultsPubSub,
		eventsPubSub:  eventsPubSub,
		outageLog:     rate.Sometimes{Interval: 10 * time.Second},
	}, nil
}

// Start compares the database with Kafka. Call it before the service takes a request.
func (s *Service) Start(ctx context.Context) error { return s.monitor.Start(ctx) }

// Run publishes accepted orders and records what becomes of them, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	// The monitor runs the relay. It outlives the writers, to tell Kafka of their last writes.
	monitorCtx, stopMonitor := context.WithCancel(context.WithoutCancel(ctx))
	defer stopMonitor()
	tasks.Go(func() error { return s.monitor.Run(monitorCtx) })
	tasks.Go(func() error {
		defer stopMonitor()
		writers, ctx := errgroup.WithContext(ctx)
		writers.Go(func() error {
			return s.resultsPubSub.Run(ctx, s.deps.Kafka.Name(kafka.PaymentsTopic), s.results.handle)
		})
		writers.Go(func() error { return s.eventsPubSub.Run(ctx, s.deps.Kafka.Name(kafka.EventsTopic), s.events.handle) })
		writers.Go(func() error { return s.monitor.While(ctx, s.runScheduler) })
		return writers.Wait()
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
