package faults

import (
	"context"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/schemas"
)

// safeguard is a piece of the product, how to take it out, and the one accident that it is there for.
type safeguard struct {
	name                       string
	file, snippet, replacement string
	provoke                    func(context.Context, *pipeline) (orderID string)
	want                       check.Kind
}

var safeguards = []safeguard{
	{
		name:    "stored intent",
		file:    "services/payment/charge.go",
		snippet: `if p.Hold != "" {`,
		// Not for flaky cards: they decline each new intent, and would never end.
		replacement: `if a.order.PaymentMethod == "pm_card_visa" {
				p.IntentID = ""
				a.ledger.db.Exec("UPDATE payments SET intent_id = '' WHERE order_id = ?", a.order.ID)
			}
			if p.Hold != "" {`,
		provoke: func(ctx context.Context, p *pipeline) string {
			// While the provider remembers the order's key, that leads to the same intent too.
			require.NoError(p.t, p.setSwitch(ctx, "key_ttl_s", 0))
			return p.crashAt(ctx, confirming, proxy.Answered)
		},
		want: check.ChargedTwice,
	},
	{
		name:        "guarded settle",
		file:        "services/payment/ledger.go",
		snippet:     "settleGuard = `payments.status = 'pending' AND ",
		replacement: "settleGuard = `",
		provoke:     raceTwoCopies,
		want:        check.DuplicateResult,
	},
	{
		name:    "transactional commit",
		file:    "txkafka/fallback.go",
		snippet: `err := s.transactor.Commit(s.ctx, b.outputs, offsets)`,
		replacement: `err := s.transactor.Commit(s.ctx, b.outputs, kafkaclient.Offsets{})
			if err == nil { err = s.transactor.Commit(s.ctx, nil, offsets) }`,
		provoke: crashBetweenHopAndPosition,
		want:    check.DuplicateHop,
	},
	{
		name:        "relay token",
		file:        "internal/outbox/takeover.go",
		snippet:     `parseToken(metadata); ok {`,
		replacement: `parseToken(metadata); ok { sent = token{}`,
		provoke: func(ctx context.Context, p *pipeline) string {
			return p.crashAt(ctx, relayStep("order", "commits", kmsg.EndTxn), proxy.Answered)
		},
		want: check.DuplicateEvent,
	},
	{
		name:        "read_committed",
		file:        "internal/kafkaclient/cluster.go",
		snippet:     `kgo.ReadCommitted()`,
		replacement: `kgo.ReadUncommitted()`,
		provoke:     abortAnOrder,
		want:        check.StrayCharge,
	},
	{
		name:        "alarm",
		file:        "internal/recovery/monitor.go",
		snippet:     "on state, alarm *Alarm) error {",
		replacement: "on state, alarm *Alarm) error { if alarm != nil { return nil }",
		provoke:     restoreAfterAnOrder,
		want:        check.Lost,
	},
	{
		name:        "refund's reservation",
		file:        "services/order/refund.go",
		snippet:     "left := o.AmountCaptured - max(reserved, o.AmountRefunded)",
		replacement: "left := o.AmountCaptured - max(0*reserved, o.AmountRefunded)",
		provoke:     refundTooMuch,
		want:        check.OverRefunded,
	},
	{
		name:        "list before send",
		file:        "services/payment/refund.go",
		snippet:     "if g, err = a.syncRefunds(ctx, g); err != nil { // list before every send",
		replacement: "if err != nil { //",
		provoke:     loseRefundsReply,
		want:        check.RefundedTwice,
	},
}

func TestBrokenSafeguardsAreCaught(t *testing.T) {
	skipUnlessAsked(t)
	t.Parallel()
	ctx, logs := begin(t), filepath.Join(folder(t, "safeguards"), "logs")
	parts := startParts(t, 1, logs)
	provoke := func(t *testing.T, binary string, s safeguard) (orderID string, verdict check.Verdict) {
		p := startPipeline(ctx, t, parts, layout{binary, filepath.Join(logs, path.Base(t.Name())), patientTiming(), 1, 2})
		p.startAudit(ctx, soundBinary(t))
		orderID = s.provoke(ctx, p)
		return orderID, p.judge(ctx)
	}
	for _, s := range safeguards {
		t.Run(s.name+" in place", func(t *testing.T) {
			t.Parallel()
			_, verdict := provoke(t, soundBinary(t), s)
			require.Empty(t, verdict.Violations)
		})
		t.Run(s.name+" broken", func(t *testing.T) {
			t.Parallel()
			orderID, verdict := provoke(t, brokenBinary(t, s.file, s.snippet, s.replacement), s)
			found := verdict.Of(s.want)
			require.Len(t, found, 1, "want %q among %v", s.want, verdict.Violations)
			require.Equal(t, orderID, found[0].OrderID)
			t.Log(found[0])
		})
	}
}

// TestSafeguardsAreWhereExpected runs unasked, so that a refactoring cannot quietly disarm the test above.
func TestSafeguardsAreWhereExpected(t *testing.T) {
	for _, s := range safeguards {
		replaceOnce(t, s.file, s.snippet, s.replacement)
	}
}

// crashBetweenHopAndPosition keeps the retry service down until the order has been read again.
// Otherwise the first copy could become a dead letter by then, and its hold would stop the second.
func crashBetweenHopAndPosition(ctx context.Context, p *pipeline) string {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p.awaitIdle(ctx)
	retry := p.instance("retry", 1)
	retry.kill()

	hopped := false // a position from before the hop only passes over markers
	position := func(r proxy.Request) bool {
		if r.Contains("-relay") {
			return false
		}
		hopped = hopped || request(kmsg.Produce)(r)
		return request(kmsg.TxnOffsetCommit, ".orders")(r) || hopped && request(kmsg.OffsetCommit, ".orders")(r)
	}
	id := p.crashIdleAt(ctx, step{"sends its position", "payment", check.Broken, false, position}, proxy.Sent)
	// The order has had its attempt, so only the new process's own count shows that it was read again.
	for !strings.Contains(rig.Call(p.t, http.MethodGet, p.instance("payment", 1).url()+"/metrics", "").Body, `route="retry"`) {
		require.True(p.t, sleep(ctx, 50*time.Millisecond), "the order was not read again")
	}
	require.NoError(p.t, startAll(ctx, retry))
	return id
}

// raceTwoCopies holds one handler between its charge and its settle, while a copy of the order on the other partition overtakes it.
func raceTwoCopies(ctx context.Context, p *pipeline) string {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	trap := p.providerProxy.Trap(proxy.Answered, confirming.match)
	id := p.place(ctx, check.Healthy)
	held, err := trap.Wait(ctx)
	require.NoError(p.t, err)
	defer held.Release()

	// The copy on the order's own partition only queues behind it.
	client, lines := p.producer(), p.book.lines()
	for partition := range p.partitions {
		record := p.orderRecord(ctx, id, lines[len(lines)-1].Content)
		record.Partition, record.Headers = int32(partition), []kgo.RecordHeader{{Key: check.CopyHeader}}
		require.NoError(p.t, client.ProduceSync(ctx, record).FirstErr())
	}
	require.NoError(p.t, p.awaitEnd(ctx, id))
	return id
}

// refundTooMuch asks for two refunds of 60% at once. The payment service is away meanwhile, so that neither
// can have failed before the other is answered.
func refundTooMuch(ctx context.Context, p *pipeline) string {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	c := p.newClient(ctx, check.Healthy, noTerms)
	require.True(p.t, c.reaches(ctx, "paid"))
	p.instance("payment", 1).stop()
	c.refundTwice(ctx, c.part(60))
	require.NoError(p.t, startAll(ctx, p.instance("payment", 1)))
	return c.id
}

// loseRefundsReply does so at a provider that forgets each key at once.
func loseRefundsReply(ctx context.Context, p *pipeline) string {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	require.NoError(p.t, p.setSwitch(ctx, "key_ttl_s", 0))
	id, reply := p.holdAt(ctx, sendingRefund, proxy.Answered)
	reply.Drop()
	return id
}

// abortAnOrder is another producer that writes an order and thinks better of it.
func abortAnOrder(ctx context.Context, p *pipeline) string {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	const id = "aborted-order"
	client := p.producer(kgo.TransactionalID(p.prefix + "stranger"))
	content := check.Content{CustomerID: "stranger", Amount: 500, Currency: "USD", PaymentMethod: check.Healthy}
	require.NoError(p.t, client.BeginTransaction())
	require.NoError(p.t, client.ProduceSync(ctx, p.orderRecord(ctx, id, content)).FirstErr())
	require.NoError(p.t, client.EndTransaction(ctx, kgo.TryAbort))
	return id
}

func (p *pipeline) producer(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(p.parts.brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	require.NoError(p.t, err)
	p.t.Cleanup(client.Close)
	return client
}

func (p *pipeline) orderRecord(ctx context.Context, id string, c check.Content) *kgo.Record {
	topic := p.prefix + "orders"
	registry, err := schemas.NewRegistry(schemas.RegistryConfig{URL: p.registry.url()})
	require.NoError(p.t, err)
	codec, err := schemas.NewCodec[schemas.OrderCreated](ctx, registry, topic)
	require.NoError(p.t, err)
	value, err := codec.Encode(schemas.OrderCreated{
		OrderID: id, CustomerID: c.CustomerID, Amount: c.Amount, Currency: c.Currency, PaymentMethod: c.PaymentMethod, CreatedAt: time.Now(),
	})
	require.NoError(p.t, err)
	return &kgo.Record{Topic: topic, Key: []byte(id), Value: value}
}
