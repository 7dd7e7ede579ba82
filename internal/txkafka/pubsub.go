package txkafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/kafka"
)

// ErrClosed is returned by a PubSub after Close.
var ErrClosed = errors.New("txkafka: closed")

// PubSub is a message.Subscriber and a message.Publisher.
type PubSub struct {
	cfg     Config
	metrics *metrics

	closing context.Context
	close   context.CancelFunc
	running sync.WaitGroup

	mu            sync.Mutex
	subscriptions map[*subscription]struct{}

	directMu sync.Mutex
	direct   *kafka.Transactor // for messages that come from no delivery
}

// New checks the configuration. It connects only when it is first used.
func New(cfg Config) (*PubSub, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	p := &PubSub{cfg: cfg, metrics: newMetrics(cfg.Metrics, cfg.Group), subscriptions: map[*subscription]struct{}{}}
	p.closing, p.close = context.WithCancel(context.Background())
	return p, nil
}

// Run routes the topic's messages to the handler until the context ends, lets
// those in flight finish, and closes the PubSub. An error or a panic is a Nack.
// Outputs are made with NewMessage, which names their topic.
func (p *PubSub) Run(ctx context.Context, topic string, handler message.HandlerFunc) error {
	// The router would log every Nack, which in an outage is thousands a second.
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: p.cfg.ShutdownGrace}, watermill.NopLogger{})
	if err != nil {
		return fmt.Errorf("txkafka: %w", err)
	}
	router.AddMiddleware(p.logFailures, Transactional, checkOutputs, middleware.Recoverer)
	router.AddHandler(p.cfg.Group, topic, p, "", p, handler)
	return errors.Join(router.Run(ctx), p.Close())
}

func (p *PubSub) logFailures(next message.HandlerFunc) message.HandlerFunc {
	sometimes := &rate.Sometimes{Interval: logInterval}
	return func(msg *message.Message) ([]*message.Message, error) {
		outputs, err := next(msg)
		if err != nil && msg.Context().Err() == nil {
			sometimes.Do(func() {
				p.cfg.Logger.WarnContext(msg.Context(), "records wait to be delivered again", "error", err)
			})
		}
		return outputs, err
	}
}

// checkOutputs turns what Publish would refuse into the handler's own error,
// so that it is logged.
func checkOutputs(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		outputs, err := next(msg)
		for _, out := range outputs {
			if err == nil {
				_, err = toRecord("", out)
			}
		}
		return outputs, err
	}
}

// Subscribe joins the group and delivers the topic's messages, riding out any
// outage. When the context ends it starts no more, gives those in flight
// ShutdownGrace to finish, commits, and closes the channel.
//
// A message's context ends once it is acked or nacked, when its partition goes
// to another member, and when the grace runs out.
func (p *PubSub) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closing.Err() != nil {
		return nil, ErrClosed
	}

	s := newSubscription(p.cfg, p.metrics, topic)
	p.subscriptions[s] = struct{}{}
	p.running.Go(func() {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(p.closing, cancel)()
		s.run(ctx)

		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.subscriptions, s)
	})
	return s.out, nil
}

// Publish stages a message whose context comes from a delivery: it is written
// if and when that delivery is acked. The other messages are written at once,
// in one transaction of their own.
func (p *PubSub) Publish(topic string, messages ...*message.Message) error {
	records := make([]*kgo.Record, len(messages))
	for i, msg := range messages {
		var err error
		if records[i], err = toRecord(topic, msg); err != nil {
			return err
		}
	}
	var direct []*kgo.Record
	for i, msg := range messages {
		if a := attemptOf(msg.Context()); a == nil {
			direct = append(direct, records[i])
		} else if err := a.stage(records[i]); err != nil {
			return err
		}
	}
	if len(direct) == 0 {
		return nil
	}
	return p.publishNow(direct)
}

func (p *PubSub) publishNow(records []*kgo.Record) (err error) {
	p.directMu.Lock()
	defer p.directMu.Unlock()
	if p.closing.Err() != nil {
		return ErrClosed
	}
	if p.direct != nil && p.direct.Spent() {
		p.direct.Close()
		p.direct = nil
	}
	if p.direct == nil {
		if p.direct, err = kafka.NewTransactor(p.closing, p.cfg.Kafka, newTransactionalID(p.cfg)); err != nil {
			return err
		}
	}
	err = p.direct.Commit(context.Background(), records, kafka.Offsets{})
	if err != nil && !errors.Is(err, kafka.ErrAborted) {
		p.direct.Close()
		p.direct = nil
	}
	return err
}

// Ready says why a subscription cannot make progress, if one cannot.
func (p *PubSub) Ready(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.subscriptions) == 0 {
		return fmt.Errorf("group %s: not subscribed", p.cfg.Group)
	}
	for s := range p.subscriptions {
		if err := s.ready(); err != nil {
			return fmt.Errorf("group %s: %w", p.cfg.Group, err)
		}
	}
	return nil
}

// Close ends every subscription as the end of its context would, and waits for them.
func (p *PubSub) Close() error {
	p.mu.Lock()
	p.close()
	p.mu.Unlock()
	p.running.Wait()

	p.directMu.Lock()
	defer p.directMu.Unlock()
	if p.direct != nil {
		p.direct.Close()
		p.direct = nil
	}
	return nil
}

// newTransactionalID is unique, because it is the group's generation that
// fences a member, not its id.
func newTransactionalID(cfg Config) string {
	return strings.TrimPrefix(cfg.Group, cfg.Kafka.Prefix) + "-" + rand.Text()[:12]
}
