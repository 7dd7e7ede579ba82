package order

import (
	"fmt"
	"regexp"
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

	testenv.Produce(t, p.deps.Kafka, in.result(placed.ID, schemas.StatusPaid, ""))
	refused := regexp.MustCompile(`"nacked"[^ ]* [1-9]`)
	testenv.Eventually(t, "the result to be tried", func() bool { return refused.MatchString(in.fetch("/metrics").Body.String()) })
	assert.Equal(t, pending, in.order(placed.ID).Status)

	p.exec("ALTER TABLE away RENAME TO order_totals")
	testenv.Eventually(t, "the order to be paid", func() bool { return in.order(placed.ID).Status == paid })
}

// laterSchema is a version of PaymentCompleted that the registry does not have yet, and will give id 5.
var laterSchema = strings.Replace(schemas.Text[schemas.PaymentCompleted](), "The one final result", "The result", 1)

func inLaterSchema(result *kgo.Record) *kgo.Record {
	result.Value = slices.Concat([]byte{0, 0, 0, 0, 5}, result.Value[5:])
	return result
}

func TestAResultIsKeptUntilTheRegistryGivesItsSchema(t *testing.T) {
	t.Parallel()
	for name, away := range map[string]bool{"the registry lacks it": false, "the registry is away": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newParts(t)
			p.createTopics()
			p.deps.Tuning.MaxInFlight = 1
			in, next := p.instance(), p.instance()
			late, keyless, behind := in.place("late", sample), in.place("keyless", sample), in.place("behind", sample)
			p.registryDown.Store(away)
			stop := in.run()

			withoutKey := inLaterSchema(in.result(keyless.ID, schemas.StatusFailed, "card_declined"))
			withoutKey.Key = nil
			twice := inLaterSchema(in.result(late.ID, schemas.StatusPaid, ""))
			testenv.Produce(t, p.deps.Kafka, twice, new(*twice), withoutKey, in.result(behind.ID, schemas.StatusPaid, ""))
			testenv.Eventually(t, "the result behind to be applied", func() bool { return in.order(behind.ID).Status == paid })
			in.awaitMetric("payonce_order_results_kept 2")
			assert.Equal(t, pending, in.order(late.ID).Status)
			stop()

			next.run()
			p.registryDown.Store(false)
			p.register(kafka.PaymentsTopic, laterSchema)
			testenv.Eventually(t, "the kept results to go", func() bool { return p.rows("order_kept_results") == 0 })
			assert.Equal(t, paid, next.order(late.ID).Status)
			assert.Equal(t, "card_declined", next.order(keyless.ID).FailureCode)
			counts, err := next.Counts(t.Context())
			require.NoError(t, err)
			assert.Equal(t, Counts{Paid: 2, Failed: 1}, counts)
		})
	}
}

func TestJunkAmongTheResultsIsKeptOnlyWithinBounds(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	in := p.instance()
	placed := in.place("k", sample)
	in.run()

	junk := func(key string, value []byte) *kgo.Record {
		return &kgo.Record{Topic: p.deps.Kafka.Name(kafka.PaymentsTopic), Key: []byte(key), Value: value}
	}
	records := []*kgo.Record{junk("no order of ours", []byte("x")), junk("\x00\xff", nil), junk(placed.ID, make([]byte, maxKeptBytes+1))}
	records = append(records, junk("", []byte("with no key")))
	for n := range maxKeptPerOrder + 1 {
		records = append(records, junk(placed.ID, fmt.Append(nil, n)))
	}
	testenv.Produce(t, p.deps.Kafka, records...)
	in.awaitMetric(fmt.Sprint(`payonce_order_results_skipped_total{reason="undecodable"} `, len(records)))
	assert.EqualValues(t, maxKeptPerOrder, p.rows("order_kept_results"))

	// An earlier release kept junk with no key, too.
	require.NoError(t, p.deps.DB.Exec(`INSERT INTO order_kept_results (digest, order_id, value) VALUES ('d', '', ?)`, []byte("x")).Error)
	testenv.Produce(t, p.deps.Kafka, in.result(placed.ID, schemas.StatusPaid, ""))
	testenv.Eventually(t, "the junk to go once its order is paid", func() bool { return p.rows("order_kept_results") == 0 })
	assert.Equal(t, paid, in.order(placed.ID).Status)
}
