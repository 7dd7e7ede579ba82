package outbox

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
)

const (
	// pollEvery is the safety net for a Wake that was lost.
	pollEvery = time.Second
	// shutdownGrace is how long the active relay may go on sending what is there.
	shutdownGrace = 2 * time.Second

	// A relay that failed after stuckAfter without progress leaves the lock free
	// for handOver, which is longer than a standby waits between two tries.
	stuckAfter = time.Second
	handOver   = 1500 * time.Millisecond
)

// RelayConfig says where a relay publishes.
type RelayConfig struct {
	Kafka kafka.Config
	// Topic is the full name of an existing topic. The token is committed for
	// its partition 0, so it must be the same for all relays of an outbox, always.
	Topic   string
	Logger  *slog.Logger          // optional
	Metrics prometheus.Registerer // optional

	// Verify, if set, makes the relay count its batches: see count.go. It is called whenever a relay
	// takes over, once the last one has been fenced. While it fails, nothing is sent.
	Verify func(context.Context) error
}

// transactor is the relay's side of [kafkaclient.Transactor].
type transactor interface {
	Commit(ctx context.Context, records []*kgo.Record, offsets kafkaclient.Offsets) error
	Committed(ctx context.Context, group, topic string, partition int32) (kafkaclient.Position, error)
	Close()
}

type relay struct {
	outbox  *Outbox
	cluster kafka.Config
	group   string // with topic, where the token is kept
	topic   string
	log     *slog.Logger
	metrics *metrics
	verify  func(context.Context) error // nil if batches are not counted
	// fence ends the transaction of any earlier relay and shuts it out.
	fence func(ctx context.Context) (transactor, error)

	failures  int       // in a row
	stepBegan time.Time // of the takeover, or of the latest batch
}

// Relay publishes the outbox's events until ctx ends, or stands by while another
// relay does. It rides out every outage; its only error is a wrong cfg. At the
// end it sends what is there, for two seconds at most.
func (o *Outbox) Relay(ctx context.Context, cfg RelayConfig) error {
	if cfg.Topic == "" {
		return fmt.Errorf("relay of %s: RelayConfig.Topic is empty", o.table)
	}
	r := o.newRelay(cfg)
	if cfg.Metrics != nil {
		if err := cfg.Metrics.Register(r.metrics); err != nil {
			return fmt.Errorf("register the metrics of %s: %w", o.table, err)
		}
		defer cfg.Metrics.Unregister(r.metrics)
	}
	r.run(ctx)
	return nil
}

func (o *Outbox) newRelay(cfg RelayConfig) *relay {
	log := cfg.Logger
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	id := o.relayID()
	cluster := cfg.Kafka.Cluster().Committing(cfg.Kafka.Name(id), cfg.Topic)
	return &relay{
		outbox:  o,
		cluster: cfg.Kafka,
		group:   cfg.Kafka.Name(id),
		topic:   cfg.Topic,
		log:     log.With("outbox", o.table),
		metrics: newMetrics(o),
		verify:  cfg.Verify,
		fence:   func(ctx context.Context) (transactor, error) { return kafkaclient.NewTransactor(ctx, cluster, id) },
	}
}

// relayID names the relays' group and their transactional id, without the topic prefix.
func (o *Outbox) relayID() string { return o.table + "-relay" }

// run answers every failure alike: give up the lock and start over. That clears
// any doubt about a commit, and lets a relay with a better connection take over.
func (r *relay) run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { r.outbox.watchBacklog(ctx) })

	for {
		var stuck bool
		err := r.outbox.db.WithLock(ctx, r.outbox.table, func(held context.Context, session *database.Session) error {
			r.stepBegan = time.Now()
			err := r.lead(held, session, ctx.Done())
			stuck = time.Since(r.stepBegan) >= stuckAfter
			return err
		})
		if ctx.Err() != nil {
			return
		}
		r.failures++
		r.metrics.failures.Inc()
		if r.failures%10 == 1 {
			r.log.Warn("the outbox relay starts over; its events are kept", "failures", r.failures, "error", err)
		}
		pause := backoff.Delay(r.failures)
		if stuck {
			pause = max(pause, handOver)
		}
		if backoff.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// lead is one term as the active relay. It stops at once if the lock is lost. When stopping closes, it
// first gets a grace period to send what is left.
func (r *relay) lead(held context.Context, session *database.Session, stopping <-chan struct{}) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithCancel(context.WithoutCancel(held))
	defer cancel()

	helpers.Go(func() {
		defer cancel()
		select {
		case <-held.Done():
		case <-ctx.Done():
		}
		if closed(stopping) {
			_ = backoff.Sleep(ctx, shutdownGrace)
		}
	})
	helpers.Go(func() {
		_ = backoff.Retry(ctx, r.log, "hear of other processes' events", func() error { return r.outbox.added.Listen(ctx) })
	})

	s, err := r.takeOver(ctx, session)
	if err != nil {
		return err
	}
	defer s.kafka.Close()
	r.log.Debug("the outbox relay is active")
	return s.sendBatches(ctx, stopping)
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
