package txkafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/kafkaclient"
)

var (
	// ErrClosed is returned by a PubSub after Close.
	ErrClosed = errors.New("txkafka: closed")
	// ErrNoDelivery is returned by Publish for a message that belongs to no delivery.
	ErrNoDelivery = errors.New("txkafka: the message belongs to no delivery: " +
		"add the Transactional middleware, or publish it outside the handler's transaction with Immediate")
)

// PubSub is a message.Subscriber and a message.Publisher.
type PubSub struct {
	cfg     Config
	cluster kafkaclient.Cluster

	closing context.Context
	close   context.CancelFunc
	running sync.WaitGroup

	mu            sync.Mutex
	subscriptions map[*subscription]struct{}

	immediate immediatePublisher
}

// New checks the configuration. It connects only when it is first used.
func New(cfg Config) (*PubSub, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("txkafka: %w", err)
	}
	cluster, err := kafkaclient.FromOptions(cfg.Client)
	if err != nil {
		return nil, fmt.Errorf("txkafka: Config.Client: %w", err)
	}
	p := &PubSub{cfg: cfg, cluster: cluster, subscriptions: map[*subscription]struct{}{}}
	p.closing, p.close = context.WithCancel(context.Background())
	p.immediate = immediatePublisher{closing: p.closing, cluster: cluster, group: cfg.Group}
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

	s := newSubscription(p.cfg, p.cluster, topic)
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

// Publish stages a handler's outputs: they are written if and when their delivery is
// acked. A message belongs to a delivery through the Transactional middleware, or by
// having that delivery's context. Any other is refused with ErrNoDelivery.
func (p *PubSub) Publish(topic string, messages ...*message.Message) error {
	records, err := toRecords(topic, messages)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(messages, func(msg *message.Message) bool { return handoffOf(msg.Context()) == nil }) {
		return ErrNoDelivery
	}
	for i, msg := range messages {
		if err := handoffOf(msg.Context()).stage(records[i]); err != nil {
			return err
		}
	}
	return nil
}

// Immediate returns a publisher that writes at once, in one transaction for each call. What a
// handler writes with it stays written if that handler then fails, and is repeated with the record.
func (p *PubSub) Immediate() message.Publisher { return &p.immediate }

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
	return p.immediate.Close()
}

// newTransactionalID is unique, because it is the group's generation that
// fences a member, not its id.
func newTransactionalID(group string) string { return group + "-" + rand.Text()[:12] }
