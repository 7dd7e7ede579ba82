package retry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/outbox"
)

const clockInterval = 5 * time.Second

// office is the dead-letter office: it takes letters in, keeps them, and acts on them. Any number of instances can
// share one database.
type office struct {
	cfg     Config
	db      *database.DB
	work    Work
	log     *slog.Logger
	metrics metrics

	subscription *subscription
	outbox       *outbox.Outbox
	relay        outbox.RelayConfig
	replayTopic  string
	jobStarted   chan struct{}
	pace         replayPace
	clock        database.Clock

	outageLog rate.Sometimes // an outage fails every request
}

func newOffice(ctx context.Context, cfg Config, deps Deps) (*office, error) {
	if err := deps.DB.CheckMigrated(ctx, serviceName, migrations); err != nil {
		return nil, err
	}
	metrics, err := newMetrics(deps.Metrics, deps.DB)
	if err != nil {
		return nil, fmt.Errorf("register the dead-letter metrics: %w", err)
	}
	replayTopic := deps.Kafka.Name(deps.Chain.Retries[0].Topic)
	o := &office{
		cfg: cfg, db: deps.DB, work: deps.Work, log: deps.Logger, metrics: metrics,
		outbox:      outbox.New(deps.DB, "replay_outbox"),
		relay:       outbox.RelayConfig{Kafka: deps.Kafka, Topic: replayTopic, Logger: deps.Logger, Metrics: deps.Metrics},
		replayTopic: replayTopic,
		jobStarted:  make(chan struct{}, 1),
		outageLog:   rate.Sometimes{Interval: 10 * time.Second},
	}
	o.subscription = &subscription{
		kafka: deps.Kafka, topic: deps.Kafka.Name(deps.Chain.DeadLetters), log: deps.Logger, gaps: metrics.gaps, handle: o.takeIn,
	}
	return o, o.clock.Sync(ctx, o.db)
}

func (o *office) ready(ctx context.Context) error {
	if err := o.db.Ping(ctx); err != nil {
		return err
	}
	return o.subscription.ready()
}

func (o *office) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return o.subscription.run(ctx) })
	group.Go(func() error { return o.outbox.Relay(ctx, o.relay) })
	group.Go(func() error {
		o.lead(ctx)
		return nil
	})
	group.Go(func() error {
		for backoff.Sleep(ctx, clockInterval) == nil {
			_ = o.clock.Sync(ctx, o.db) // while the database is away, the last reading holds
		}
		return nil
	})
	return group.Wait()
}

// lead runs the jobs and the reconciler whenever no other instance does, until ctx ends.
func (o *office) lead(ctx context.Context) {
	_ = backoff.Retry(ctx, o.log, "lead the dead-letter jobs", func() error { // fails only when ctx has ended
		return o.db.WithLock(ctx, "dead-letters", func(ctx context.Context, _ *database.Session) error {
			var duties sync.WaitGroup
			duties.Go(func() { o.runJobs(ctx) })
			duties.Go(func() { o.resendDeferred(ctx) })
			duties.Go(func() { o.reconcile(ctx) })
			duties.Go(func() {
				_ = backoff.Retry(ctx, o.log, "take over stored dead letters", func() error { // fails only when ctx has ended
					return errors.Join(o.adopt(ctx), o.restoreOrphans(ctx))
				})
			})
			duties.Wait()
			return ctx.Err()
		})
	})
}

func (o *office) exec(ctx context.Context, statement string, args ...any) error {
	return o.db.Write(ctx, func(tx *gorm.DB) error { return tx.Exec(statement, args...).Error })
}

// now is by the database's clock. Claims, look-ups and dry runs store times that other instances compare.
func (o *office) now() millis.Time { return millis.Of(o.clock.Now()) }
