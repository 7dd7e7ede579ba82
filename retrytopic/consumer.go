package retrytopic

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/txkafka"
)

// Config sets up the consumers of a chain. Only Client and Group are required.
type Config struct {
	// Client, Group, Tuning and OnGap are as in txkafka.Config.
	Client []kgo.Opt
	Group  string
	Tuning txkafka.Tuning
	OnGap  func(context.Context, txkafka.Gap) error

	// Salvage, if set, hears of each record that becomes a dead letter because a topic refused it.
	Salvage SalvageFunc
	// KeepCause, if set, picks the causes that such a dead letter keeps. Any other
	// becomes CauseTooLarge or CauseRefused.
	KeepCause func(cause string) bool

	Logger *slog.Logger // slog.Default() if nil
	// KeyName is what the log calls a failed record's key: "key" by default.
	KeyName  string
	Observer Observer
}

// Observer adds the chain's events to those of txkafka. Any field may be nil.
type Observer struct {
	txkafka.Observer
	// Hop hears of each failed record that is sent on to another topic.
	Hop func(to, cause string)
	// Late hears how long after its due time each retry was handled.
	Late func(by time.Duration)
}

// Run consumes the chain's source and all its retry topics until the context ends, and lets
// records in flight finish. It rides out any outage. The source's consumer group is cfg.Group,
// and each retry topic's group has that topic's name.
//
// The handler can run more than once for a record, and for several records at
// once. It may block: its context ends when the partition is taken away, and
// txkafka.Stopping tells it of a shutdown.
func Run(ctx context.Context, cfg Config, chain Chain, handler message.NoPublishHandlerFunc) error {
	source, err := NewConsumer(cfg, chain, chain.Source, handler)
	if err != nil {
		return err
	}
	consumers := []*Consumer{source}
	for _, step := range chain.Retries {
		cfg.Group = step.Topic
		retries, err := NewConsumer(cfg, chain, step.Topic, handler)
		if err != nil {
			return err
		}
		consumers = append(consumers, retries)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, consumer := range consumers {
		group.Go(func() error { return consumer.Run(ctx) })
	}
	return group.Wait()
}

// Consumer handles one topic's records when they are due, and moves on those that fail.
type Consumer struct {
	topic   string
	handler message.HandlerFunc
	pubSub  *txkafka.PubSub
}

// NewConsumer puts a handler behind the chain's source or one of its retry topics, in the
// group cfg.Group. The handler is as for Run.
func NewConsumer(cfg Config, chain Chain, topic string, handler message.NoPublishHandlerFunc) (*Consumer, error) {
	if err := chain.Validate(); err != nil {
		return nil, err
	}
	if _, _, ok := chain.locate(topic); !ok {
		return nil, fmt.Errorf("retrytopic: %q is neither the source nor a retry topic of %q", topic, chain.Topics())
	}
	f := newForwarder(cfg, chain)
	subscription := txkafka.Config{
		Client: cfg.Client, Group: cfg.Group, Tuning: cfg.Tuning, OnGap: cfg.OnGap, Fallbacks: f.fallbacks,
		Logger: cfg.Logger, Observer: cfg.Observer.Observer,
	}
	if topic != chain.Source {
		subscription.DueAt = chain.DueAt
	}
	pubSub, err := txkafka.New(subscription)
	if err != nil {
		return nil, err
	}
	noOutputs := func(msg *message.Message) ([]*message.Message, error) { return nil, handler(msg) }
	return &Consumer{topic: topic, handler: f.middleware(noOutputs), pubSub: pubSub}, nil
}

// Run consumes until the context ends, and lets records in flight finish.
func (c *Consumer) Run(ctx context.Context) error { return c.pubSub.Run(ctx, c.topic, c.handler) }

// Ready says why the consumer cannot make progress, if it cannot.
func (c *Consumer) Ready(ctx context.Context) error { return c.pubSub.Ready(ctx) }
