package retry

import (
	"context"
	"encoding/json"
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
	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
)

const (
	maxPartBytes    = 1 << 20 // of the letters that are stored together
	maxWaitingBytes = 4 << 20 // of those that wait to be stored; past it, nothing more is fetched
)

// subscription consumes the dead-letter topic with stock watermill-kafka. It makes no slow call and has no outputs,
// so one message a partition at a time, at least once, is all that it needs.
type subscription struct {
	kafka kafka.Config
	topic string // the full name; also the group's
	log   *slog.Logger
	gaps  prometheus.Counter
	// handle returns once the messages are dealt with, or with an error once ctx has ended.
	handle func(ctx context.Context, batch []*message.Message) error

	joined atomic.Bool
}

func (s *subscription) ready() error {
	if !s.joined.Load() {
		return fmt.Errorf("not a member of group %s yet", s.topic)
	}
	return nil
}

func (s *subscription) run(ctx context.Context) error {
	config, err := s.saramaConfig()
	if err != nil {
		return err
	}
	client, err := s.kafka.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()

	for failures := 1; ; failures++ {
		began := time.Now()
		err := s.consume(ctx, *config, kadm.NewClient(client))
		if time.Since(began) > time.Minute {
			failures = 1
		}
		if ctx.Err() == nil {
			s.log.Warn("the dead-letter consumer starts over", "error", err)
		}
		_ = backoff.Sleep(ctx, backoff.Delay(failures)) // ctx is checked next
		if ctx.Err() != nil {
			return nil
		}
	}
}

func (s *subscription) brokers() []string {
	return strings.Fields(strings.Join(s.kafka.Brokers, " ")) // sarama takes spaces and blanks literally
}

func (s *subscription) saramaConfig() (*sarama.Config, error) {
	config := s.kafka.Sarama()
	// The subscriber keeps a partition until its message is acked, even through a rebalance. A member that waits for
	// its database must not hold up the group for long.
	config.Consumer.Group.Rebalance.Timeout = 10 * time.Second
	config.Net.ReadTimeout = config.Consumer.Group.Rebalance.Timeout + 2*time.Second
	// Sarama has one connection to a broker, so a heartbeat can wait behind two fetches. Both must fit in a session.
	config.Consumer.MaxWaitTime = min(time.Second, config.Consumer.Group.Heartbeat.Interval)
	config.ChannelBufferSize = 0 // a record can take megabytes, and each partition has a buffer of its own
	return config, nil
}

// consume runs one subscriber until it fails, and says why. Left to itself the subscriber would rejoin without any
// pause when, say, the topic is missing.
func (s *subscription) consume(ctx context.Context, config sarama.Config, admin *kadm.Client) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	guard, err := newOffsetGuard(ctx, s, admin)
	if err != nil {
		return err
	}
	records := &exactUnmarshaler{stopped: ctx.Done()}
	config.Consumer.Interceptors = []sarama.ConsumerInterceptor{records}
	subscriber, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
		Brokers:               s.brokers(),
		ConsumerGroup:         s.topic,
		OverwriteSaramaConfig: &config,
		Unmarshaler:           records,
		Tracer:                guard,
	}, stopOnError{log: s.log, stop: stop, seldom: &rate.Sometimes{Interval: 10 * time.Second}})
	if err != nil {
		return fmt.Errorf("configure the subscriber: %w", err)
	}
	messages, err := subscriber.Subscribe(ctx, s.topic)
	if err != nil {
		return fmt.Errorf("subscribe to %s: %w", s.topic, err)
	}

	var watcher sync.WaitGroup
	watcher.Go(func() { stop(guard.watchTopic(ctx)) })
	for batch := gather(messages, 1); len(batch) > 0; batch = gather(messages, len(batch)) {
		if err := s.handleInParts(ctx, batch, records); err != nil {
			stop(err) // the subscriber then closes the channel
		}
	}
	watcher.Wait()
	return errors.Join(context.Cause(ctx), subscriber.Close())
}

// handleInParts hands on about maxPartBytes at a time, because storing a record takes several times its size.
func (s *subscription) handleInParts(ctx context.Context, batch []*message.Message, records *exactUnmarshaler) error {
	for len(batch) > 0 {
		var n int
		for size := 0; n < len(batch) && size < maxPartBytes; n++ {
			if err := records.fill(batch[n]); err != nil {
				return err
			}
			size += len(batch[n].Payload)
		}
		if err := s.handle(ctx, batch[:n]); err != nil {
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

// gather takes the messages that are on offer, to share one SQL commit. That is one for each partition at most, since
// a partition's next comes only after the Ack; so it allows the partitions of the last batch a moment to follow up.
func gather(messages <-chan *message.Message, expected int) []*message.Message {
	var batch []*message.Message
	var patience <-chan time.Time
	for len(batch) < expected {
		select {
		case msg, open := <-messages:
			if !open {
				return nil
			}
			if batch = append(batch, msg); patience == nil {
				patience = time.After(time.Millisecond)
			}
		case <-patience:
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

// exactUnmarshaler puts the whole record into the payload. The default one drops the key, and a message's metadata
// cannot hold repeated or null headers. Every partition has a message waiting, so the payload is made only by fill.
type exactUnmarshaler struct {
	stopped      <-chan struct{}
	waiting      sync.Map // from a message to its record
	waitingBytes atomic.Int64
}

// OnConsume is called by sarama before it hands a record on, and holds up its next fetch but not its heartbeats.
// Without it, memory would grow with the number of partitions.
func (u *exactUnmarshaler) OnConsume(*sarama.ConsumerMessage) {
	for u.waitingBytes.Load() > maxWaitingBytes {
		select {
		case <-time.After(50 * time.Millisecond):
		case <-u.stopped:
			return
		}
	}
}

func sizeOf(m *sarama.ConsumerMessage) int64 {
	size := len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		size += kafkaclient.HeaderWeight + len(h.Key) + len(h.Value)
	}
	return int64(size)
}

func (u *exactUnmarshaler) Unmarshal(m *sarama.ConsumerMessage) (*message.Message, error) {
	msg := message.NewMessage("", nil)
	u.waiting.Store(msg, m)
	u.waitingBytes.Add(sizeOf(m))
	return msg, nil
}

func (u *exactUnmarshaler) fill(msg *message.Message) (err error) {
	found, _ := u.waiting.LoadAndDelete(msg)
	m, ok := found.(*sarama.ConsumerMessage)
	if !ok {
		return errors.New("the subscriber delivered a message twice")
	}
	u.waitingBytes.Add(-sizeOf(m))
	raw := rawRecord{Key: m.Key, Value: m.Value, Headers: make([]rawHeader, len(m.Headers))}
	for i, h := range m.Headers {
		raw.Headers[i] = rawHeader{Key: h.Key, Value: h.Value}
	}
	msg.Payload, err = json.Marshal(raw)
	return err
}

// stopOnError is the subscriber's logger, which is the only place where the subscriber reports a failure.
type stopOnError struct {
	watermill.NopLogger
	log    *slog.Logger
	stop   context.CancelCauseFunc
	seldom *rate.Sometimes // an outage fails every partition every second
}

func (l stopOnError) Error(_ string, err error, _ watermill.LogFields) {
	// Sarama gets over one partition's trouble by itself. Leaving the group for it, say for a commit that a rebalance
	// refused, would start the next rebalance.
	if _, ok := errors.AsType[*sarama.ConsumerError](err); ok {
		l.seldom.Do(func() { l.log.Warn("the dead-letter consumer had trouble with a partition", "error", err) })
		return
	}
	l.stop(err)
}

func (l stopOnError) With(watermill.LogFields) watermill.LoggerAdapter { return l }
