package order

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/provider"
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
	// Those releases fail an amount of over eight digits in Stripe's units, which give ISK and UGX two more.
	tooLarge := c.Amount > 99_999_999 || c.Amount > 999_999 && (c.Currency == "ISK" || c.Currency == "UGX")
	return tooLarge || c.ProviderCustomer != "" || c.Reference != "" || len(c.Metadata) > 0 ||
		c.terms() != provider.Terms{} || c.NotBefore != nil // without not_before, an order that has just fallen due looks weeks old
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

	// A process that has stopped may come back as the release that it was. So a group stays suspect until a new
	// process has joined it. At first that holds for the payment group, of which we know nothing.
	mu       sync.Mutex
	suspects map[string]bool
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
				g.log.WarnContext(ctx, "orders that an older release would mishandle wait until every consumer is new", "orders", waiting, "cause", err)
			})
		}
		if backoff.Tick(ctx, pause) != nil {
			return nil
		}
	}
}

// check opens or closes the gate. Its error says why the gate has not been opened.
func (g *upgradeGate) check(ctx context.Context, client *kgo.Client) error {
	groups, err := g.kafka.DescribeGroups(ctx, client, g.chain)
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.suspects == nil {
		g.suspects = map[string]bool{groups[0].Name: true}
	}
	for _, group := range groups {
		switch {
		case group.OutdatedHost != "":
			g.suspects[group.Name] = true
			err = fmt.Errorf("group %s has a process of an older release, on host %s", group.Name, group.OutdatedHost)
		case group.Stopped && g.suspects[group.Name]:
			err = cmp.Or(err, fmt.Errorf("group %s has no process running", group.Name))
		default:
			delete(g.suspects, group.Name)
		}
	}
	g.open.Store(err == nil)
	return err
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
