package payment

import (
	"cmp"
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
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/provider"
	"example.com/payonce/provider/stripe"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
	"example.com/payonce/txkafka"
)

// name is the owner of the service's migrations.
const name = "payment"

//go:embed migrations
var migrations embed.FS

// Migrate creates or updates the service's tables.
func Migrate(ctx context.Context, db *database.DB) error {
	if err := db.Migrate(ctx, name, migrations); err != nil {
		return err
	}
	return recovery.Migrate(ctx, db)
}

// Tables names the service's own tables, for package preflight.
func Tables() database.Tables { return database.Tables{Service: name, Migrations: migrations} }

func checkMigrated(ctx context.Context, db *database.DB) error {
	return cmp.Or(db.CheckMigrated(ctx, name, migrations), recovery.CheckMigrated(ctx, db))
}

// NewStore names the service's database and outbox for package recovery.
func NewStore(deps Deps) recovery.Store {
	return recovery.Store{
		Service: name, DB: deps.DB, Chain: deps.Chain, Outbox: outbox.New(deps.DB, "payment_outbox"),
		Relay: outbox.RelayConfig{
			Kafka: deps.Kafka, Topic: deps.Kafka.Name(kafka.PaymentsTopic), Logger: cmp.Or(deps.Logger, slog.Default()), Metrics: deps.Metrics,
		},
	}
}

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
	// ConsumeOrders makes Run consume the chain's source topic and the commands, and sweep. A process that
	// only serves the retry topics leaves it off.
	ConsumeOrders bool
	// MaxResendAge is the age past which an order that is sent again after a gap
	// becomes a dead letter instead of being charged.
	MaxResendAge time.Duration
	// StartPaused makes Start pause charging, for all instances.
	StartPaused bool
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
	deps     Deps
	log      *slog.Logger
	metrics  *metrics
	clock    database.Clock
	orders   *schemas.Codec[schemas.OrderCreated]
	commands *schemas.Codec[schemas.PaymentCommand]

	webhookSecrets []string
	actionTimeout  time.Duration
	// An outage fails every call, so each of these logs only now and then.
	sweepLog, routeLog rate.Sometimes

	store      recovery.Store
	ledger     *ledger
	binding    *binding
	failures   *failureRecorder
	duplicates duplicateCache
	keyless    orderLocks

	adapter provider.Provider
	recent  *recentIntents
	guard   *resilience.Guard

	providerCheck *providerCheck

	consumer        *kafka.ChainConsumer  // nil without ConsumeOrders
	commandConsumer *kafka.ChainConsumer  // likewise
	gaps            *recovery.GapConsumer // likewise
}

// New checks the settings, the tables, the schemas and whose ledger this is. An
// outage of the provider is no reason not to start.
func New(ctx context.Context, cfg Config, deps Deps) (*Service, error) {
	s, err := newService(cfg, deps)
	if err != nil {
		return nil, err
	}
	if err := s.metrics.register(deps.Metrics, s.guard, deps.DB); err != nil {
		return nil, fmt.Errorf("register the payment metrics: %w", err)
	}
	if err := checkMigrated(ctx, deps.DB); err != nil {
		return nil, err
	}
	row, err := s.checkLedger(ctx)
	if err != nil {
		return nil, err
	}
	s.binding.ledgerSince, s.binding.keyedSince = time.UnixMilli(row.LedgerSinceMs), time.UnixMilli(row.KeyedSinceMs)
	if !implements[provider.Finder](s.adapter) && !implements[provider.Charger](s.adapter) {
		s.log.WarnContext(ctx, "this provider adapter cannot find an order's intents: "+
			"if the ledger loses an order, it is charged once only while the provider remembers its idempotency key")
	}

	results, err := schemas.NewCodec[schemas.PaymentCompleted](ctx, deps.Registry, deps.Kafka.Name(kafka.PaymentsTopic))
	if err != nil {
		return nil, err
	}
	if s.orders, err = schemas.NewCodec[schemas.OrderCreated](ctx, deps.Registry, deps.Kafka.Name(kafka.OrdersTopic)); err != nil {
		return nil, err
	}
	if s.commands, err = schemas.NewCodec[schemas.PaymentCommand](ctx, deps.Registry, deps.Kafka.Name(kafka.CommandsTopic)); err != nil {
		return nil, err
	}
	events, err := schemas.NewCodec[schemas.PaymentEvent](ctx, deps.Registry, deps.Kafka.Name(kafka.EventsTopic))
	if err != nil {
		return nil, err
	}
	// A process that starts during a pause must not charge even once.
	if _, err := s.shared().Read(ctx); err != nil {
		return nil, err
	}
	s.store = NewStore(deps)
	s.ledger = newLedger(s.store, results, events, s.metrics, &s.clock)
	s.providerCheck = &providerCheck{ledger: s.ledger, binding: s.binding}

	if deps.ConsumeOrders {
		err = s.subscribe()
	}
	return s, err
}

// subscribe makes the consumers of the orders, the commands and the reports of gaps.
func (s *Service) subscribe() (err error) {
	deps := s.deps
	cfg := kafka.ConsumerConfig{Kafka: deps.Kafka, KeepCause: deadletter.RefusedOnSight, Tuning: deps.Tuning, Logger: s.log, Metrics: deps.Metrics}
	cfg.Group = kafka.CommandsTopic
	commands := retrytopic.Chain{Source: kafka.CommandsTopic, DeadLetters: deps.Chain.DeadLetters}
	if s.commandConsumer, err = kafka.NewChainConsumer(cfg, commands, commands.Source, s.handleCommand); err != nil {
		return err
	}
	cfg.Group, cfg.Salvage = kafka.PaymentGroup, s.Salvage
	if s.consumer, err = kafka.NewChainConsumer(cfg, deps.Chain, deps.Chain.Source, s.Handle); err != nil {
		return err
	}
	s.gaps, err = recovery.NewGapConsumer(recovery.GapConfig{
		Kafka: deps.Kafka, Chain: deps.Chain, Service: name, Orders: &pendingPayments{db: deps.DB, clock: &s.clock}, Codec: s.orders,
		SendAgain: s.answerAgain, Monitor: s.Monitor(), Tuning: deps.Tuning, Logger: s.log, Metrics: deps.Metrics,
	})
	return err
}

// newService makes as much of a service as it takes to call the provider.
func newService(cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	s := &Service{
		deps: deps, log: cmp.Or(deps.Logger, slog.Default()), adapter: deps.Adapter(cfg), recent: newRecentIntents(),
		binding:        newBinding(deps.DB, cmp.Or(cfg.deployment(), provider.DefaultDeployment(deps.Kafka.Prefix))),
		webhookSecrets: cfg.webhookSecrets(), actionTimeout: cfg.ActionTimeout,
		sweepLog: rate.Sometimes{Interval: 10 * time.Second}, routeLog: rate.Sometimes{Interval: 10 * time.Second},
	}
	s.failures = &failureRecorder{chain: deps.Chain, log: s.log, outageLog: rate.Sometimes{Interval: 10 * time.Second}}
	s.metrics = newMetrics()
	s.guard = resilience.NewGuard(resilience.Config{
		Timeout: cfg.ProviderTimeout, Rate: cfg.ProviderRate, ReplayShare: cfg.ReplayShare, Now: time.Now, Observe: s.metrics.observeCall,
	})
	return s, nil
}

func (s *Service) shared() resilience.Shared {
	return resilience.Shared{Guard: s.guard, DB: s.deps.DB, Clock: &s.clock, Log: s.log, Activity: activityLog}
}

var startUp = resilience.Request{Operator: true, StartUp: true}

func (s *Service) checkLedger(ctx context.Context) (bindingRow, error) {
	row, _, err := s.binding.check(ctx, s.guardedProvider(startUp))
	if err == nil || errors.Is(err, errWrongLedger) || errors.Is(err, errLedger) {
		return row, err
	}
	s.log.WarnContext(ctx, "no payment starts until the provider has said whose account this is", "error", err)
	return row, nil
}

func (s *Service) hangUp() {
	if adapter, ok := s.adapter.(interface{ CloseIdleConnections() }); ok {
		adapter.CloseIdleConnections()
	}
}

// Start compares the ledger with Kafka and with the provider. Call it before Run.
func (s *Service) Start(ctx context.Context) error {
	if err := s.Monitor().Start(ctx); err != nil {
		return err
	}
	if s.deps.StartPaused {
		if err := s.shared().PauseUnlessPaused(ctx, "--start-paused"); err != nil {
			return err
		}
	}
	s.providerCheck.due.Store(true)
	if s.Monitor().Err() != nil {
		return nil
	}
	if err := s.providerCheck.ensure(ctx, s.guardedProvider(startUp)); err != nil && s.Monitor().Err() == nil {
		s.log.WarnContext(ctx, "no payment starts until the ledger has been compared with the provider's newest intents", "error", err)
	}
	return nil
}

// Monitor says whether a store has lost state. The retry service, which shares the ledger, stops by it too.
func (s *Service) Monitor() *recovery.Monitor { return s.ledger.monitor }

// Mount adds the routes and the ready checks.
func (s *Service) Mount(srv *httpserve.Server) {
	api{ledger: s.ledger, shared: s.shared(), log: s.log}.mount(srv)
	s.mountOperations(srv)
	srv.AddReadyCheck("payment database", s.deps.DB.Ping)
	srv.AddReadyCheck("payment database", s.Monitor().ErrNow)
	srv.AddReadyCheck("payment results", s.ledger.outbox.Ready)
	srv.AddReadyCheck("payment registry", s.deps.Registry.Ping)
	if s.consumer != nil {
		srv.AddReadyCheck("payment consumer", s.consumer.Ready)
		srv.AddReadyCheck("payment commands", s.commandConsumer.Ready)
	}
}

// Run publishes results, follows pauses and, with ConsumeOrders, charges orders,
// until ctx ends. It finishes the payments in flight before it returns.
func (s *Service) Run(ctx context.Context) error {
	defer s.hangUp()
	group, ctx := errgroup.WithContext(ctx)
	// The monitor runs the relay. It outlives the consumer, to publish what that finishes.
	relayCtx, stopRelay := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRelay()

	group.Go(func() error { return s.Monitor().Run(relayCtx) })
	group.Go(func() error {
		select {
		case err := <-s.binding.refused:
			return err
		case <-ctx.Done():
			return nil
		}
	})
	group.Go(func() error {
		s.shared().Watch(ctx)
		return nil
	})
	group.Go(func() error {
		defer stopRelay()
		if !s.deps.ConsumeOrders {
			<-ctx.Done()
			return nil
		}
		return s.consume(ctx)
	})
	return group.Wait()
}

// consume does the work that a process which only serves the retry topics leaves out.
func (s *Service) consume(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, run := range []func(context.Context) error{s.consumer.Run, s.commandConsumer.Run, s.gaps.Run} {
		group.Go(func() error { return run(ctx) })
	}
	for _, run := range []func(context.Context){s.sweep, s.scanAccount} {
		group.Go(func() error {
			run(ctx)
			return nil
		})
	}
	return group.Wait()
}
