package outbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

func TestEventsKeepTheirBytes(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	want := []Event{
		{Topic: w.topic},
		{Topic: w.topic, Key: []byte{}, Value: []byte{}},
		{Topic: w.topic, Key: []byte{0}, Value: []byte{0xff, 0}, Headers: []kgo.RecordHeader{
			{Key: "null"}, {Key: "", Value: []byte{}}, {Key: "\xff\x00", Value: []byte{0}}, {Key: "null", Value: []byte("again")},
		}},
	}
	w.add(want...)
	w.start(w.Outbox, w.config())

	var got []Event
	for _, r := range w.published() {
		got = append(got, Event{Topic: r.Topic, Key: r.Key, Value: r.Value, Headers: append([]kgo.RecordHeader(nil), r.Headers...)})
	}
	require.Len(t, got, len(want))
	for _, event := range want {
		assert.True(t, slices.ContainsFunc(got, func(e Event) bool { return fmt.Sprintf("%#v", e) == fmt.Sprintf("%#v", event) }), "%#v", got)
	}
}

func TestOnlyCommittedEventsAreSent(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.start(w.Outbox, w.config())
	changedMind := errors.New("changed my mind")
	require.ErrorIs(t, w.db.Write(t.Context(), func(tx *gorm.DB) error {
		return errors.Join(w.Add(tx, Event{Topic: w.topic}), changedMind)
	}), changedMind)
	require.ErrorIs(t, w.Add(w.db.DB, Event{}), database.ErrBadRow)

	w.add(w.next(maxBatchRows + 10)...)
	w.requireEachOnceInOrder()
}

func TestARowThatCommitsAfterALaterOneIsSent(t *testing.T) {
	t.Parallel()
	if !testenv.RealDatabase() {
		t.Skip("SQLite has one writer at a time: set PAYONCE_TEST_DATABASE")
	}
	w := newWorld(t)
	w.add(w.next(1)...)
	slow := w.db.Begin()
	defer slow.Rollback()
	require.NoError(t, slow.Exec("SET LOCAL idle_in_transaction_session_timeout = 0").Error)
	require.NoError(t, w.Add(slow, w.next(1)...))
	w.add(w.next(1)...)

	// The slow row appears amid the ids of a batch that is sent but not deleted.
	w.asRelay(func(s *sender) {
		b := w.stamp(s)
		require.Len(t, b.rows, 2)
		require.NoError(t, slow.Commit().Error)
		require.NoError(t, s.send(t.Context(), b))
	})
	w.start(w.Outbox, w.config())
	w.requireEachOnceInOrder()
}

func TestOneOfTwoRelaysWorksAndTheOtherTakesOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	first, second := w.config(), w.config()
	firstMetrics, secondMetrics := prometheus.NewRegistry(), prometheus.NewRegistry()
	first.Metrics, second.Metrics = firstMetrics, secondMetrics

	stopFirst := w.start(w.otherProcess(), first)
	w.add(w.next(10)...)
	w.waitUntilSent()
	w.start(w.otherProcess(), second)
	for range 5 {
		w.add(w.next(2)...)
		w.waitUntilSent()
	}
	assert.EqualValues(t, 20, metric(t, firstMetrics, "sent_total"))

	stopFirst()
	w.add(w.next(7)...)
	w.requireEachOnceInOrder()
	assert.EqualValues(t, 7, metric(t, secondMetrics, "sent_total"))
}

func TestEventsWaitInViewWhileKafkaIsDown(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	// A broker that hangs up on everyone.
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	var tried atomic.Bool
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			tried.Store(true)
			_ = conn.Close()
		}
	}()

	r, registry := w.newRelay(w.config()), prometheus.NewRegistry()
	registry.MustRegister(r.metrics)
	var up atomic.Bool
	reach, miss := r.fence, w.newRelay(RelayConfig{Kafka: kafka.Config{Brokers: []string{listener.Addr().String()}}}).fence
	r.fence = func(ctx context.Context) (transactor, error) {
		if up.Load() {
			return reach(ctx)
		}
		return miss(ctx)
	}
	w.add(w.next(12)...)
	w.background(r.run)

	testenv.Eventually(t, "a backlog", func() bool { return tried.Load() && w.Backlog() == 12 })
	assert.EqualValues(t, 12, metric(t, registry, "backlog"))
	assert.Positive(t, metric(t, registry, "oldest_age_seconds"))
	assert.Less(t, metric(t, registry, "oldest_age_seconds"), 600.0)

	up.Store(true)
	w.requireEachOnceInOrder()
	testenv.Eventually(t, "no backlog", func() bool { return w.Backlog() == 0 })
	assert.Zero(t, metric(t, registry, "oldest_age_seconds"))
}

func TestABatchEndsWithTheRowThatReachesItsSize(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	events := w.next(6)
	for i := range events {
		events[i].Value = make([]byte, maxBatchBytes/4)
	}
	w.add(events...)
	require.NoError(t, w.db.WithLock(t.Context(), tableName, func(ctx context.Context, session *database.Session) error {
		table := lockedTable{session: session, name: tableName, postgres: w.db.Postgres()}
		b, err := table.nextBatch(ctx, token{}, maxBatchRows)
		assert.Len(t, b.rows, 4)
		assert.True(t, b.full)
		return err
	}))
}

func TestALongBacklogIsEstimated(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.add(w.next(countUpTo + 50)...)
	measured, err := w.measure(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, countUpTo+50, measured.waiting)
}

func TestAStoppingRelaySendsWhatIsThere(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.add(w.next(10)...)
	stopping := make(chan struct{})
	close(stopping)
	w.asRelay(func(s *sender) {
		s.limit = 1
		require.NoError(t, s.sendBatches(t.Context(), stopping))
	})
	require.Zero(t, w.rows())
	w.requireEachOnceInOrder()
}

func TestBatchesAreBoundedInBytes(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.add(slices.Repeat([]Event{{Topic: w.topic, Value: make([]byte, 900_000)}}, 6)...)
	w.asRelay(func(s *sender) {
		b := w.stamp(s)
		assert.Len(t, b.rows, 5)
		assert.True(t, b.full)
	})
	w.start(w.Outbox, w.config())
	assert.Len(t, w.published(), 6)
}

func TestARefusedEventIsSetAsideAndSentOnceItFits(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	admin := kadm.NewClient(testenv.Client(t, w.kafka))
	_, err := admin.CreateTopic(t.Context(), 1, -1, map[string]*string{"max.message.bytes": new("2000")}, w.kafka.Name("small"))
	require.NoError(t, err)

	w.add(Event{Topic: w.topic})
	require.NoError(t, w.db.Exec(`UPDATE order_outbox SET headers = ?`, []byte{0x7e}).Error)
	w.add(w.next(3)...)
	w.add(Event{Topic: w.kafka.Name("small"), Value: bytes.Repeat([]byte("x"), 3000)})
	w.add(w.next(3)...)
	cfg, registry := w.config(), prometheus.NewRegistry()
	cfg.Metrics = registry
	stop := w.start(w.Outbox, cfg)
	w.requireEachOnceInOrder()
	testenv.Eventually(t, "two refusals in view", func() bool { return metric(t, registry, "refused_events") == 2 })
	stop()

	require.NoError(t, w.db.Exec(`UPDATE order_outbox SET headers = NULL, topic = ?`, w.topic).Error)
	w.asRelay(func(s *sender) { assert.EqualValues(t, 2, w.rows()) })
	w.start(w.Outbox, cfg)
	assert.Len(t, w.published(), 8)
}

func BenchmarkDrain(b *testing.B) {
	w := newWorld(b)
	w.add(slices.Repeat([]Event{{Topic: w.topic, Key: []byte("key"), Value: make([]byte, 100)}}, b.N)...)
	stopping := make(chan struct{})
	close(stopping)
	w.asRelay(func(s *sender) {
		b.ReportAllocs()
		b.ResetTimer()
		require.NoError(b, s.sendBatches(b.Context(), stopping))
		b.StopTimer()
	})
}
