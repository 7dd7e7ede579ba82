package retrytopic

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/telemetry"
	"example.com/payonce/internal/text"
	"example.com/payonce/internal/txkafka"
)

// ConsumerConfig sets up the consumer of one topic of a chain.
type ConsumerConfig struct {
	Kafka        kafka.Config
	Chain        Chain
	Topic, Group string      // before Kafka.Name
	Salvage      SalvageFunc // optional
	Tuning       txkafka.Tuning
	Logger       *slog.Logger
	Metrics      prometheus.Registerer // optional
}

// Consumer handles one topic's records when they are due, and moves on those that fail.
type Consumer struct {
	policy  policy
	handler message.HandlerFunc
	salvage SalvageFunc
	pubSub  *txkafka.PubSub
	log     *slog.Logger
	cluster kafka.Config
	deleted atomic.Bool // the topic was a leftover, and is gone

	hops     *prometheus.CounterVec
	lateness prometheus.Observer
}

// NewConsumer puts a handler behind the chain's source or one of its retry topics.
//
// The handler can run more than once for a record, and for several records at
// once. It may block: its context ends when the partition is taken away, and
// txkafka.Stopping tells it of a shutdown.
func NewConsumer(cfg ConsumerConfig, handler message.NoPublishHandlerFunc) (*Consumer, error) {
	here, next, ok := cfg.Chain.locate(cfg.Topic)
	if !ok {
		return nil, fmt.Errorf("topic %q is neither the source nor a retry topic of %v", cfg.Topic, cfg.Chain.Topics())
	}
	here.Topic, next.Topic = cfg.Kafka.Name(here.Topic), cfg.Kafka.Name(next.Topic)

	metrics := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"topic": here.Topic}, cfg.Metrics))
	c := &Consumer{
		policy: policy{here: here, next: next, deadLetters: cfg.Kafka.Name(cfg.Chain.DeadLetters)},
		handler: middleware.Recoverer(func(msg *message.Message) ([]*message.Message, error) {
			record := txkafka.RecordOf(msg)
			if err := kafka.Unread(record); err != nil {
				return nil, DeadLetter(CauseTooLarge, fmt.Errorf("%s: %w", record.Topic, err))
			}
			return nil, handler(msg)
		}),
		salvage: cfg.Salvage,
		cluster: cfg.Kafka,
		log:     cmp.Or(cfg.Logger, slog.Default()),
		hops: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "payonce_retry_hops_total",
			Help: "Failed records sent on to another topic, by cause.",
		}, []string{"to", "cause"}),
	}

	subscription := txkafka.Config{Kafka: cfg.Kafka, Group: cfg.Kafka.Name(cfg.Group), Tuning: cfg.Tuning, Logger: cfg.Logger, Metrics: cfg.Metrics}
	subscription.Fallbacks = c.fallbacks
	if cfg.Chain.Source == kafka.OrdersTopic { // only orders are kept in SQL, from where they can be sent again
		subscription.OnGap = cfg.Kafka.ReportGap
	}
	if cfg.Topic != cfg.Chain.Source {
		subscription.DueAt = func(record *kgo.Record) time.Time { return c.policy.dueAt(record, time.Now()) }
		c.lateness = metrics.NewHistogram(prometheus.HistogramOpts{
			Name:    "payonce_retry_lateness_seconds",
			Help:    "How long after its due time a retry was handled.",
			Buckets: []float64{.01, .025, .05, .1, .25, .5, 1, 5, 30, 300},
		})
	}
	var err error
	c.pubSub, err = txkafka.New(subscription)
	return c, err
}

// Run consumes until the context ends, and lets records in flight finish.
func (c *Consumer) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	if c.policy.here.Leftover {
		watching.Go(func() {
			if c.cluster.AwaitDeletion(ctx, c.policy.here.Topic) == nil {
				c.log.Info("a leftover retry topic was deleted, so its consumer stops", "topic", c.policy.here.Topic)
				c.deleted.Store(true)
				stop()
			}
		})
	}
	return c.pubSub.Run(ctx, c.policy.here.Topic, c.attempt)
}

// Ready says why the consumer cannot make progress, if it cannot.
func (c *Consumer) Ready(ctx context.Context) error {
	if c.deleted.Load() {
		return nil
	}
	return c.pubSub.Ready(ctx)
}

// attempt acks a failed record too, with its copy for the next topic as the output.
func (c *Consumer) attempt(msg *message.Message) ([]*message.Message, error) {
	record := txkafka.RecordOf(msg)
	c.observeLateness(record)

	ctx := telemetry.WithTraceParent(msg.Context(), string(Header(record.Headers, telemetry.TraceHeader)))
	ctx, span := telemetry.StartSpan(ctx, "process "+record.Topic, attribute.String("messaging.destination.name", record.Topic))
	defer span.End()
	msg.SetContext(ctx)

	_, err := c.handler(msg)
	if err == nil {
		return nil, nil
	}
	route, cause := Classify(err)
	span.SetStatus(codes.Error, cause)
	if route == RouteWait || ctx.Err() != nil {
		return nil, err
	}

	out, cause := c.policy.hop(record, err, telemetry.TraceParent(ctx), time.Now())
	c.hops.WithLabelValues(out.Topic, cause).Inc()
	level := slog.LevelInfo
	if out.Topic == c.policy.deadLetters || cause == CausePanic {
		level = slog.LevelWarn
	}
	c.log.Log(telemetry.WithOrderID(ctx, text.Clean(string(record.Key), maxNameBytes)), level, "attempt failed",
		"topic", record.Topic, "to", out.Topic, "cause", cause, "error", err)
	if !fits(out) { // only a compressed record, a raised limit or thousands of headers get here
		letters, err := c.fallbacks(ctx, out, kerr.MessageTooLarge)
		if err != nil {
			return nil, err
		}
		out = letters[0]
	}
	return []*message.Message{txkafka.NewMessage(out)}, nil
}

func (c *Consumer) observeLateness(record *kgo.Record) {
	if c.lateness == nil {
		return
	}
	now := time.Now()
	due := c.policy.dueAt(record, now)
	if due.Before(record.Timestamp) { // a replay is due when it arrives
		due = record.Timestamp
	}
	c.lateness.Observe(max(now.Sub(due), 0).Seconds())
}
