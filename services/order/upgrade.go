package order

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/retrytopic"
)

// Avro lets an old program read a new event, by dropping the fields that it does not know. For a payment
// that can be wrong: without its provider_customer a saved card fails, and without its reference an invoice
// can be paid twice. So while an older release consumes orders, an order that uses such a field is accepted,
// but its event waits in a table that no relay reads. Other orders pass it.

const (
	closedGatePause = 500 * time.Millisecond
	openGatePause   = 2 * time.Second
)

// needsUpgrade reports whether a consumer from before kafkaclient.ClientID's revision would mishandle the order.
func (c content) needsUpgrade() bool {
	return c.ProviderCustomer != "" || c.Reference != "" || len(c.Metadata) > 0
}

// upgradeGate moves waiting events to the outbox whenever every consumer is new.
type upgradeGate struct {
	kafka           kafka.Config
	chain           retrytopic.Chain
	waiting, outbox *outbox.Outbox
	monitor         *recovery.Monitor
	log             *slog.Logger
	gauge           prometheus.Gauge

	open  atomic.Bool // it is closed until Kafka has answered
	count atomic.Int64
}

// holds reports whether an order's event must wait.
func (g *upgradeGate) holds(c content) bool { return c.needsUpgrade() && !g.open.Load() }

// run works until ctx ends. While Kafka is away, the gate stays as it is.
func (g *upgradeGate) run(ctx context.Context) error {
	client, err := g.kafka.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	waitLog := rate.Sometimes{Interval: time.Minute}
	for {
		err := g.check(ctx, client)
		g.release(ctx)

		pause := closedGatePause
		switch open, waiting := g.open.Load(), g.count.Load(); {
		case open && waiting == 0:
			pause = openGatePause
		case !open && waiting > 0:
			waitLog.Do(func() {
				g.log.WarnContext(ctx, "orders with a reference, metadata or a provider_customer wait until every consumer is new", "orders", waiting, "cause", err)
			})
		}
		if backoff.Sleep(ctx, pause) != nil {
			return nil
		}
	}
}

// check opens or closes the gate. Its error says why the gate has not been opened.
func (g *upgradeGate) check(ctx context.Context, client *kgo.Client) error {
	consumers, err := g.kafka.DescribeConsumers(ctx, client, g.chain)
	switch {
	case err != nil:
		return err
	case consumers.Outdated != "":
		g.open.Store(false)
		return errors.New("a process of an older release is " + consumers.Outdated)
	case consumers.Stopped: // it may come back as the release that it was, so the gate stays as it is
		return errors.New("no payment process is running")
	}
	g.open.Store(true)
	return nil
}

// release lets the waiting events go if the gate is open, and counts those that are left.
// It fails only while the database is away, which the relay reports.
func (g *upgradeGate) release(ctx context.Context) {
	count, err := g.waiting.Len(ctx)
	if err != nil {
		return
	}
	if count > 0 && g.open.Load() && g.monitor.Err() == nil && g.waiting.MoveTo(ctx, g.outbox) == nil {
		count = 0
	}
	g.count.Store(count)
	g.gauge.Set(float64(count))
}
