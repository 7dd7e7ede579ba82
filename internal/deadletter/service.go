package deadletter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

// Deps are the parts that the service runs on.
type Deps struct {
	DB    *database.DB
	Kafka kafka.Config
	// Chain names the topics, without Kafka's prefix. Letters are read from its dead-letter topic, and replayed to
	// its first retry topic.
	Chain retrytopic.Chain
	Work  Work
	// Monitor is that of the service which shares the database. During its alarm, letters can only be read.
	Monitor *recovery.Monitor
	// OnGap, if set, is called when Kafka has deleted records before they were stored. The consumer moves past the
	// gap only after OnGap has returned nil.
	OnGap   func(context.Context, txkafka.Gap) error
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Service keeps the dead letters of one chain. Any number of instances can share a database, if they serve the same chain.
type Service struct {
	cfg     Config
	db      *database.DB
	clock   database.Clock
	work    Work
	monitor *recovery.Monitor
	log     *slog.Logger
	metrics metrics

	consumer   *consumer
	outbox     *outbox.Outbox
	relay      outbox.RelayConfig // its Topic is where replays go
	pace       replayPace
	jobStarted chan struct{} // wakes runJobs before its next poll
	// overdueAfter is how long a replay may be under way before its job says that it may be lost.
	overdueAfter time.Duration

	outageLog rate.Sometimes // an outage fails every request, so only some are logged
}

// New checks the settings and the tables. Nothing is consumed until Run.
func New(ctx context.Context, cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	return newService(ctx, cfg, deps)
}

func newService(ctx context.Context, cfg Config, deps Deps) (*Service, error) {
	if err := deps.Chain.Validate(); err != nil {
		return nil, err
	}
	if len(deps.Chain.Retries) == 0 {
		return nil, errors.New("dead letters need a retry topic to be replayed to")
	}
	if err := deps.DB.CheckMigrated(ctx, migrationOwner, migrations); err != nil {
		return nil, err
	}
	metrics, err := newMetrics(deps.Metrics, deps.DB)
	if err != nil {
		return nil, fmt.Errorf("register the dead-letter metrics: %w", err)
	}
	s := &Service{
		cfg: cfg, db: deps.DB, work: deps.Work, monitor: deps.Monitor, log: deps.Logger, metrics: metrics,
		outbox: outbox.New(deps.DB, "replay_outbox"),
		relay: outbox.RelayConfig{
			Kafka: deps.Kafka, Topic: deps.Kafka.Name(deps.Chain.Retries[0].Topic), Logger: deps.Logger, Metrics: deps.Metrics,
		},
		jobStarted: make(chan struct{}, 1),
		outageLog:  rate.Sometimes{Interval: 10 * time.Second},
	}
	s.overdueAfter = 5 * time.Minute
	for _, step := range deps.Chain.Retries[1:] { // a replay is due at once on the first
		s.overdueAfter += step.Delay
	}
	s.consumer = &consumer{handle: s.ingest, consumerConfig: consumerConfig{
		kafka: deps.Kafka, topic: deps.Kafka.Name(deps.Chain.DeadLetters), log: deps.Logger, gaps: metrics.gaps, onGap: deps.OnGap,
	}}
	if err := s.clock.Sync(ctx, s.db); err != nil {
		return nil, err
	}
	return s, nil
}

// Mount adds the dead-letter routes and ready checks to srv.
func (s *Service) Mount(srv *httpserve.Server) {
	srv.AddReadyCheck("dead letters", s.ready)
	srv.AddReadyCheck("replays", s.outbox.Ready)
	srv.Handle(httpserve.Operator, "POST "+LookUpPath, httpserve.JSON(s.serveLookUp, s.problemFor))
	for pattern, route := range s.routes() {
		srv.Handle(httpserve.Operator, pattern, httpserve.JSON(s.monitored(route), s.problemFor))
	}
	activityLog.Serve(srv, s.db, s.problemFor)
}

func (s *Service) ready(ctx context.Context) error {
	if err := s.db.Ping(ctx); err != nil {
		return err
	}
	return s.consumer.ready()
}

// Run works until ctx ends, and waits out any outage.
func (s *Service) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.consumer.run(ctx) })
	group.Go(func() error {
		return s.monitor.While(ctx, func(ctx context.Context) error { return s.outbox.Relay(ctx, s.relay) })
	})
	group.Go(func() error {
		return s.monitor.While(ctx, func(ctx context.Context) error {
			s.runAsLeader(ctx)
			return nil
		})
	})
	group.Go(func() error {
		s.syncClock(ctx)
		return nil
	})
	return group.Wait()
}

// runAsLeader runs the background work that one instance does for all, until ctx ends. The leader is the instance
// that holds a lock in the database, and the others wait for that lock.
func (s *Service) runAsLeader(ctx context.Context) {
	_ = backoff.Retry(ctx, s.log, "lead the dead-letter jobs", func() error { // fails only when ctx has ended
		return s.db.WithLock(ctx, "dead-letters", func(ctx context.Context, _ *database.Session) error {
			var tasks sync.WaitGroup
			tasks.Go(func() { s.runJobs(ctx) })
			tasks.Go(func() { s.followEndedJobs(ctx) })
			tasks.Go(func() { s.resendDeferred(ctx) })
			tasks.Go(func() { s.reconcile(ctx) })
			tasks.Go(func() {
				_ = backoff.Retry(ctx, s.log, "take over stored dead letters", func() error { // fails only when ctx has ended
					return errors.Join(s.upgradeOldLetters(ctx), s.restoreOrphans(ctx))
				})
			})
			tasks.Wait()
			return ctx.Err()
		})
	})
}
