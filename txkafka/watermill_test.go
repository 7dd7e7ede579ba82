package txkafka_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/txkafka"
)

// Watermill's own suite, but for TestReconnect, which wants a command that
// restarts the broker.
func TestWatermillSuite(t *testing.T) {
	t.Parallel()
	cluster := testenv.Kafka(t)
	cluster.SessionTimeout = 3 * time.Second

	for name, c := range map[string]struct {
		test      func(*testing.T, tests.TestContext, tests.PubSubConstructor)
		ordered   bool // order is promised only within a key
		groupless bool // every subscriber expects every message
	}{
		"PublishSubscribe":                  {test: tests.TestPublishSubscribe},
		"ConcurrentSubscribe":               {test: tests.TestConcurrentSubscribe},
		"ConcurrentSubscribeMultipleTopics": {test: tests.TestConcurrentSubscribeMultipleTopics},
		"ResendOnError":                     {test: tests.TestResendOnError},
		"NoAck":                             {test: tests.TestNoAck, ordered: true},
		"ContinueAfterSubscribeClose":       {test: tests.TestContinueAfterSubscribeClose},
		"ConcurrentClose":                   {test: tests.TestConcurrentClose},
		"ContinueAfterErrors":               {test: tests.TestContinueAfterErrors},
		"PublishSubscribeInOrder":           {test: tests.TestPublishSubscribeInOrder, ordered: true},
		"PublisherClose":                    {test: tests.TestPublisherClose},
		"Topic":                             {test: tests.TestTopic},
		"MessageCtx":                        {test: tests.TestMessageCtx},
		"SubscribeCtx":                      {test: tests.TestSubscribeCtx},
		"NewSubscriberReceivesOldMessages":  {test: tests.TestNewSubscriberReceivesOldMessages, groupless: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.test(t, suiteContext(), func(t *testing.T) (message.Publisher, message.Subscriber) {
				group := name
				if c.groupless {
					group += rand.Text()
				}
				return newSuitePubSub(t, cluster, group, c.ordered), newSuitePubSub(t, cluster, group, false)
			})
		})
	}
	t.Run("ConsumerGroups", func(t *testing.T) {
		t.Parallel()
		tests.TestConsumerGroups(t, suiteContext(), func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
			return newSuitePubSub(t, cluster, group, false), newSuitePubSub(t, cluster, group, false)
		})
	})
}

func suiteContext() tests.TestContext {
	return tests.TestContext{TestID: tests.NewTestID(), Features: tests.Features{
		ConsumerGroups:                   true,
		GuaranteedOrder:                  true,
		Persistent:                       true,
		NewSubscriberReceivesOldMessages: true,
		ForceShort:                       true,
	}}
}

// suitePubSub creates topics when the suite asks, which txkafka never does.
type suitePubSub struct {
	*txkafka.PubSub
	cluster kafka.Config
	ordered bool
}

func newSuitePubSub(t *testing.T, cluster kafka.Config, group string, ordered bool) suitePubSub {
	p, err := txkafka.New(txkafka.Config{
		Client: cluster.ClientOptions(), Group: cluster.Name(group), Logger: slog.New(slog.DiscardHandler),
		Tuning: txkafka.Tuning{ShutdownGrace: 20 * time.Millisecond},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return suitePubSub{p, cluster, ordered}
}

func (p suitePubSub) SubscribeInitialize(topic string) error {
	return kafka.EnsureTopics(context.Background(), p.cluster, kafka.Layout{Partitions: 2}, kafka.Topic{Name: topic})
}

func (p suitePubSub) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	return p.PubSub.Subscribe(ctx, p.cluster.Name(topic))
}

func (p suitePubSub) Publish(topic string, messages ...*message.Message) error {
	for _, msg := range messages {
		if p.ordered {
			msg.Metadata.Set(txkafka.KeyMetadata, "one key")
		}
	}
	return p.Immediate().Publish(p.cluster.Name(topic), messages...)
}
