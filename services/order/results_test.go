package order

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

func (in *instance) result(id string, outcome schemas.PaymentStatus, failureCode string) *kgo.Record {
	in.t.Helper()
	value, err := in.results.codec.Encode(schemas.PaymentCompleted{
		OrderID: id, Status: outcome, Amount: 1999, Currency: "USD", FailureCode: failureCode, CompletedAt: time.Now(),
	})
	require.NoError(in.t, err)
	return &kgo.Record{Topic: in.deps.Kafka.Name(kafka.PaymentsTopic), Key: []byte(id), Value: value}
}

func TestResultsGiveOrdersOneFinalStatus(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	in := p.instance()
	in.run()
	good, bad, waiting := in.place("good", sample), in.place("bad", sample), in.place("waiting", sample)

	garbage := in.result(good.ID, schemas.StatusFailed, "")
	garbage.Value = garbage.Value[:10]
	testenv.Produce(t, p.deps.Kafka,
		garbage,
		in.result("someone else's order", schemas.StatusPaid, ""),
		in.result(strings.Repeat("x", 50_000), schemas.StatusPaid, ""),
		in.result(good.ID, schemas.StatusPaid, ""),
		in.result(good.ID, schemas.StatusFailed, "late"),
		in.result(bad.ID, schemas.StatusFailed, "card_declined\x1b"),
		in.result(bad.ID, schemas.StatusPaid, ""),
	)
	in.awaitMetric(`payonce_order_results_skipped_total{reason="not_pending"} 4`)
	in.awaitMetric(`payonce_order_results_skipped_total{reason="undecodable"} 1`)
	in.awaitMetric(`payonce_orders_completed_total{status="paid"} 1`)
	in.awaitMetric(`payonce_order_completion_seconds_count{status="failed"} 1`)

	good, bad = in.order(good.ID), in.order(bad.ID)
	assert.Equal(t, paid, good.Status)
	assert.Empty(t, good.FailureCode)
	require.NotNil(t, good.CompletedAt)
	assert.WithinRange(t, *good.CompletedAt, good.CreatedAt, time.Now())
	assert.Equal(t, failed, bad.Status)
	assert.Equal(t, `card_declined\x1b`, bad.FailureCode)
	assert.Equal(t, waiting, in.order(waiting.ID))
	assert.Equal(t, good, in.place("good", sample), "a repeated request sees the order as it is now")

	counts, err := in.Counts(t.Context())
	require.NoError(t, err)
	assert.Equal(t, Counts{Pending: 1, Paid: 1, Failed: 1}, counts)
}

func TestAResultWaitsOutADatabaseOutage(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	in := p.instance()
	placed := in.place("k", sample)
	p.exec("ALTER TABLE order_totals RENAME TO away")
	in.run()

	// A result of no order needs no totals. Once it is through, the one before it has been tried.
	testenv.Produce(t, p.deps.Kafka, in.result(placed.ID, schemas.StatusPaid, ""), in.result("other", schemas.StatusPaid, ""))
	in.awaitMetric(`payonce_order_results_skipped_total{reason="not_pending"} 1`)
	assert.Equal(t, pending, in.order(placed.ID).Status)

	p.exec("ALTER TABLE away RENAME TO order_totals")
	testenv.Eventually(t, "the order to be paid", func() bool { return in.order(placed.ID).Status == paid })
}

func TestAResultIsNotSkippedWhileTheRegistryIsAway(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	in := p.instance()
	placed := in.place("k", sample)
	p.registryDown.Store(true)
	in.run()

	// Only the registry can say whether this schema id exists.
	unknownSchema := in.result(placed.ID, schemas.StatusFailed, "")
	unknownSchema.Value = slices.Concat([]byte{0, 0, 0, 1, 0}, unknownSchema.Value[5:])
	testenv.Produce(t, p.deps.Kafka, unknownSchema, in.result(placed.ID, schemas.StatusPaid, ""))
	testenv.Eventually(t, "a second try at the registry", func() bool { return p.turnedAway.Load() >= 2 })
	in.awaitMetric(`payonce_order_results_skipped_total{reason="undecodable"} 0`)
	assert.Equal(t, pending, in.order(placed.ID).Status)

	p.registryDown.Store(false)
	testenv.Eventually(t, "the order to be paid", func() bool { return in.order(placed.ID).Status == paid })
}
