package audit_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/embedded"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
	"example.com/payonce/services/audit"
)

func TestASourceThatIsAwayCausesNoFinding(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.intents.away.Store(true)
	w.pay(w.newOrder())
	gone := w.newOrder()
	w.accept(gone, "pending")
	w.start()

	longAfter := time.Now().Add(4 * grace)
	r := w.await("the other sources", func(r *audit.Report) bool {
		return sourceOf(r, "topics").ReadThrough.After(longAfter) && sourceOf(r, "order-api").ReadThrough.After(longAfter) &&
			sourceOf(r, "provider").Error != ""
	})
	assert.Empty(t, names(r))
	assert.Equal(t, []string{"provider"}, r.Unread())
	assert.Contains(t, sourceOf(r, "provider").Error, "401")
	assert.NotContains(t, sourceOf(r, "provider").Error, providerKey)

	w.intents.away.Store(false)
	assert.Empty(t, w.expect("lost accepted "+gone.ID).Unread())
}

func TestRestartsAndRivalsCountEverythingOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const rounds, each = 4, 260
	stop := func() {}
	for round := range rounds {
		var records []*kgo.Record
		for i := range each {
			o, age := w.newOrder(), time.Duration(0)
			if round == 0 { // a past of many seconds, which several readers share
				age = time.Duration(i/7) * time.Second
			}
			w.intents.charge(w.intents.create(o.ID, o.Currency, age), o.Amount)
			w.accept(o, "paid")
			records = append(records, w.orderRecord(kafka.OrdersTopic, o), w.resultRecord(o, schemas.StatusPaid))
		}
		w.produce(records...)
		previous := stop
		stop = w.start()
		w.await("some of it", func(r *audit.Report) bool { return stageOf(r, "orders").Count > int64(round*each) })
		previous()
	}
	r := w.expect()
	for _, stage := range []string{"accepted", "orders", "payments", "charged"} {
		assert.EqualValues(t, rounds*each, stageOf(r, stage).Count, stage)
		assert.EqualValues(t, rounds*each*1999, stageOf(r, stage).Sums["USD"], stage)
	}
}

func TestAFailedWriteLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.start()
	w.judged()
	require.NoError(t, w.deps.DB.Exec(`ALTER TABLE audit_findings RENAME TO hidden`).Error)
	o := w.pay(w.newOrder())
	w.publish(o)
	time.Sleep(2 * grace) // lets some transactions fail halfway; the outcome is the same for any number
	require.NoError(t, w.deps.DB.Exec(`ALTER TABLE hidden RENAME TO audit_findings`).Error)
	r := w.expect("duplicated orders " + o.ID)
	assert.EqualValues(t, 2, stageOf(r, "orders").Count)
	assert.EqualValues(t, 1, stageOf(r, "charged").Count)
}

func TestPruningKeepsWhatIsOpenAndInventsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Retention = 2 * grace
	done, gone, waiting := w.pay(w.newOrder()), w.newOrder(), w.newOrder()
	w.accept(gone, "pending")
	w.publish(waiting)
	w.hop(dlq, waiting, 2, 0)
	w.start()
	w.expect("lost accepted " + gone.ID)
	testenv.Eventually(t, "pruning", func() bool { return w.get("/v1/audit/orders/"+done.ID).Code == 404 })

	// The payment service answers a repeated order with no second result.
	w.publish(done)
	w.consume(kafka.OrdersTopic)
	r := w.judged()
	assert.Equal(t, []string{"lost accepted " + gone.ID}, names(r))
	assert.EqualValues(t, 1, r.Waiting[dlq])

	w.hop(retry0, waiting, 2, 1)
	w.consume(retry0)
	w.expect("lost accepted "+gone.ID, "lost "+retry0+" "+waiting.ID)
	w.await("the repeat to be pruned too", func(r *audit.Report) bool { return r.Unjudged == 0 && len(r.UnjudgedOrders) == 0 })
}

func TestRecordsDeletedBeforeTheAuditBeganAreNotLost(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for range 5 {
		w.pay(w.newOrder())
	}
	var before kadm.Offsets
	before.AddOffset(w.deps.Kafka.Name(kafka.OrdersTopic), 0, 3, -1)
	before.AddOffset(w.deps.Kafka.Name(kafka.PaymentsTopic), 0, 5, -1)
	deleted, err := kadm.NewClient(w.client).DeleteRecords(t.Context(), before)
	require.NoError(t, err)
	require.NoError(t, deleted.Error())

	w.start()
	r := w.judged()
	assert.Empty(t, names(r))
	assert.Zero(t, r.Unjudged, "the order API and the provider agree on them")
	assert.NotZero(t, sourceOf(r, "topics").BlindBefore)

	gone := w.newOrder()
	w.accept(gone, "pending")
	w.expect("lost accepted " + gone.ID)
}

func TestTheAggregateLagsUntilItsGraceHasPassed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	broker, err := embedded.StartBroker(embedded.BrokerConfig{})
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	aggregate := kafka.Config{Brokers: []string{broker.Addr()}, Prefix: "eu." + w.deps.Kafka.Prefix}
	w.cfg.Region, w.cfg.AggregateBrokers = "eu", aggregate.Brokers
	// mirror stands in for MirrorMaker, and copies the records at those indexes.
	mirror := func(topic string, indexes ...int) {
		records := testenv.ReadAll(t, w.deps.Kafka, w.deps.Kafka.Name(topic))
		for _, i := range indexes {
			r := records[i]
			testenv.Produce(t, aggregate, &kgo.Record{Topic: "eu." + r.Topic, Key: r.Key, Value: r.Value, Timestamp: r.Timestamp})
		}
	}
	first, second, gone := w.pay(w.newOrder()), w.pay(w.newOrder()), w.newOrder()
	w.accept(gone, "pending")
	regional := []string{"lost accepted " + gone.ID}

	w.start() // with no topics yet, the aggregate cannot be read
	w.expect(regional...)
	r := w.judged()
	assert.Equal(t, regional, names(r))
	assert.EqualValues(t, 4, r.Aggregate.LagRecords)
	assert.Greater(t, r.Aggregate.LagSeconds, grace.Seconds())
	assert.Equal(t, []string{"aggregate"}, r.Unread())

	testenv.Topics(t, aggregate, 1, kafka.OrdersTopic, kafka.PaymentsTopic)
	mirror(kafka.OrdersTopic, 0, 1)
	mirror(kafka.PaymentsTopic, 0, 0)
	regional = append(regional, "duplicated aggregate-payments "+first.ID)
	w.expect(append(slices.Clone(regional), "lost aggregate-payments "+second.ID)...)

	mirror(kafka.PaymentsTopic, 1)
	assert.Equal(t, &audit.Aggregate{Region: "eu"}, w.expect(regional...).Aggregate)
}
