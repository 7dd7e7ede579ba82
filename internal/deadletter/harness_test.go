package deadletter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery/recoverytest"
	"example.com/payonce/internal/testenv"
)

// TestMain lets more tests overlap than there are cores: they mostly wait for consumer groups.
func TestMain(m *testing.M) {
	testenv.RaiseParallelism(8)
	m.Run()
}

// testWork takes records whose value is a Summary in JSON. A hook that is not set succeeds.
type testWork struct {
	cancel, lookUp func(ctx context.Context, id string) (Outcome, error)
	describe       func(id string) error
	resolve        func(id string, r Resolution) (Outcome, error)
	progress       func(id string) Progress
	paused         atomic.Bool
	ended          sync.Map // the outcomes of settled orders, by id

	mu    sync.Mutex
	calls map[string]int // by "method id"
}

// Hold and Release write to a table, so that they commit and roll back with the caller's transaction.
func (*testWork) Hold(tx *gorm.DB, ids []string) error {
	rows := database.Rows(ids, database.Text("id", func(id string) string { return id }))
	return tx.Exec("INSERT INTO holds (id, held) SELECT id, true FROM ? AS new WHERE true ON CONFLICT DO NOTHING", rows).Error
}

func (*testWork) Release(tx *gorm.DB, ids []string) error {
	return tx.Exec("UPDATE holds SET held = false WHERE id IN ?", ids).Error
}

func (w *testWork) Ended(_ context.Context, ids []string) (map[string]Outcome, error) {
	outcomes := map[string]Outcome{}
	for _, id := range ids {
		if outcome, ok := w.ended.Load(id); ok {
			outcomes[id] = outcome.(Outcome)
		}
	}
	return outcomes, nil
}

func (w *testWork) Progress(_ context.Context, ids []string) (map[string]Progress, error) {
	progress := map[string]Progress{}
	for _, id := range slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "" }) {
		if progress[id] = (Progress{Outcome: Succeeded}); w.progress != nil {
			progress[id] = w.progress(id)
		}
	}
	return progress, nil
}

func (w *testWork) Paused() bool { return w.paused.Load() }

func (w *testWork) Resolve(_ context.Context, record *kgo.Record, r Resolution) (Outcome, error) {
	if id := w.note("resolve", record); w.resolve != nil {
		return w.resolve(id, r)
	}
	return r.Outcome, nil
}

func (w *testWork) note(method string, record *kgo.Record) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.calls == nil {
		w.calls = map[string]int{}
	}
	w.calls[method+" "+string(record.Key)]++
	return string(record.Key)
}

func (w *testWork) count(call string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.calls[call]
}

func (w *testWork) Cancel(ctx context.Context, record *kgo.Record) (Outcome, error) {
	if id := w.note("cancel", record); w.cancel != nil {
		return w.cancel(ctx, id)
	}
	return Failed, nil
}

func (w *testWork) LookUp(ctx context.Context, record *kgo.Record) (Outcome, error) {
	if id := w.note("look up", record); w.lookUp != nil {
		return w.lookUp(ctx, id)
	}
	return Unsettled, nil
}

func (w *testWork) Describe(_ context.Context, record *kgo.Record) (Summary, error) {
	if id := w.note("describe", record); w.describe != nil {
		if err := w.describe(id); err != nil {
			return Summary{}, err
		}
	}
	var about Summary
	if json.Unmarshal(record.Value, &about) == nil {
		about.Content = map[string]string{"order_id": about.ID}
	}
	return about, nil
}

var (
	errUnavailable = errors.New("away")
	testChain      = kafka.PaymentChain([]time.Duration{10 * time.Millisecond, 20 * time.Millisecond})
)

// rig is one deployment: a database, a cluster, and any number of instances.
type rig struct {
	t           testing.TB
	cfg         Config
	work        *testWork
	databaseURL string
	db          *database.DB
	kafka       kafka.Config
}

// newStoreRig has no broker. Its tests plant letters, and run no consumer.
func newStoreRig(t testing.TB) *rig {
	r := &rig{t: t, cfg: testenv.Defaults[Config](t), work: &testWork{}, databaseURL: testenv.DatabaseURL(t)}
	var err error
	r.db, err = database.Open(t.Context(), database.Config{URL: r.databaseURL, Connections: 4})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.db.Close()) })
	require.NoError(t, Migrate(t.Context(), r.db))
	require.NoError(t, r.db.Exec("CREATE TABLE holds (id text PRIMARY KEY, held boolean NOT NULL)").Error)
	return r
}

func newRig(t testing.TB, partitions int) *rig {
	r := newStoreRig(t)
	r.kafka = testenv.Kafka(t)
	testenv.Topics(t, r.kafka, partitions, kafka.RetryTopic(0), kafka.RetryTopic(1), kafka.DeadLetterTopic, kafka.RecoveryTopic)
	return r
}

type instance struct {
	*Service
	t       testing.TB
	server  *httpserve.Server
	metrics *prometheus.Registry
	log     logged
}

// logged is a log that a test can search.
type logged struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logged) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logged) has(s string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), s)
}

func (r *rig) instance() *instance {
	in := &instance{t: r.t, metrics: prometheus.NewRegistry()}
	var err error
	in.Service, err = New(r.t.Context(), r.cfg, Deps{
		DB: r.db, Kafka: r.kafka, Chain: testChain, OnGap: r.kafka.ReportGap, Monitor: recoverytest.Monitor(r.t, r.db),
		Work: r.work, Logger: slog.New(slog.NewTextHandler(io.MultiWriter(&in.log, r.t.Output()), nil)), Metrics: in.metrics,
	})
	require.NoError(r.t, err)
	in.server = httpserve.New(httpserve.Config{AdminKey: "key"}, testenv.Logger(r.t), in.metrics)
	in.Mount(in.server)
	return in
}

// background runs fn until the test ends or stop is called.
func background(t testing.TB, fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { fn(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func (in *instance) start() (stop func()) {
	return background(in.t, func(ctx context.Context) {
		if err := in.Run(ctx); err != nil {
			in.t.Error(err)
		}
	})
}

// request takes further headers as pairs of a name and a value.
func (in *instance) request(method, path, body string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer key")
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response := httptest.NewRecorder()
	in.server.ServeHTTP(response, request)
	return response
}

// call expects a status from a path under /v1/dead-letters.
func call[T any](in *instance, status int, method, path, body string, headers ...string) T {
	in.t.Helper()
	response := in.request(method, "/v1/dead-letters"+path, body, headers...)
	require.Equal(in.t, status, response.Code, "%s %s: %s", method, path, response.Body)
	var answer T
	require.NoError(in.t, json.Unmarshal(response.Body.Bytes(), &answer))
	return answer
}

func get[T any](in *instance, path string) T {
	in.t.Helper()
	return call[T](in, http.StatusOK, http.MethodGet, path, "")
}

func post[T any](in *instance, status int, path, body string, headers ...string) T {
	in.t.Helper()
	return call[T](in, status, http.MethodPost, path, body, headers...)
}

func (in *instance) awaitOpen(count int) []letter {
	in.t.Helper()
	testenv.Eventually(in.t, fmt.Sprint(count, " open letters"), func() bool { return get[backlogSummary](in, "/summary").Count >= int64(count) })
	items := get[page](in, "?limit=1000").Items
	require.Len(in.t, items, count)
	return items
}

func (in *instance) awaitJob(id int64, until func(job) bool) (j job) {
	in.t.Helper()
	testenv.Eventually(in.t, "the job's progress", func() bool {
		j = get[job](in, fmt.Sprint("/jobs/", id))
		return until(j)
	})
	return j
}

func ended(j job) bool { return j.State != jobRunning }

func (in *instance) scrape() string { return in.request(http.MethodGet, "/metrics", "").Body.String() }

// dead is a record as the last retry topic would have sent it.
func (r *rig) dead(cause string, about Summary) *kgo.Record {
	value, err := json.Marshal(about)
	require.NoError(r.t, err)
	return &kgo.Record{
		Topic: r.kafka.Name(kafka.DeadLetterTopic), Key: []byte(about.ID), Value: value,
		Headers: []kgo.RecordHeader{{Key: "payonce-cause", Value: []byte(cause)}},
	}
}

func order(id string) Summary {
	return Summary{ID: id, Amount: 100, Currency: "USD", CreatedAt: time.Now(), InDoubt: true}
}

// orders are the records of o1, o2 and so on.
func (r *rig) orders(count int) []*kgo.Record {
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = r.dead("timeout", order(fmt.Sprint("o", i+1)))
	}
	return records
}

// plant stores records as the consumer would. In an empty store they get the ids 1, 2 and so on.
func (in *instance) plant(records ...*kgo.Record) {
	for chunk := range slices.Chunk(in.incoming(records), 100) { // a write has a deadline, also under the race detector
		require.NoError(in.t, in.save(in.t.Context(), chunk))
	}
}

// plantFirstRelease stores records with the columns and the statements of the first release, which knew no holds and no joins.
func (in *instance) plantFirstRelease(records ...*kgo.Record) {
	for _, a := range in.incoming(records) {
		require.NoError(in.t, in.db.Exec("INSERT INTO dead_letter_records VALUES (?, ?)", a.Fingerprint, a.encoded).Error)
		require.NoError(in.t, in.db.Exec(`INSERT INTO dead_letters (fingerprint, state, order_id, cause, error, amount, currency,
				in_doubt, unrelated, attempts, replays, kafka_partition, kafka_offset, size, ordered_at, dead_at, from_job, from_turn)
			VALUES (?, 'open', ?, ?, '', ?, ?, ?, ?, 3, ?, 0, ?, ?, ?, ?, 0, 0) ON CONFLICT DO NOTHING`,
			a.Fingerprint, a.OrderID, a.Cause, a.Amount, a.Currency, a.InDoubt, a.Unrelated, a.Replays, a.Offset, a.Size, a.OrderedAt, a.DeadAt).Error)
	}
}

func (in *instance) incoming(records []*kgo.Record) []incoming {
	batch := make([]incoming, len(records))
	for i, record := range records {
		raw := rawRecord{Key: record.Key, Value: record.Value}
		for _, h := range record.Headers {
			raw.Headers = append(raw.Headers, rawHeader{[]byte(h.Key), h.Value})
		}
		encoded, err := json.Marshal(raw)
		require.NoError(in.t, err)
		about, err := in.describe(in.t.Context(), record)
		require.NoError(in.t, err)
		batch[i] = newIncoming(record, encoded, about)
	}
	return batch
}

// again is the record as it comes to the dead-letter topic once more, at another offset and with these further headers.
func again(record *kgo.Record, offset int64, headers ...string) *kgo.Record {
	next := *record
	next.Offset, next.Headers = offset, slices.Clone(record.Headers)
	for pair := range slices.Chunk(headers, 2) {
		next.Headers = append(next.Headers, kgo.RecordHeader{Key: pair[0], Value: []byte(pair[1])})
	}
	return &next
}

// held lists the orders that are held.
func (r *rig) held() []string {
	var ids []string
	require.NoError(r.t, r.db.Table("holds").Where("held").Pluck("id", &ids).Error)
	return ids
}

// queued lists the keys that wait in the replay outbox.
func (r *rig) queued() []string {
	var keys []string
	require.NoError(r.t, r.db.Table("replay_outbox").Order("id").Pluck("key", &keys).Error)
	return keys
}

func keysOf(records []*kgo.Record) []string {
	keys := make([]string, len(records))
	for i, record := range records {
		keys[i] = string(record.Key)
	}
	return keys
}
