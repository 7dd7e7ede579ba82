package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/txkafka"
)

// This file sends orders again after Kafka has deleted records that were not yet handled.
//
// A consumer that finds such a gap reports it on the recovery topic (see kafka.Config.ReportGap).
// Nothing says which orders were in the gap, so the order service and the payment service each
// answer a report in the same way: they wait until the records that survived have been handled,
// and then send every order that their own database still shows as pending to the first retry
// topic. A copy of an order is always safe there, because the ledger charges an order once.
//
// A service can have more to send, such as the requests that a gap in the commands may have taken. That
// goes first, so that no order is sent again ahead of its cancel.
//
// A report is committed only after its orders were sent, so a crash repeats the work.

const (
	// PageSize is how many orders are read, sent or mended at a time.
	PageSize = 500

	// gatherReports lets the other partitions of a topic report their gaps, so that one pass answers all.
	gatherReports = time.Second
	pollInterval  = 500 * time.Millisecond
)

// PendingOrders is a service's table of orders, in the order of their ids.
type PendingOrders interface {
	// Last returns an id at or above that of every pending order, or "" if there is none.
	// The events of the orders up to that id are in Kafka when it returns.
	Last(ctx context.Context) (string, error)
	// Pending returns the first pending orders with ids above after, PageSize at most, and the
	// id up to which it has looked. That is last for the final page.
	Pending(ctx context.Context, after, last string) (orders []Order, through string, err error)
}

// GapConfig sets up one service's reader of the recovery topic.
type GapConfig struct {
	Kafka   kafka.Config
	Chain   retrytopic.Chain
	Service string // names its group
	Orders  PendingOrders
	Monitor *Monitor
	Codec   *schemas.Codec[schemas.OrderCreated]

	// SendAgain sends what else a gap in a topic may have taken. The topic's name has no prefix.
	SendAgain func(ctx context.Context, topic string) error

	// These two are set by a service that learns from the payments topic how its orders ended.
	ResultsGroup string              // reads that topic; without the topic prefix
	OnResult     message.HandlerFunc // gets the results that the ledger sends again on the recovery topic

	Tuning  txkafka.Tuning
	Logger  *slog.Logger
	Metrics prometheus.Registerer // optional
}

// GapConsumer answers the reports of gaps.
type GapConsumer struct {
	cfg    GapConfig
	topic  string
	pubSub *txkafka.PubSub
	resent prometheus.Counter
	active prometheus.Gauge

	mu sync.Mutex // held for a whole pass
	// The last complete pass over the pending orders, and the last complete answer for each topic.
	lastPass gapPass
	lastSent map[string]gapPass
}

// A gapPass has answered every report from before it began.
type gapPass struct {
	began time.Time
	ends  kadm.ListedOffsets // of the recovery topic, at that time
}

// covers makes two tests, since neither is enough alone: clocks differ, and a topic that is created again starts at offset 0.
func (p gapPass) covers(report *kgo.Record) bool {
	return report.Offset < p.ends[report.Topic][report.Partition].Offset && report.Timestamp.Before(p.began)
}

// NewGapConsumer connects to nothing until Run.
func NewGapConsumer(cfg GapConfig) (*GapConsumer, error) {
	metrics := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"source": cfg.Service}, cfg.Metrics))
	c := &GapConsumer{
		cfg: cfg, topic: cfg.Kafka.Name(kafka.RecoveryTopic), lastSent: map[string]gapPass{},
		resent: metrics.NewCounter(prometheus.CounterOpts{
			Name: "payonce_orders_resent_total",
			Help: "Pending orders sent again from a service's database after a gap in a topic.",
		}),
		active: metrics.NewGauge(prometheus.GaugeOpts{
			Name: "payonce_resend_in_progress",
			Help: "1 from the report of a gap until the pending orders have been sent again.",
		}),
	}
	var err error
	c.pubSub, err = kafka.NewPubSub(kafka.ConsumerConfig{
		Kafka: cfg.Kafka, Group: cfg.Service + "-recovery", DueAt: dueAt,
		Tuning: cfg.Tuning, Logger: cfg.Logger, Metrics: cfg.Metrics,
	})
	return c, err
}

// dueAt makes a report wait for gatherReports after it was written. A result is due at once.
func dueAt(record *kgo.Record) time.Time {
	if retrytopic.Header(record.Headers, kafka.GapHeader) == nil {
		return time.Time{}
	}
	// The writer's clock may be ahead of ours.
	return time.Now().Add(min(time.Until(record.Timestamp), 0) + gatherReports)
}

// Run works until ctx ends, and rides out any outage.
func (c *GapConsumer) Run(ctx context.Context) error {
	return c.pubSub.Run(ctx, c.topic, func(msg *message.Message) ([]*message.Message, error) {
		record := txkafka.RecordOf(msg)
		if retrytopic.Header(record.Headers, kafka.GapHeader) != nil {
			// A pass can wait for days, so a shutdown ends it at once.
			pass, cancel := context.WithCancel(msg.Context())
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			return nil, c.answer(pass, record)
		}
		if c.cfg.OnResult != nil {
			return c.cfg.OnResult(msg)
		}
		return nil, nil
	})
}

// answer makes one pass over the pending orders, unless an earlier pass covers the report.
func (c *GapConsumer) answer(ctx context.Context, report *kgo.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	gap := text.Clean(string(retrytopic.Header(report.Headers, kafka.GapHeader)), 300)
	topic, _, _ := strings.Cut(strings.TrimPrefix(gap, c.cfg.Kafka.Prefix), "/")
	if !slices.Contains([]string{kafka.CommandsTopic, kafka.EventsTopic, kafka.PaymentsTopic}, topic) {
		topic = kafka.OrdersTopic // or one of its retry topics
	}
	if c.lastSent[topic].covers(report) {
		return nil
	}
	began := time.Now()
	c.active.Set(1)
	defer c.active.Set(0)
	log := c.cfg.Logger.With("gap", gap)
	log.WarnContext(ctx, "a topic has lost records: pending orders are sent again once its other records have been handled")

	client, err := c.cfg.Kafka.NewClient(kgo.ProducerBatchMaxBytes(kafka.MinBatchBytes))
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	ends, err := admin.ListEndOffsets(ctx, c.topic)
	if err = errors.Join(err, ends.Error()); err != nil {
		return fmt.Errorf("list the offsets of %s: %w", c.topic, err)
	}

	if c.cfg.SendAgain != nil {
		if err := c.cfg.SendAgain(ctx, topic); err != nil {
			return fmt.Errorf("send again what a gap in %s may have taken: %w", topic, err)
		}
	}
	if topic == kafka.CommandsTopic || topic == kafka.EventsTopic || c.lastPass.covers(report) { // no order is left to send
		c.lastSent[topic] = gapPass{began, ends}
		return nil
	}

	last, err := c.cfg.Orders.Last(ctx)
	var sent int
	if err == nil && last != "" {
		if err = c.awaitSurvivors(ctx, admin); err == nil {
			sent, err = c.resend(ctx, client, last)
		}
	}
	if err != nil {
		return fmt.Errorf("send pending orders again: %w", err)
	}
	c.lastPass = gapPass{began, ends}
	c.lastSent[topic] = c.lastPass
	log.InfoContext(ctx, "pending orders were sent again", "orders", sent)
	return nil
}

// awaitSurvivors waits, topic by topic, until the records that Kafka still has are handled. Without it a backlog
// would be sent twice, and an old order in that backlog would become a dead letter although it was never lost.
func (c *GapConsumer) awaitSurvivors(ctx context.Context, admin *kadm.Client) error {
	if err := c.awaitGroup(ctx, admin, kafka.CommandsTopic, kafka.CommandsTopic); err != nil {
		return err
	}
	if err := c.awaitGroup(ctx, admin, kafka.PaymentGroup, kafka.OrdersTopic); err != nil {
		return err
	}
	for _, step := range c.cfg.Chain.Retries {
		if err := c.awaitGroup(ctx, admin, step.Topic, step.Topic); err != nil {
			return err
		}
	}
	if c.cfg.ResultsGroup == "" {
		return nil
	}
	return c.awaitGroup(ctx, admin, c.cfg.ResultsGroup, kafka.PaymentsTopic)
}

// awaitGroup returns once a group has finished the records that its topic holds now.
func (c *GapConsumer) awaitGroup(ctx context.Context, admin *kadm.Client, group, topic string) error {
	mayBeDeleted := c.cfg.Chain.IsLeftover(topic)
	group, topic = c.cfg.Kafka.Name(group), c.cfg.Kafka.Name(topic)
	var goals kadm.ListedOffsets
	return backoff.Retry(ctx, c.cfg.Logger, "read the position of group "+group, func() error {
		for {
			starts, startsErr := admin.ListStartOffsets(ctx, topic)
			ends, endsErr := admin.ListEndOffsets(ctx, topic)
			positions, err := admin.FetchOffsets(ctx, group)
			if errors.Is(err, kerr.GroupIDNotFound) {
				err = nil
			}
			if err = cmp.Or(startsErr, starts.Error(), endsErr, ends.Error(), err, positions.Error()); err != nil {
				if mayBeDeleted && errors.Is(err, kerr.UnknownTopicOrPartition) {
					return nil
				}
				return err
			}
			if goals == nil {
				goals = ends
			}
			behind := false
			for partition, goal := range goals[topic] {
				// A position below the log's start still counts: a consumer may hold those records in memory.
				reached := starts[topic][partition].Offset
				if position, ok := positions.Lookup(topic, partition); ok && position.At >= 0 {
					reached = position.At
				}
				// The log ends below the goal if the topic was replaced meanwhile.
				behind = behind || reached < min(goal.Offset, ends[topic][partition].Offset)
			}
			if !behind {
				return nil
			}
			if err := backoff.Sleep(ctx, pollInterval); err != nil {
				return err
			}
		}
	})
}

// resend goes on from where it was after an outage, so that no page is sent over and over.
func (c *GapConsumer) resend(ctx context.Context, client *kgo.Client, last string) (sent int, err error) {
	for after := ""; after != last; {
		err := backoff.Retry(ctx, c.cfg.Logger, "send pending orders again", func() error {
			if err := c.cfg.Monitor.Wait(ctx); err != nil {
				return err
			}
			orders, through, err := c.cfg.Orders.Pending(ctx, after, last)
			if err != nil {
				return err
			}
			if err := c.send(ctx, client, orders); err != nil {
				return err
			}
			sent, after = sent+len(orders), through
			return nil
		})
		if err != nil {
			return sent, err
		}
	}
	return sent, nil
}

func (c *GapConsumer) send(ctx context.Context, client *kgo.Client, orders []Order) error {
	var small, large []*kgo.Record
	for _, order := range orders {
		value, err := c.cfg.Codec.Encode(order.OrderCreated)
		if err != nil {
			return fmt.Errorf("order %q: %w", order.OrderID, err)
		}
		record := &kgo.Record{
			Topic: c.cfg.Kafka.Name(kafka.RetryTopic(0)), Key: []byte(order.OrderID), Value: value, Headers: ResendHeaders(order.KeyHash),
		}
		if len(value) < kafka.MinBatchBytes/2 {
			small = append(small, record)
		} else {
			large = append(large, record)
		}
	}
	if err := client.ProduceSync(ctx, small...).FirstErr(); err != nil {
		return err
	}
	c.resent.Add(float64(len(small)))
	return c.sendLarge(ctx, large)
}

// sendLarge is for orders whose metadata may not fit in the smallest batch. Each goes alone, so that a topic which is too
// small for one takes the others.
func (c *GapConsumer) sendLarge(ctx context.Context, records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	client, err := c.cfg.Kafka.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	for _, record := range records {
		switch err := client.ProduceSync(ctx, record).FirstErr(); {
		case errors.Is(err, kerr.MessageTooLarge):
			c.cfg.Logger.ErrorContext(ctx, "a pending order is too large for its topic: raise max.message.bytes, then run `payonce recover`",
				"topic", record.Topic, "order_id", text.Clean(string(record.Key), maxIDBytes))
		case err != nil:
			return err
		default:
			c.resent.Inc()
		}
	}
	return nil
}
