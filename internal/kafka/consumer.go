package kafka

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

// Tuning is txkafka.Tuning as flags.
type Tuning struct {
	MaxInFlight    int           `name:"max-in-flight" default:"1024" help:"Records that each consumer handles at once."`
	MaxHeldBytes   int           `name:"max-held-bytes" default:"16777216" help:"Bytes that each consumer holds for records that are waiting, running or not yet committed."`
	CommitInterval time.Duration `name:"commit-interval" default:"200ms" help:"Shortest time between a consumer's transactions. Shorter costs more broker CPU."`
	ShutdownGrace  time.Duration `name:"shutdown-grace" default:"15s" help:"How long records in flight may take to finish after SIGTERM."`
}

// Validate names the first setting that is wrong.
func (t Tuning) Validate() error {
	if txkafka.Tuning(t).Validate() != nil {
		return errors.New("--max-in-flight, --max-held-bytes, --commit-interval and --shutdown-grace cannot be negative")
	}
	return nil
}

// ConsumerConfig sets up one of the pipeline's consumers. Each has metrics, and reports its gaps to RecoveryTopic.
type ConsumerConfig struct {
	Kafka   Config
	Group   string // without the topic prefix
	Tuning  txkafka.Tuning
	Logger  *slog.Logger
	Metrics prometheus.Registerer // optional

	DueAt func(*kgo.Record) time.Time // for NewPubSub only; optional

	// These two are for NewChainConsumer only, and optional: see retrytopic.Config.
	Salvage   retrytopic.SalvageFunc
	KeepCause func(cause string) bool
}

// NewPubSub makes a consumer that has no retry topics.
func NewPubSub(c ConsumerConfig) (*txkafka.PubSub, error) {
	group := c.Kafka.Name(c.Group)
	return txkafka.New(txkafka.Config{
		Client: c.Kafka.ClientOptions(), Group: group, Tuning: c.Tuning, DueAt: c.DueAt, OnGap: c.Kafka.ReportGap,
		Logger: c.Logger, Observer: ConsumerMetrics(c.Metrics, group),
	})
}

// ChainConsumer consumes one topic of the payment chain. For a leftover topic, it ends when an operator deletes that.
type ChainConsumer struct {
	consumer *retrytopic.Consumer
	cfg      ConsumerConfig
	topic    string // the full name
	leftover bool
	deleted  atomic.Bool
}

// NewChainConsumer takes the chain and the topic without the topic prefix.
func NewChainConsumer(c ConsumerConfig, chain retrytopic.Chain, topic string, handler message.NoPublishHandlerFunc) (*ChainConsumer, error) {
	c.Logger = cmp.Or(c.Logger, slog.Default())
	group, fullName := c.Kafka.Name(c.Group), c.Kafka.Name(topic)
	observer := hopMetrics(c.Metrics, fullName, topic != chain.Source)
	observer.Observer = ConsumerMetrics(c.Metrics, group)

	consumer, err := retrytopic.NewConsumer(retrytopic.Config{
		Client: c.Kafka.ClientOptions(), Group: group, Tuning: c.Tuning, OnGap: c.Kafka.ReportGap,
		Salvage: c.Salvage, KeepCause: c.KeepCause, Logger: c.Logger, KeyName: "order_id", Observer: observer,
	}, chain.WithPrefix(c.Kafka.Prefix), fullName, handler)
	return &ChainConsumer{consumer: consumer, cfg: c, topic: fullName, leftover: chain.IsLeftover(topic)}, err
}

// Run consumes until the context ends, and lets records in flight finish.
func (c *ChainConsumer) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	if c.leftover {
		watching.Go(func() {
			if c.cfg.Kafka.awaitDeletion(ctx, c.topic) == nil {
				c.cfg.Logger.Info("a leftover retry topic was deleted, so its consumer stops", "topic", c.topic)
				c.deleted.Store(true)
				stop()
			}
		})
	}
	return c.consumer.Run(ctx)
}

// Ready says why the consumer cannot make progress, if it cannot.
func (c *ChainConsumer) Ready(ctx context.Context) error {
	if c.deleted.Load() {
		return nil
	}
	return c.consumer.Ready(ctx)
}
