package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

// paddedRecords gives each order's record a header of that size.
func paddedRecords(p *rig.Pipeline, size int, orders ...*rig.Order) []*kgo.Record {
	records := p.Records(0, orders...)
	for _, record := range records {
		record.Headers = []kgo.RecordHeader{{Key: "padding", Value: make([]byte, size)}}
	}
	return records
}

// holdOn is the cause for which the ledger holds an order, or "".
func holdOn(t *testing.T, p *rig.Pipeline, o *rig.Order) (cause string) {
	db, err := database.Open(t.Context(), database.Config{URL: p.Database, Connections: 1})
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.Raw(`SELECT hold FROM payments WHERE order_id = ?`, o.ID).Row().Scan(&cause))
	return cause
}

func TestARecordThatATopicFindsTooLargeHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, "PAYONCE_RETRY_DELAYS=1h", "PAYONCE_PARTITIONS=1")
	p.SetTopicConfig(rig.Retry0, "max.message.bytes", "10000")
	p.SetTopicConfig(rig.DLQ, "max.message.bytes", "30000")
	large, huge, healthy := rig.Foreign(check.Broken), rig.Foreign(check.Broken), rig.Foreign(check.Healthy)
	tooLargeInSum := foreignOrders(4, check.Broken)
	junk := &kgo.Record{Topic: p.Kafka.Name(rig.Orders), Key: []byte("junk"), Value: rig.Avro(9999, strings.Repeat("x", 200_000))}
	p.Produce(slices.Concat(paddedRecords(p, 20_000, large), paddedRecords(p, 200_000, huge), []*kgo.Record{junk},
		paddedRecords(p, 6000, tooLargeInSum...), p.Records(0, healthy))...)

	p.Payment = p.Exec("payment")
	p.AwaitConsumed(rig.Orders)
	p.RequirePaidOnce(healthy)
	require.Contains(t, p.Payment.Output(), "raise max.message.bytes")
	require.Len(t, p.Read(rig.Retry0), len(tooLargeInSum))
	require.Len(t, p.Read(rig.DLQ), 3)
	require.Len(t, p.AwaitRecord(large, rig.DLQ).Headers["padding"], 20_000)
	require.Equal(t, []string{"too_large", "too_large", ""}, []string{holdOn(t, p, large), holdOn(t, p, huge), holdOn(t, p, tooLargeInSum[0])})

	// The letter that had to be cut down is still an order.
	p.Provider.SetFaults(`{"healed": true}`)
	p.Retry = p.Exec("retry").AwaitReady()
	require.Equal(t, "undecodable", p.AwaitLetter(&rig.Order{ID: "junk"}).Cause)
	p.Replay(p.AwaitLetter(large))
	p.Replay(p.AwaitLetter(huge))
	p.RequirePaidOnce(huge)
	p.Retry.AwaitMetric(1, "payonce_outbox_refused_events", `outbox="replay_outbox"`)
}

func TestARecordThatATopicCallsInvalidHoldsUpNoOther(t *testing.T) {
	if !testenv.RealKafka() {
		t.Skip("the embedded broker checks neither keys nor timestamps; set PAYONCE_TEST_BROKERS")
	}
	t.Parallel()
	p := rig.Prepare(t, "PAYONCE_RETRY_DELAYS=1h", "PAYONCE_PARTITIONS=1")
	p.Payment, p.Retry = p.Exec("payment"), p.Exec("retry")
	p.AwaitReady()
	p.SetTopicConfig(rig.Retry0, "cleanup.policy", "compact")
	p.SetTopicConfig(rig.DLQ, "cleanup.policy", "compact")
	p.SetTopicConfig(rig.Retry0, "message.timestamp.before.max.ms", "600000")

	orders := foreignOrders(4, check.Broken)
	records := p.Records(0, orders...)
	keyless := orders[2]
	records[2].Key, records[1].Timestamp = nil, time.Now().Add(-time.Hour)
	p.Produce(records...)

	letter := p.AwaitLetter(keyless)
	require.Equal(t, []string{"refused", "refused"}, []string{letter.Cause, holdOn(t, p, keyless)})
	p.AwaitConsumed(rig.Orders)
	require.Len(t, p.Read(rig.Retry0), 3)
	p.Provider.SetFaults(`{"healed": true}`)
	p.Replay(letter)
	p.RequirePaidOnce(keyless)
}

func TestWhileNoTopicTakesWritesTheOffsetIsNotCommitted(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, "PAYONCE_RETRY_DELAYS=1h")
	p.Payment = p.Exec("payment").AwaitReady()
	limit := p.TopicConfig(rig.Retry0, "max.message.bytes")
	p.SetTopicConfig(rig.Retry0, "max.message.bytes", "100")
	p.SetTopicConfig(rig.DLQ, "max.message.bytes", "100")
	o := rig.Foreign(check.Broken)
	p.Write(0, o)

	p.Payment.AwaitMetric(3, "payonce_consumer_commits_total", `result="aborted"`)
	require.False(t, p.Payment.Ready())
	require.LessOrEqual(t, p.Committed(rig.Orders)[0].At, int64(0))
	require.Empty(t, p.Read(rig.DLQ))

	p.SetTopicConfig(rig.Retry0, "max.message.bytes", limit)
	p.AwaitConsumed(rig.Orders)
	require.Len(t, p.RecordsOf(o, rig.Retry0), 1)
	p.Payment.AwaitReady()
}

func TestRecordsInARetryTopicThatLeftTheListAreDrained(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, "PAYONCE_RETRY_DELAYS=1ms,1h", "PAYONCE_AUDIT_INTERVAL=100ms", "PAYONCE_AUDIT_GRACE="+auditGrace.String())
	healed, doomed := p.Place(check.FlakyTwice), p.Place(check.Broken)
	p.AwaitRecord(healed, rig.Retry1)
	p.AwaitRecord(doomed, rig.Retry1)
	p.Retry.Stop()

	// The payment service keeps the long list, as in the middle of a rolling change.
	p.Env = append(p.Env, "PAYONCE_RETRY_DELAYS=1ms", "PAYONCE_ORDERS_URL="+p.Order.URL())
	drainer := p.Exec("retry", "--consumers=retry-0")
	p.RequirePaidOnce(healed)
	p.AwaitRecord(doomed, rig.DLQ)
	require.NotEmpty(t, holdOn(t, p, doomed), "with no dead-letter store running, only the handler can have set it")

	later := p.Place(check.Broken)
	p.AwaitRecord(later, rig.DLQ)
	require.Empty(t, p.RecordsOf(later, rig.Retry1))
	require.NotEmpty(t, holdOn(t, p, later))
	auditor := p.Exec("audit", "--serve")
	awaitAudit(t, auditor)

	_, err := p.Admin().DeleteTopic(t.Context(), p.Kafka.Name(rig.Retry1))
	require.NoError(t, err)
	testenv.Eventually(t, "the consumer of the deleted topic to stop", func() bool { return strings.Contains(drainer.Output(), "its consumer stops") })
	drainer.AwaitReady()
	awaitAudit(t, auditor)
}

func TestRelaysAndHopsUsePartitionsThatAreAddedWhileTheyRun(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, "PAYONCE_PARTITIONS=1", "PAYONCE_RETRY_DELAYS=1ms")
	// The rig's reader keeps to the partitions that it finds first, so it is asked only once all are in use.
	var orders []*rig.Order
	payOne := func() {
		o := p.Place(check.FlakyOnce)
		orders = append(orders, o)
		testenv.Eventually(t, "an order to be paid", func() bool { return p.Status(o) == "paid" })
	}
	payOne()

	topics := []string{rig.Orders, rig.Retry0, rig.Payments}
	for _, topic := range topics {
		added, err := p.Admin().CreatePartitions(t.Context(), 3, p.Kafka.Name(topic))
		require.NoError(t, errors.Join(err, added.Error()))
	}
	testenv.Eventually(t, "records on a new partition of each topic", func() bool {
		payOne()
		return !slices.ContainsFunc(topics, func(topic string) bool {
			ends, err := p.Admin().ListEndOffsets(t.Context(), p.Kafka.Name(topic))
			return err != nil || ends[p.Kafka.Name(topic)][1].Offset <= 0
		})
	})

	// A key that has moved brings a second copy of its order to another partition.
	first := p.AwaitRecord(orders[0], rig.Orders)
	p.Produce(&kgo.Record{Topic: p.Kafka.Name(rig.Orders), Partition: 1, Key: first.Key, Value: first.Value})
	testenv.Eventually(t, "the copy to be read", func() bool {
		ends, err := p.Admin().ListEndOffsets(t.Context(), p.Kafka.Name(rig.Orders))
		return err == nil && p.Committed(rig.Orders)[1].At == ends[p.Kafka.Name(rig.Orders)][1].Offset
	})
	p.RequirePaidOnce(orders...)
	require.Len(t, p.Read(rig.Orders), len(orders)+1)
}
