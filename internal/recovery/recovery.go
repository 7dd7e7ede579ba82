// Package recovery sends orders again after Kafka has deleted records that were not yet handled.
//
// A consumer that finds such a gap reports it on the recovery topic (see kafka.Config.ReportGap).
// Nothing says which orders were in the gap, so the order service and the payment service each
// answer a report in the same way: they wait until the records that survived have been handled,
// and then send every order that their own database still shows as pending to the first retry
// topic. A copy of an order is always safe there, because the ledger charges an order once.
//
// A report is committed only after its orders were sent, so a crash repeats the work.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	"example.com/payonce/internal/retrytopic"
	"example.com/payonce/internal/text"
	"example.com/payonce/internal/txkafka"
	"example.com/payonce/schemas"
)

const (
	// PageSize is how many orders are read and sent at a time.
	PageSize = 500

	// gatherReports lets the other partitions of a topic report their gaps, so that one pass answers all.
	gatherReports = time.Second
	pollInterval  = 500 * time.Millisecond
)

// Orders is a service's table of orders, in the order of their ids.
type Orders interface {
	// Last returns an id at or above that of every pending order, or "" if there is none.
	// The events of the orders up to that id are in Kafka when it returns.
	Last(ctx context.Context) (string, error)
	// Pending returns the first pending orders with ids above after, PageSize at most, and the
	// id up to which it has looked. That is last for the final page.
	Pending(ctx context.Context, after, last string) (orders []schemas.OrderCreated, through string, err error)
}

// Config sets up one service's reader of the recovery topic.
type Config struct {
	Kafka   kafka.Config
	Chain   retrytopic.Chain
	Service string // names its group
	Orders  Orders
	Codec   *schemas.Codec[schemas.OrderCreated]
	// OnResult, if set, gets the topic's other records: results that the ledger has sent again.
	OnResult message.HandlerFunc

	Tuning  txkafka.Tuning
	Logger  *slog.Logger
	Metrics prometheus.Registerer // optional
}

// Consumer answers the reports of gaps.
type Consumer struct {
	cfg    Config
	topic  string
	pubSub *txkafka.PubSub
	resent prometheus.Counter
	active prometheus.Gauge

	mu       sync.Mutex
	answered kadm.ListedOffsets // reports below these offsets came before the last complete pass began
}

// New connects to nothing until Run.
func New(cfg Config) (*Consumer, error) {
	metrics := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"source": cfg.Service}, cfg.Metrics))
	c := &Consumer{
		cfg: cfg, topic: cfg.Kafka.Name(kafka.RecoveryTopic),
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
	c.pubSub, err = txkafka.New(txkafka.Config{
		Kafka: cfg.Kafka, Group: cfg.Kafka.Name(cfg.Service + "-recovery"), OnGap: cfg.Kafka.ReportGap, DueAt: dueAt,
		Tuning: cfg.Tuning, Logger: cfg.Logger, Metrics: cfg.Metrics,
	})
	return c, err
}

func dueAt(record *kgo.Record) time.Time {
	if retrytopic.Header(record.Headers, kafka.GapHeader) == nil {
		return time.Time{}
	}
	// The writer's clock may be ahead of ours.
	return time.Now().Add(min(time.Until(record.Timestamp), 0) + gatherReports)
}

// Run works until ctx ends, and rides out any outage.
func (c *Consumer) Run(ctx context.Context) error {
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
func (c *Consumer) answer(ctx context.Context, report *kgo.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if report.Offset < c.answered[c.topic][report.Partition].Offset {
		return nil
	}
	c.active.Set(1)
	defer c.active.Set(0)
	log := c.cfg.Logger.With("gap", text.Clean(string(retrytopic.Header(report.Headers, kafka.GapHeader)), 300))
	log.WarnContext(ctx, "a topic has lost records: pending orders are sent again once its other records have been handled")

	client, err := c.cfg.Kafka.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	reports, err := admin.ListEndOffsets(ctx, c.topic)
	if err = errors.Join(err, reports.Error()); err != nil {
		return fmt.Errorf("list the offsets of %s: %w", c.topic, err)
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
	c.answered = reports
	log.InfoContext(ctx, "pending orders were sent again", "orders", sent)
	return nil
}

// awaitSurvivors follows the records that Kafka still has down the chain. Without it a backlog would be
// sent twice, and an old order in that backlog would become a dead letter although it was never lost.
func (c *Consumer) awaitSurvivors(ctx context.Context, admin *kadm.Client) error {
	if err := c.awaitGroup(ctx, admin, kafka.PaymentGroup, kafka.OrdersTopic); err != nil {
		return err
	}
	for _, step := range c.cfg.Chain.Retries {
		if err := c.awaitGroup(ctx, admin, step.Topic, step.Topic); err != nil {
			return err
		}
	}
	return nil
}

// awaitGroup returns once a group has finished the records that its topic holds now.
func (c *Consumer) awaitGroup(ctx context.Context, admin *kadm.Client, group, topic string) error {
	group, topic = c.cfg.Kafka.Name(group), c.cfg.Kafka.Name(topic)
	ends, err := admin.ListEndOffsets(ctx, topic)
	if err = errors.Join(err, ends.Error()); err != nil {
		return fmt.Errorf("list the offsets of %s: %w", topic, err)
	}
	return backoff.Retry(ctx, c.cfg.Logger, "read the position of group "+group, func() error {
		for {
			starts, startsErr := admin.ListStartOffsets(ctx, topic)
			positions, err := admin.FetchOffsets(ctx, group)
			if errors.Is(err, kerr.GroupIDNotFound) {
				err = nil
			}
			if err = cmp.Or(startsErr, starts.Error(), err, positions.Error()); err != nil {
				return err
			}
			behind := false
			for partition, end := range ends[topic] {
				behind = behind || max(positions[topic][partition].At, starts[topic][partition].Offset) < end.Offset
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
func (c *Consumer) resend(ctx context.Context, client *kgo.Client, last string) (sent int, err error) {
	for after := ""; after != last; {
		err := backoff.Retry(ctx, c.cfg.Logger, "send pending orders again", func() error {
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

func (c *Consumer) send(ctx context.Context, client *kgo.Client, orders []schemas.OrderCreated) error {
	records := make([]*kgo.Record, len(orders))
	for i, order := range orders {
		value, err := c.cfg.Codec.Encode(order)
		if err != nil {
			return fmt.Errorf("order %q: %w", order.OrderID, err)
		}
		records[i] = &kgo.Record{
			Topic: c.cfg.Kafka.Name(kafka.RetryTopic(0)), Key: []byte(order.OrderID), Value: value, Headers: retrytopic.ResendHeaders(),
		}
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	c.resent.Add(float64(len(records)))
	return nil
}
