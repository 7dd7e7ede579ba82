package deadletter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/backoff"
)

// maxPartBytes is the size of the letters that are stored together.
const maxPartBytes = 1 << 20

// consumer reads the dead-letter topic with stock watermill-kafka, which delivers at least once, and one message from
// each partition at a time. That is enough here: storing a letter is quick, is safe to repeat, and publishes nothing.
type consumer struct {
	consumerConfig
	// handle returns nil once the messages are stored, or an error once ctx has ended.
	handle func(ctx context.Context, batch []*message.Message) error

	inGroup atomic.Bool
}

func (c *consumer) ready() error {
	if !c.inGroup.Load() {
		return fmt.Errorf("not a member of group %s yet", c.topic)
	}
	return nil
}

// run consumes until ctx ends. After a failure it starts over with a new subscriber.
func (c *consumer) run(ctx context.Context) error {
	config, err := c.saramaConfig()
	if err != nil {
		return err
	}
	client, err := c.kafka.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()

	for failures := 1; ; failures++ {
		began := time.Now()
		err := c.consume(ctx, *config, kadm.NewClient(client))
		if time.Since(began) > time.Minute {
			failures = 1
		}
		if ctx.Err() == nil {
			c.log.Warn("the dead-letter consumer starts over", "error", err)
		}
		_ = backoff.Sleep(ctx, backoff.Delay(failures)) // ctx is checked next
		if ctx.Err() != nil {
			return nil
		}
	}
}

func (c *consumer) brokers() []string {
	return strings.Fields(strings.Join(c.kafka.Brokers, " ")) // sarama takes spaces and blanks literally
}

func (c *consumer) saramaConfig() (*sarama.Config, error) {
	config := c.kafka.Sarama()
	// The subscriber keeps a partition until its message is acked, even through a rebalance. A member that waits for
	// its database must not hold up the group for long.
	config.Consumer.Group.Rebalance.Timeout = max(5*time.Second, 3*config.Consumer.Group.Heartbeat.Interval)
	// The embedded broker starts that timeout again when a second member joins. If the first gave up
	// meanwhile, it would join anew, and the two would keep each other waiting for ever.
	config.Net.ReadTimeout = 2*config.Consumer.Group.Rebalance.Timeout + 2*time.Second
	// Sarama has one connection to a broker, so a heartbeat can wait behind two fetches. Both must fit in a session.
	config.Consumer.MaxWaitTime = min(time.Second, config.Consumer.Group.Heartbeat.Interval)
	config.ChannelBufferSize = 0 // a record can take megabytes, and each partition has a buffer of its own
	return config, nil
}

// consume runs one subscriber until it fails, and says why. Left to itself the subscriber would rejoin without any
// pause when, say, the topic is missing.
func (c *consumer) consume(ctx context.Context, config sarama.Config, admin *kadm.Client) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	guard, err := newOffsetGuard(ctx, c.consumerConfig, admin, &c.inGroup)
	if err != nil {
		return err
	}
	records := &exactUnmarshaler{stopped: ctx.Done()}
	config.Consumer.Interceptors = []sarama.ConsumerInterceptor{records}
	subscriber, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
		Brokers:               c.brokers(),
		ConsumerGroup:         c.topic,
		OverwriteSaramaConfig: &config,
		Unmarshaler:           records,
		Tracer:                guard, // watermill-kafka has no other hook around sarama's handler
	}, stopOnError{log: c.log, stop: stop, warnings: &rate.Sometimes{Interval: 10 * time.Second}})
	if err != nil {
		return fmt.Errorf("configure the subscriber: %w", err)
	}
	messages, err := subscriber.Subscribe(ctx, c.topic)
	if err != nil {
		return fmt.Errorf("subscribe to %s: %w", c.topic, err)
	}

	var watcher sync.WaitGroup
	watcher.Go(func() { stop(guard.watchTopic(ctx)) })
	for batch := collectBatch(messages, 1); len(batch) > 0; batch = collectBatch(messages, len(batch)) {
		if err := c.handleInParts(ctx, batch, records); err != nil {
			stop(err) // the subscriber then closes the channel
		}
	}
	watcher.Wait()
	return errors.Join(context.Cause(ctx), subscriber.Close())
}

// handleInParts passes a batch to handle and acknowledges it, about maxPartBytes at a time, because storing a record
// takes several times its size in memory.
func (c *consumer) handleInParts(ctx context.Context, batch []*message.Message, records *exactUnmarshaler) error {
	for len(batch) > 0 {
		var n int
		for size := 0; n < len(batch) && size < maxPartBytes; n++ {
			if err := records.fill(batch[n]); err != nil {
				return err
			}
			size += len(batch[n].Payload)
		}
		if err := c.handle(ctx, batch[:n]); err != nil {
			return err
		}
		for _, msg := range batch[:n] {
			msg.Payload = nil
			msg.Ack()
		}
		batch = batch[n:]
	}
	return nil
}

// collectBatch takes all the messages that are ready, so that they share one SQL commit. A partition delivers its next
// message only after the last one's Ack, so just after a batch few are ready. It therefore waits up to a millisecond
// for the expected number, which is the size of the last batch. It returns nil once the channel is closed.
func collectBatch(messages <-chan *message.Message, expected int) []*message.Message {
	var batch []*message.Message
	var deadline <-chan time.Time
	for len(batch) < expected {
		select {
		case msg, open := <-messages:
			if !open {
				return nil
			}
			if batch = append(batch, msg); deadline == nil {
				deadline = time.After(time.Millisecond)
			}
		case <-deadline:
			return batch
		}
	}
	for {
		select {
		case msg, open := <-messages:
			if !open {
				return nil
			}
			batch = append(batch, msg)
		default:
			return batch
		}
	}
}

// stopOnError stops the subscriber when it logs an error. It is a logger because the subscriber reports failures nowhere else.
type stopOnError struct {
	watermill.NopLogger
	log      *slog.Logger
	stop     context.CancelCauseFunc
	warnings *rate.Sometimes // an outage fails every partition every second
}

func (l stopOnError) Error(_ string, err error, _ watermill.LogFields) {
	// Sarama recovers from an error on one partition by itself. Such an error is often a commit that a rebalance
	// refused, and leaving the group because of it would start another rebalance.
	if _, ok := errors.AsType[*sarama.ConsumerError](err); ok {
		l.warnings.Do(func() { l.log.Warn("the dead-letter consumer had trouble with a partition", "error", err) })
		return
	}
	l.stop(err)
}

func (l stopOnError) With(watermill.LogFields) watermill.LoggerAdapter { return l }
