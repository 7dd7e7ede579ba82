// Package audit follows every order from the order API through the topics to
// the provider, and names each one that is lost, duplicated or wrongly charged or refunded.
//
// It only reads the pipeline, which never waits for it. What it has seen and how
// far it has read are stored in one transaction, so a crash counts nothing twice.
// It reports something as missing only after it has read every source past the
// time at which it was due, so a source that is behind or away causes no finding.
//
// The sources (orderapi.go, topics.go, intents.go, refunds.go, letters.go) send observations to the writer
// (writer.go). It adds them to each order's orderRecord (record.go), has the judge (judge.go) apply the
// rules (*rules.go) and weigh the findings (risk.go), and stores the result. report.go, findings.go and
// history.go read from that, and resolve.go takes a finding out of it.
package audit

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

const serviceName = "audit"

//go:embed migrations
var migrations embed.FS

// Deps are the parts that the audit reads and runs on. Logger and Metrics may be nil.
type Deps struct {
	// DB holds only the audit's tables. SQLite has one writer at a time, so
	// there it should be a file that the pipeline does not use.
	DB       *database.DB
	Kafka    kafka.Config
	Registry *schemas.Registry
	Chain    retrytopic.Chain
	// Groups names the consumer group of the chain's source and of each retry
	// topic, by topic, all as before kafka.Config.Name. A record that its group
	// has not reached is waiting, however long that takes.
	Groups map[string]string

	OrdersURL, OrdersKey string
	// RetryURL is where the dead-letter store is served, and RetryKey its admin key. Without it the report has a warning.
	RetryURL, RetryKey string
	// Provider is the pipeline's adapter, which the audit only reads. Unless it is a
	// provider.Lister or a provider.Finder, every report says that the audit is incomplete.
	Provider provider.Provider
	// Deployment is the name that the pipeline's intents bear, if it was given one.
	Deployment string

	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Service is the audit. Any number of instances may share a database: one reads
// the sources, and all serve its report.
type Service struct {
	cfg   Config
	deps  Deps
	log   *slog.Logger
	store store

	orderAPI *endpoint
	retryAPI *endpoint // nil without a RetryURL
	orders   *schemas.Codec[schemas.OrderCreated]
	results  *schemas.Codec[schemas.PaymentCompleted]
	updates  *schemas.Codec[schemas.PaymentEvent]
	delays   map[stage]time.Duration

	checkStart millis.Time // when a one-off check began; 0 in a service
	cache      reportCache
}

// Migrate creates or upgrades the audit's tables.
func Migrate(ctx context.Context, db *database.DB) error {
	return db.Migrate(ctx, serviceName, migrations)
}

// New checks the tables and looks up the schemas.
func New(ctx context.Context, cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if err := deps.Chain.Validate(); err != nil {
		return nil, fmt.Errorf("--retry-delays: %w", err)
	}
	s := &Service{
		cfg: cfg, deps: deps, store: store{deps.DB}, delays: map[stage]time.Duration{},
		log: cmp.Or(deps.Logger, slog.New(slog.DiscardHandler)).With("service", serviceName),
	}
	for n, step := range deps.Chain.Retries {
		s.delays[firstRetry+stage(n)] = step.Delay
	}
	var err error
	if s.orderAPI, err = newEndpoint("--orders-url", deps.OrdersURL, deps.OrdersKey); err != nil {
		return nil, err
	}
	if strings.TrimSpace(deps.RetryURL) != "" {
		if s.retryAPI, err = newEndpoint("--retry-url", deps.RetryURL, deps.RetryKey); err != nil {
			return nil, err
		}
	}
	if err := deps.DB.CheckMigrated(ctx, serviceName, migrations); err != nil {
		return nil, err
	}
	if s.orders, err = schemas.NewCodec[schemas.OrderCreated](ctx, deps.Registry, deps.Kafka.Name(kafka.OrdersTopic)); err != nil {
		return nil, err
	}
	if s.results, err = schemas.NewCodec[schemas.PaymentCompleted](ctx, deps.Registry, deps.Kafka.Name(kafka.PaymentsTopic)); err != nil {
		return nil, err
	}
	if s.updates, err = schemas.NewCodec[schemas.PaymentEvent](ctx, deps.Registry, deps.Kafka.Name(kafka.EventsTopic)); err != nil {
		return nil, err
	}
	if deps.Metrics != nil {
		if err := deps.Metrics.Register(collector{s}); err != nil {
			return nil, fmt.Errorf("register the audit's metrics: %w", err)
		}
	}
	return s, nil
}

// Run audits until ctx ends, or stands by while another instance does.
func (s *Service) Run(ctx context.Context) error {
	_ = backoff.Retry(ctx, s.log, "audit", func() error { // it fails only when ctx ends
		return s.deps.DB.WithLock(ctx, serviceName, s.audit)
	})
	return nil
}

// Check reads every source up to now, confirms or clears what it suspects, and reports. A
// source that could not be read has its error in the report. It refuses a
// database that a running audit is using.
func Check(ctx context.Context, cfg Config, deps Deps) (*Report, error) {
	cfg.Interval = min(cfg.Interval, 250*time.Millisecond)
	s, err := New(ctx, cfg, deps)
	if err != nil {
		return nil, err
	}
	s.checkStart = millis.Now()

	locking, cancel := context.WithCancel(ctx)
	defer cancel()
	giveUp := time.AfterFunc(requestTimeout, cancel)
	defer giveUp.Stop()
	err = deps.DB.WithLock(locking, serviceName, func(ctx context.Context, session *database.Session) error {
		giveUp.Stop()
		return s.audit(ctx, session)
	})
	if locking.Err() != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("another audit is using this --database: ask that one with --url, or leave --database out (%w)", err)
	}
	if err != nil {
		return nil, err
	}
	return s.Report(ctx)
}

// audit runs the sources and the writer for as long as the lock is held.
func (s *Service) audit(ctx context.Context, session *database.Session) error {
	state, err := s.store.checkpoint(ctx)
	if err != nil {
		return err
	}
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	w := &writer{Service: s, session: session, state: state, pace: s.newPace()}
	if err := w.requeueStored(ctx); err != nil {
		return err
	}
	sources, batches := s.sources(w.pace), make(chan batch, providerReaders)
	for name, src := range sources {
		p := state.Sources[name]
		if p.ReadableSince = millis.Now(); s.checkStart != 0 {
			p.Error, p.ReadableSince = "", 0 // a one-off check has no time to watch it stay readable
		}
		state.Sources[name] = p // a source that was failing shows so until it has been read
		p = p.clone()
		p.Error = ""
		readers.Go(func() { s.readInRounds(ctx, src, p, &batchSender{name, batches}) })
	}
	return w.run(ctx, batches, len(sources))
}

func (s *Service) listsIntents() bool {
	switch s.deps.Provider.(type) {
	case provider.Lister, provider.Finder:
		return true
	}
	return false
}

func (s *Service) listsRefunds() bool {
	_, ok := s.deps.Provider.(provider.Refunder)
	return ok
}

func (s *Service) sourceNames() []string {
	names := []string{ordersSource, topicsSource, providerSource}
	if s.retryAPI != nil {
		names = append(names, lettersSource)
	}
	if s.cfg.mirrored() {
		names = append(names, aggregateSource)
	}
	return names
}

func (s *Service) sources(pace *pace) map[string]source {
	region := s.topicsIn(s.deps.Kafka, "--brokers")
	for _, st := range s.stages() {
		if name := st.String(); st == ordered || st == completed || st.isHop() {
			t := topic{stage: st, leftover: s.deps.Chain.IsLeftover(name)}
			if group := s.deps.Groups[name]; group != "" {
				t.group = s.deps.Kafka.Name(group)
			} else if st == deadLettered && s.retryAPI != nil {
				t.group = s.deps.Kafka.Name(name) // the store's group is named after its topic
			}
			region.byName[s.deps.Kafka.Name(name)] = t
		}
	}
	region.byName[s.deps.Kafka.Name(kafka.EventsTopic)] = topic{stage: updated}
	deployment := cmp.Or(strings.TrimSpace(s.deps.Deployment), provider.DefaultDeployment(s.deps.Kafka.Prefix))
	sources := map[string]source{
		ordersSource:   &orderAPI{endpoint: s.orderAPI, store: s.store, sweepLag: s.cfg.sweepLag()},
		providerSource: &intentList{providerClient: providerClient{adapter: s.deps.Provider}, store: s.store, deployment: deployment, sweepLag: s.cfg.sweepLag(), pace: pace},
		topicsSource:   region,
	}
	if s.retryAPI != nil {
		sources[lettersSource] = &letterStore{endpoint: s.retryAPI, store: s.store, pageEvery: s.cfg.sweepLag() / 3, oneOff: s.checkStart != 0}
	}
	if s.cfg.mirrored() {
		cluster := s.deps.Kafka
		cluster.Brokers = s.cfg.AggregateBrokers
		aggregate := s.topicsIn(cluster, "--aggregate-brokers")
		for _, pair := range copies {
			aggregate.byName[s.cfg.Region+"."+cluster.Name(pair.original.String())] = topic{stage: pair.copy}
		}
		sources[aggregateSource] = aggregate
	}
	return sources
}

func (s *Service) topicsIn(cluster kafka.Config, flag string) *topics {
	return &topics{
		cluster: cluster, flag: flag, byName: map[string]topic{},
		orders: s.orders, results: s.results, updates: s.updates, groupsEvery: s.cfg.sweepLag() / 3,
	}
}

// stages lists this pipeline's stages in order.
func (s *Service) stages() []stage {
	stages := []stage{accepted, ordered}
	for n := range s.deps.Chain.Retries {
		stages = append(stages, firstRetry+stage(n))
	}
	stages = append(stages, deadLettered, completed, charged)
	if s.cfg.mirrored() {
		stages = append(stages, orderCopied, resultCopied)
	}
	return stages
}
