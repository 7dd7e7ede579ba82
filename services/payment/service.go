// Package payment charges each order at most once and publishes one result for
// it: after a crash, a lost reply, a duplicate record, or a replay days later.
// A payment that is paid was charged once; one that failed is never charged.
//
// Start reading at charge.go. It stands on intent.go, which gives each order one
// intent, and on ledger.go, whose guarded statements settle every race. classify.go
// says where each failure goes, and gate.go holds payments back during an outage.
package payment

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/provider"
	"example.com/payonce/provider/stripe"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/txkafka"
)

// name is the owner of the service's migrations.
const name = "payment"

//go:embed migrations
var migrations embed.FS

// Migrate creates or updates the service's tables.
func Migrate(ctx context.Context, db *database.DB) error { return db.Migrate(ctx, name, migrations) }

// Deps are the parts that the service works with.
type Deps struct {
	DB       *database.DB
	Kafka    kafka.Config
	Registry *schemas.Registry
	Logger   *slog.Logger
	Metrics  prometheus.Registerer

	// Provider, when set, takes the place of the Stripe adapter.
	Provider provider.Provider

	Chain  retrytopic.Chain
	Tuning txkafka.Tuning
	// ConsumeOrders makes Run consume the chain's source topic. A process that
	// only serves the retry topics leaves it off.
	ConsumeOrders bool
	// MaxResendAge is the age past which an order that is sent again after a gap
	// becomes a dead letter instead of being charged.
	MaxResendAge time.Duration
}

// Adapter is d.Provider, or else the Stripe adapter for cfg. It connects to nothing.
func (d Deps) Adapter(cfg Config) provider.Provider {
	if d.Provider != nil {
		return d.Provider
	}
	return stripe.New(cfg.baseURL(), cfg.key())
}

// Service charges orders. It is safe for concurrent use.
type Service struct {
	cfg      Config
	deps     Deps
	log      *slog.Logger
	metrics  *metrics
	orders   *schemas.Codec[schemas.OrderCreated]
	ledger   *ledger
	provider provider.Provider
	finder   provider.Finder // nil unless the provider is one
	recent   *recentIntents
	binding  *binding
	gate     *gate
	consumer *kafka.ChainConsumer // nil without ConsumeOrders
	recovery *recovery.Consumer   // likewise

	clock   database.Clock
	runs    runs
	keyless orderLocks
	// unstoredDoubts has the ids of the orders whose mark of doubt could not be written. Their next try writes it.
	unstoredDoubts sync.Map

	resentResults *database.Batcher[payment, struct{}]

	outageLog rate.Sometimes // an outage of the database fails every payment in flight
}

// New checks the settings, the tables, the schemas and whose ledger this is. An
// outage of the provider is no reason not to start.
func New(ctx context.Context, cfg Config, deps Deps) (*Service, error) {
	s, err := newService(cfg, deps)
	if err != nil {
		return nil, err
	}
	if err := deps.DB.CheckMigrated(ctx, name, migrations); err != nil {
		return nil, err
	}
	row, err := s.checkLedger(ctx)
	if err != nil {
		return nil, err
	}
	s.binding.ledgerSince, s.binding.keyedSince = time.UnixMilli(row.LedgerSinceMs), time.UnixMilli(row.KeyedSinceMs)
	if s.finder == nil {
		s.log.WarnContext(ctx, "this provider adapter cannot find an order's intents: "+
			"if the ledger loses an order, it is charged once only while the provider remembers its idempotency key")
	}

	resultsTopic := deps.Kafka.Name(kafka.PaymentsTopic)
	results, err := schemas.NewCodec[schemas.PaymentCompleted](ctx, deps.Registry, resultsTopic)
	if err != nil {
		return nil, err
	}
	if s.orders, err = schemas.NewCodec[schemas.OrderCreated](ctx, deps.Registry, deps.Kafka.Name(kafka.OrdersTopic)); err != nil {
		return nil, err
	}
	// A process that starts during a pause must not charge even once.
	if _, err := s.readControl(ctx); err != nil {
		return nil, err
	}
	s.ledger = newLedger(deps.DB, results, resultsTopic, s.metrics, &s.clock)
	s.resentResults = database.NewBatcher(deps.DB, s.addResentResults, database.BatcherOptions[payment]{AfterCommit: s.ledger.outbox.Wake})

	if deps.ConsumeOrders {
		s.consumer, err = kafka.NewChainConsumer(kafka.ConsumerConfig{
			Kafka: deps.Kafka, Group: kafka.PaymentGroup, Salvage: s.Salvage, KeepCause: deadletter.RefusedOnSight,
			Tuning: deps.Tuning, Logger: s.log, Metrics: deps.Metrics,
		}, deps.Chain, deps.Chain.Source, s.Handle)
		if err != nil {
			return nil, err
		}
		s.recovery, err = recovery.New(recovery.Config{
			Kafka: deps.Kafka, Chain: deps.Chain, Service: name, Orders: &pendingPayments{db: deps.DB, clock: &s.clock}, Codec: s.orders,
			Tuning: deps.Tuning, Logger: s.log, Metrics: deps.Metrics,
		})
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// newService makes as much of a service as it takes to call the provider.
func newService(cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	s := &Service{
		cfg: cfg, deps: deps, log: cmp.Or(deps.Logger, slog.Default()), provider: deps.Adapter(cfg), recent: newRecentIntents(),
		binding: newBinding(deps.DB, cmp.Or(cfg.deployment(), provider.DefaultDeployment(deps.Kafka.Prefix))),
		gate:    newGate(cfg.ProviderRate, cfg.ReplayShare, time.Now), outageLog: rate.Sometimes{Interval: 10 * time.Second},
	}
	s.finder, _ = s.provider.(provider.Finder)
	var err error
	if s.metrics, err = newMetrics(deps.Metrics, s.gate); err != nil {
		return nil, fmt.Errorf("register the payment metrics: %w", err)
	}
	return s, nil
}

func (s *Service) hangUp() {
	if adapter, ok := s.provider.(*stripe.Adapter); ok {
		adapter.CloseIdleConnections()
	}
}

// Mount adds the operator routes and the ready checks.
func (s *Service) Mount(srv *httpserve.Server) {
	srv.Handle(httpserve.Operator, "GET /v1/payments/{order_id}", http.HandlerFunc(s.getStory))
	srv.Handle(httpserve.Operator, "GET /v1/charging", http.HandlerFunc(s.getCharging))
	srv.Handle(httpserve.Operator, "PUT /v1/charging", http.HandlerFunc(s.putCharging))
	srv.AddReadyCheck("payment database", s.deps.DB.Ping)
	srv.AddReadyCheck("payment results", s.ledger.outbox.Ready)
	srv.AddReadyCheck("payment registry", s.deps.Registry.Ping)
	if s.consumer != nil {
		srv.AddReadyCheck("payment consumer", s.consumer.Ready)
	}
}

// Run publishes results, follows pauses and, with ConsumeOrders, charges orders,
// until ctx ends. It finishes the payments in flight before it returns.
func (s *Service) Run(ctx context.Context) error {
	defer s.hangUp()
	group, ctx := errgroup.WithContext(ctx)
	// The relay outlives the consumer, to publish what that finishes.
	relayCtx, stopRelay := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRelay()

	group.Go(func() error {
		return s.ledger.outbox.Relay(relayCtx, outbox.RelayConfig{
			Kafka: s.deps.Kafka, Topic: s.ledger.topic, Logger: s.log, Metrics: s.deps.Metrics,
		})
	})
	group.Go(func() error {
		select {
		case err := <-s.binding.refused:
			return err
		case <-ctx.Done():
			return nil
		}
	})
	group.Go(func() error {
		s.watchControl(ctx)
		return nil
	})
	if s.recovery != nil {
		group.Go(func() error { return s.recovery.Run(ctx) })
	}
	group.Go(func() error {
		defer stopRelay()
		if s.consumer == nil {
			<-ctx.Done()
			return nil
		}
		return s.consumer.Run(ctx)
	})
	return group.Wait()
}
