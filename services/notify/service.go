// Package notify tells the shop of each payment's result, refunds and disputes, and of a payment that waits
// for the shop or its customer, by signed webhooks (https://www.standardwebhooks.com).
//
// Each is sent at least once, always under the same id. One that the shop does not accept goes through retry
// topics of its own and at last to a dead-letter topic, so it holds up neither the payments nor other webhooks.
// The service has no database.
package notify

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/txkafka"
)

const (
	// maxInFlight bounds a consumer's records that are being sent, wait for a slot or wait out a Retry-After.
	maxInFlight = 1024
	// maxHeldBytes is a quarter of a consumer's default, since there can be 22 of them.
	maxHeldBytes = 4 << 20

	countLettersEvery = 30 * time.Second
	maxLettersCounted = 1000
)

// Deps are the parts that the service runs on.
type Deps struct {
	Kafka    kafka.Config
	Layout   kafka.Layout // of the topics that New creates
	Registry *schemas.Registry
	Logger   *slog.Logger
	Metrics  prometheus.Registerer // optional
}

// Service sends the webhooks.
type Service struct {
	cfg         Config
	deps        Deps
	retryTopics []string
	shop        *endpoint

	consumers                  map[string]*retrytopic.Consumer // by group
	slots, retrySlots, resting chan struct{}                   // semaphores

	attempts *prometheus.CounterVec
	letters  prometheus.Gauge
}

// New checks the settings, and creates the topics that are missing. Nothing is sent until Run.
func New(ctx context.Context, cfg Config, deps Deps) (s *Service, err error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	deps.Logger = cmp.Or(deps.Logger, slog.Default())
	s = &Service{
		cfg: cfg, deps: deps, consumers: map[string]*retrytopic.Consumer{},
		slots: make(chan struct{}, cfg.Concurrency), retrySlots: make(chan struct{}, max(cfg.Concurrency/2, 1)),
		resting: make(chan struct{}, maxInFlight/2),
	}
	if s.shop, err = newEndpoint(cfg); err != nil {
		return nil, err
	}
	if err := subscribe(ctx, s, results, resultWebhook); err != nil {
		return nil, err
	}
	if err := subscribe(ctx, s, paymentEvents, eventWebhook); err != nil {
		return nil, err
	}
	s.registerMetrics()
	return s, nil
}

// subscribe adds a consumer for the source and one for each of its retry topics.
func subscribe[E schemas.Event](ctx context.Context, s *Service, from source, webhookOf func(E) event) error {
	chain, err := from.prepareChain(ctx, s.deps.Kafka, s.deps.Layout, s.cfg.RetryDelays)
	if err != nil {
		return err
	}
	codec, err := schemas.NewCodec[E](ctx, s.deps.Registry, chain.Source)
	if err != nil {
		return err
	}
	decode := newDecoder(codec, webhookOf)

	topics := map[string]string{s.deps.Kafka.Name(from.group): chain.Source} // by group
	for _, step := range chain.Retries {
		topics[step.Topic] = step.Topic
		s.retryTopics = append(s.retryTopics, step.Topic)
	}
	// These consumers write nothing but copies that must wait anyway, so they can spare the brokers most transactions.
	tuning := txkafka.Tuning{MaxInFlight: maxInFlight, MaxHeldBytes: maxHeldBytes, CommitInterval: min(slices.Min(s.cfg.RetryDelays)/2, 2*time.Second)}
	for group, topic := range topics {
		// There is no OnGap: the pipeline's would send orders again, and a gap here has lost only webhooks.
		s.consumers[group], err = retrytopic.NewConsumer(retrytopic.Config{
			Client: s.deps.Kafka.ClientOptions(), Group: group, Logger: s.deps.Logger, KeyName: "order_id",
			Tuning:   tuning,
			Observer: retrytopic.Observer{Observer: kafka.ConsumerMetrics(s.deps.Metrics, group)},
		}, chain, topic, func(msg *message.Message) error { return s.deliver(msg, decode, topic == chain.Source) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) registerMetrics() {
	factory := promauto.With(s.deps.Metrics)
	s.attempts = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_webhook_attempts_total",
		Help: "Attempts to deliver a webhook, by result.",
	}, []string{"result"})
	for _, result := range []string{resultDelivered, causeNoAnswer, causeNotAccepted, causeUndecodable} {
		s.attempts.WithLabelValues(result) // so that rate() sees the first one
	}
	s.letters = factory.NewGauge(prometheus.GaugeOpts{
		Name: "payonce_webhook_dead_letters",
		Help: "Webhooks that wait for an operator, counted up to 1000.",
	})
}

// Groups gives the full names of the consumer groups.
func (s *Service) Groups() []string { return slices.Sorted(maps.Keys(s.consumers)) }

// Topics gives the full names of the topics that the service writes to.
func (s *Service) Topics() []string {
	return append(slices.Clone(s.retryTopics), s.deps.Kafka.Name(deadLetterTopic))
}

// Mount adds a ready check for each consumer. The shop has none: restarting this service would not mend it.
func (s *Service) Mount(srv *httpserve.Server) {
	for group, consumer := range s.consumers {
		srv.AddReadyCheck(group, consumer.Ready)
	}
}

// Run works until ctx ends, and waits out any outage.
func (s *Service) Run(ctx context.Context) error {
	defer s.shop.transport.CloseIdleConnections()
	group, ctx := errgroup.WithContext(ctx)
	for _, consumer := range s.consumers {
		group.Go(func() error { return consumer.Run(ctx) })
	}
	group.Go(func() error {
		for s.countLetters(ctx); backoff.Sleep(ctx, countLettersEvery) == nil; {
			s.countLetters(ctx)
		}
		return nil
	})
	return group.Wait()
}

// countLetters reads the topic, so that the alert outlasts a restart and ends with a replay.
func (s *Service) countLetters(ctx context.Context) {
	count := 0
	err := EachLetter(ctx, s.deps.Kafka, func(Letter) (done bool) {
		count++
		return count == maxLettersCounted
	})
	if err == nil {
		s.letters.Set(float64(count))
	} else if ctx.Err() == nil {
		s.deps.Logger.WarnContext(ctx, "cannot count the webhooks' dead letters", "error", err)
	}
}
