package outbox

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.RaiseParallelism(6)
	goleak.VerifyTestMain(m)
}

const (
	tableName = "order_outbox"
	keys      = 5
)

// A world is an outbox table and a topic. Its events are numbered from 0.
type world struct {
	*Outbox
	t       testing.TB
	address string
	kafka   kafka.Config
	topic   string
	added   int
}

func newWorld(t testing.TB) *world {
	t.Helper()
	w := &world{t: t, address: testenv.DatabaseURL(t), kafka: testenv.Kafka(t)}
	w.topic = w.kafka.Name("events")
	testenv.Topics(t, w.kafka, 2, "events")
	w.Outbox = w.otherProcess()
	require.NoError(t, w.db.Exec(documentedDDL(t, w.db.Postgres())).Error)
	return w
}

// documentedDDL reads the table from the package's doc, which keeps that true.
func documentedDDL(t testing.TB, postgres bool) string {
	t.Helper()
	doc, err := os.ReadFile("doc.go")
	require.NoError(t, err)
	both := regexp.MustCompile(`(?s)CREATE TABLE.*?CREATE INDEX.*?;`).FindAllString(strings.ReplaceAll(string(doc), "//", ""), -1)
	require.Len(t, both, 2)
	if postgres {
		return both[0]
	}
	return both[1]
}

// otherProcess opens the outbox anew, sharing nothing but the database.
func (w *world) otherProcess() *Outbox {
	db, err := database.Open(w.t.Context(), database.Config{URL: w.address, Connections: 3})
	require.NoError(w.t, err)
	w.t.Cleanup(func() { require.NoError(w.t, db.Close()) })
	return New(db, tableName)
}

func (w *world) config() RelayConfig {
	return RelayConfig{Kafka: w.kafka, Topic: w.topic, Logger: testenv.Logger(w.t)}
}

func (w *world) next(n int) []Event {
	events := make([]Event, n)
	for i := range events {
		events[i] = Event{Topic: w.topic, Key: fmt.Append(nil, w.added%keys), Value: fmt.Append(nil, w.added)}
		w.added++
	}
	return events
}

func (w *world) add(events ...Event) {
	w.t.Helper()
	require.NoError(w.t, w.db.Write(w.t.Context(), func(tx *gorm.DB) error { return w.Add(tx, events...) }))
	w.Wake()
}

// background runs fn until the test ends, or until stop, which waits for it.
func (w *world) background(fn func(ctx context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() { fn(ctx) })
	stop = func() { cancel(); running.Wait() }
	w.t.Cleanup(stop)
	return stop
}

func (w *world) start(o *Outbox, cfg RelayConfig) (stop func()) {
	return w.background(func(ctx context.Context) {
		if err := o.Relay(ctx, cfg); err != nil {
			w.t.Error(err)
		}
	})
}

func (w *world) rows() (n int64) {
	require.NoError(w.t, w.db.Table(tableName).Where("refusal IS NULL").Count(&n).Error)
	return n
}

func (w *world) waitUntilSent() {
	w.t.Helper()
	testenv.Eventually(w.t, "an empty outbox", func() bool { return w.rows() == 0 })
}

func (w *world) published() []*kgo.Record {
	w.t.Helper()
	w.waitUntilSent()
	return testenv.ReadAll(w.t, w.kafka, w.topic)
}

func (w *world) requireEachOnceInOrder() {
	w.t.Helper()
	want, got := map[string][]string{}, map[string][]string{}
	for n := range w.added {
		key := strconv.Itoa(n % keys)
		want[key] = append(want[key], strconv.Itoa(n))
	}
	for _, r := range w.published() {
		got[string(r.Key)] = append(got[string(r.Key)], string(r.Value))
	}
	require.Equal(w.t, want, got)
}

// metric is the value of payonce_outbox_<name>, or -1 before it is registered.
func metric(t testing.TB, registry *prometheus.Registry, name string) float64 {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		if family.GetName() == "payonce_outbox_"+name {
			m := family.GetMetric()[0]
			require.Equal(t, tableName, m.GetLabel()[0].GetValue())
			return m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return -1
}
