package notify

import (
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

func TestAResultHasOneBodyAndOneIDHoweverOftenItIsPublished(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(http.ResponseWriter, *http.Request, string, int) {})
	f.cfg.RetryDelays, f.cfg.Since = []time.Duration{0}, completedAt
	const order = "a.b\r\nc"
	result := schemas.PaymentCompleted{
		OrderID: order, Status: schemas.StatusFailed, Amount: 1999, Currency: "USD", CompletedAt: completedAt,
		ProviderRef: "pi_1", FailureCode: "card_declined", Reference: "invoice-7", AdviceCode: "try_again_later",
	}
	beforeSince := result
	beforeSince.CompletedAt = completedAt.Add(-time.Millisecond)
	f.publish(beforeSince)
	f.publish(result)
	f.start()
	f.publish(result)

	got := f.await(order, 2)[0]
	require.JSONEq(t, `{"type":"order.failed","timestamp":"2020-01-02T03:04:05.006Z","data":{
		"order_id":"a.b\r\nc","reference":"invoice-7","status":"failed","amount":1999,"currency":"USD",
		"provider_ref":"pi_1","failure_code":"card_declined","advice_code":"try_again_later"}}`, got.body)
	require.Equal(t, "msg_e2a5cabd628009820818756751172ded", got.id, "shops have stored the ids of released versions")
}

// The default delays run 180,000 times too fast. The shop's clock is what an event has waited by them,
// so a slow machine cannot help the test to pass.
func TestTheDefaultsOutlastADayLongOutageAndAnEventThatIsAlwaysRefused(t *testing.T) {
	t.Parallel()
	const scale = 180_000
	delays := testenv.Defaults[Config](t).RetryDelays
	duringTheDay := 0
	for waited := time.Duration(0); waited <= 24*time.Hour; duringTheDay++ {
		require.Less(t, duringTheDay, len(delays), "the retries end within a day")
		waited += delays[duringTheDay]
	}
	statuses := map[string]int{"500": 500, "404": 404, "401": 401, "410": 410, "refused": 400}
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request, order string, n int) {
		switch {
		case n >= duringTheDay && order != "refused":
		case statuses[order] == 0: // it is down
			panic(http.ErrAbortHandler)
		default:
			w.WriteHeader(statuses[order])
		}
	})
	for i := range f.cfg.RetryDelays {
		f.cfg.RetryDelays[i] /= scale
	}
	f.start()
	orders := []string{"refused", "down", "500", "404", "401", "410"}
	f.pay(orders...)
	for kind, e := range oneOfEach {
		e.OrderID = kind
		orders = append(orders, kind)
		f.announce(e)
	}

	tries := f.await("refused", len(delays)+1)
	for i, delay := range delays {
		assert.GreaterOrEqual(t, tries[i+1].at.Sub(tries[i].at), delay/scale)
	}
	for _, order := range orders[1:] {
		assert.Len(t, f.await(order, duringTheDay+1), duringTheDay+1, order)
	}
	letter := f.awaitLetters(1)["refused"]
	require.Equal(t, []any{len(delays) + 1, causeNotAccepted, "the shop answered 400"}, []any{letter.Attempts, letter.Cause, letter.Error})
}

func TestAnEventsDeadLetterIsReplayedWhereNoOlderReleaseReadsIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(w http.ResponseWriter, _ *http.Request, _ string, n int) {
		if n < 2 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	f.cfg.RetryDelays = []time.Duration{0}
	f.start()
	refund := oneOfEach["refund.succeeded"]
	refund.OrderID = "refunded"
	f.announce(refund)
	f.pay("paid")
	require.Equal(t, causeNotAccepted, f.awaitLetters(2)["refunded"].Cause)

	_, err := Replay(t.Context(), f.deps.Kafka, func(Letter) bool { return true })
	require.NoError(t, err)
	f.await("refunded", 3)
	f.await("paid", 3)
	released := testenv.ReadAll(t, f.deps.Kafka, f.deps.Kafka.Name("webhook-retry-0"))
	require.Len(t, released, 2)
	for _, record := range released {
		require.Equal(t, "paid", string(record.Key))
	}
}

func TestOnlyEventsThatAreNewsToTheShopAreSent(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(http.ResponseWriter, *http.Request, string, int) {})
	f.cfg.RetryDelays, f.cfg.Since = []time.Duration{0}, completedAt.Add(time.Millisecond)
	later := completedAt.Add(time.Second)
	for _, e := range []schemas.PaymentEvent{
		{Type: schemas.EventPhaseChanged},
		{Type: schemas.EventPhaseChanged, Phase: schemas.PhaseProcessing},
		{Type: schemas.EventPhaseChanged, Phase: schemas.PhaseDeadLetter},
		{Type: schemas.EventRefundChanged, RefundStatus: schemas.RefundPending},
		{Type: schemas.EventRefundChanged, RefundStatus: schemas.RefundUnknown},
		{Type: schemas.EventDisputeChanged, DisputeID: "dp_1"},
		{Type: schemas.EventRestated, Phase: schemas.PhaseAuthorized, RefundStatus: schemas.RefundSucceeded},
		{Type: "of_a_later_release", Phase: schemas.PhaseAuthorized},
	} {
		e.OrderID, e.OccurredAt = "quiet", later
		f.announce(e)
	}
	f.announce(schemas.PaymentEvent{OrderID: "before since", Type: schemas.EventDisputeOpened})
	f.announce(schemas.PaymentEvent{OrderID: "news", Type: schemas.EventDisputeOpened, OccurredAt: later})
	_, stop := f.start()
	f.await("news", 1)
	stop() // which lets the earlier records finish

	require.Len(t, f.requests, 1)
	f.awaitLetters(0)
}

func TestRetryAfterDelaysItsOwnEventAndNoOther(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(w http.ResponseWriter, _ *http.Request, order string, n int) {
		if n == 0 {
			w.Header().Set("Retry-After", order)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	f.cfg.RetryDelays, f.cfg.Concurrency = []time.Duration{0}, 1
	f.start()
	f.pay("600")
	f.await("600", 1)
	f.pay("1")

	tries := f.await("1", 2)
	require.GreaterOrEqual(t, tries[1].at.Sub(tries[0].at), time.Second)
	require.Len(t, f.await("600", 1), 1)
}

func TestRetriesThatHangLeaveSlotsForNewResults(t *testing.T) {
	t.Parallel()
	var hanging atomic.Int32
	hold := make(chan struct{})
	release := sync.OnceFunc(func() { close(hold) })
	defer release()
	f := newFixture(t, func(w http.ResponseWriter, _ *http.Request, order string, n int) {
		if n == 0 && order != "new" {
			w.WriteHeader(http.StatusInternalServerError)
		} else if n > 0 {
			hanging.Add(1)
			<-hold
		}
	})
	f.cfg.RetryDelays, f.cfg.Concurrency, f.cfg.Timeout = []time.Duration{0}, 2, time.Hour
	f.start()
	f.pay("a", "b", "c")
	testenv.Eventually(t, "all three on the retry topic", func() bool {
		return hanging.Load() > 0 && len(testenv.ReadAll(t, f.deps.Kafka, f.deps.Kafka.Name(results.retryTopic(0)))) == 3
	})
	f.pay("new")
	f.await("new", 1)
	require.EqualValues(t, 1, hanging.Load())

	release()
	testenv.Eventually(t, "the other retries", func() bool { return hanging.Load() == 3 })
}

func TestDeadLettersAreCountedReplayedAndDiscarded(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(w http.ResponseWriter, _ *http.Request, _ string, n int) {
		if n < 2 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	metrics := prometheus.NewRegistry()
	f.cfg.RetryDelays, f.deps.Metrics = []time.Duration{0}, metrics
	s, _ := f.start()
	counted := func() float64 {
		s.countLetters(t.Context())
		families, err := metrics.Gather()
		require.NoError(t, err)
		return families[len(families)-1].GetMetric()[0].GetGauge().GetValue() // they are sorted by name
	}
	f.write("junk", []byte("not Avro"))
	f.write("unknown schema", []byte("\x00\x00\x00\x03\xe7"))
	f.pay("a", "b")
	before := f.awaitLetters(4)
	assert.Equal(t, 1, before["junk"].Attempts)
	assert.Equal(t, 2, before["unknown schema"].Attempts, "the registry might have caught up")
	assert.EqualValues(t, 4, counted())

	replayed, err := Replay(t.Context(), f.deps.Kafka, func(l Letter) bool { return l.OrderID == "a" })
	require.NoError(t, err)
	require.Equal(t, 1, replayed)
	f.await("a", 3)
	discarded, err := Discard(t.Context(), f.deps.Kafka, func(l Letter) bool { return l.Cause == causeUndecodable })
	require.NoError(t, err)
	require.Equal(t, 2, discarded)
	require.Equal(t, before["b"].FailedAt, f.awaitLetters(1)["b"].FailedAt)

	_, err = Replay(t.Context(), f.deps.Kafka, func(Letter) bool { return true })
	require.NoError(t, err)
	f.await("b", 3)
	require.Zero(t, counted())
}

func TestAShorterListOfDelaysStrandsNoWebhook(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(w http.ResponseWriter, _ *http.Request, _ string, n int) {
		if n < 2 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	f.cfg.RetryDelays = []time.Duration{0, time.Hour}
	_, stop := f.start()
	f.pay("a")
	f.await("a", 2)
	stop()

	f.cfg.RetryDelays = f.cfg.RetryDelays[:1]
	f.start()
	f.await("a", 3)
}

func TestARetryTopicThatForgetsTooSoonIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, nil)
	require.NoError(t, kafka.EnsureTopics(t.Context(), f.deps.Kafka, f.deps.Layout, kafka.Topic{Name: results.retryTopic(0), Retention: time.Hour}))
	f.cfg.RetryDelays = []time.Duration{2 * time.Hour}
	_, err := New(t.Context(), f.cfg, f.deps)
	require.ErrorContains(t, err, "raise its retention.ms")
}

func TestAHugeLetterDoesNotStopTheReplayOfOthers(t *testing.T) {
	t.Parallel()
	cluster := testenv.Kafka(t)
	require.NoError(t, kafka.EnsureTopics(t.Context(), cluster, kafka.Layout{Partitions: 1},
		kafka.Topic{Name: deadLetterTopic, TakesCopies: true}, kafka.Topic{Name: results.retryTopic(0), TakesCopies: true}))
	huge := make([]byte, 2*transactionBytes)
	_, _ = rand.Read(huge)
	topic := cluster.Name(deadLetterTopic)
	client := testenv.Client(t, cluster, kgo.ProducerBatchMaxBytes(2*int32(len(huge))))
	require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: huge}, &kgo.Record{Topic: topic, Key: []byte("a")}).FirstErr())

	_, err := Replay(t.Context(), cluster, func(l Letter) bool { return l.OrderID == "a" })
	require.NoError(t, err)
	require.Len(t, testenv.ReadAll(t, cluster, cluster.Name(results.retryTopic(0))), 1)
	left := testenv.ReadAll(t, cluster, topic)
	require.Len(t, left, 1)
	require.True(t, slices.Equal(huge, left[0].Value))
}
