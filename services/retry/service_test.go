package retry

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery/recoverytest"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
)

var testChain = kafka.PaymentChain([]time.Duration{10 * time.Millisecond, 20 * time.Millisecond})

// testWork fails every attempt until it is healed.
type testWork struct {
	deadletter.Work // nil: no test gets as far as the methods that are missing below
	healed          atomic.Bool
	attempts        atomic.Int64
}

func (w *testWork) Handle(*message.Message) error {
	if w.attempts.Add(1); w.healed.Load() {
		return nil
	}
	return retrytopic.Retry("timeout", errors.New("away"))
}

func (*testWork) Salvage(context.Context, *kgo.Record, string) (key, value []byte, err error) {
	return nil, nil, nil
}

func (*testWork) Describe(_ context.Context, record *kgo.Record) (deadletter.Summary, error) {
	id := string(record.Key)
	return deadletter.Summary{ID: id, Amount: 100, Currency: "USD", Content: map[string]string{"order_id": id}}, nil
}

func (*testWork) Ended(context.Context, []string) (map[string]deadletter.Outcome, error) {
	return nil, nil
}

func (*testWork) Hold(*gorm.DB, []string) error { return nil }

func (*testWork) Release(*gorm.DB, []string) error { return nil }

// newDeps makes the tables and the topics of one deployment.
func newDeps(t *testing.T, work Work) Deps {
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t), Connections: 4})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	require.NoError(t, deadletter.Migrate(t.Context(), db))
	cluster := testenv.Kafka(t)
	testenv.Topics(t, cluster, 1, kafka.RetryTopic(0), kafka.RetryTopic(1), kafka.DeadLetterTopic, kafka.RecoveryTopic)
	return Deps{DB: db, Kafka: cluster, Chain: testChain, Work: work, Monitor: recoverytest.Monitor(t, db), Logger: testenv.Logger(t)}
}

// start runs one consumer until the test ends, and returns its routes.
func start(t *testing.T, deps Deps, consumer string) http.Handler {
	cfg := testenv.Defaults[Config](t)
	cfg.Consumers = []string{consumer}
	s, err := New(t.Context(), cfg, deps)
	require.NoError(t, err)
	server := httpserve.New(httpserve.Config{}, deps.Logger, nil)
	s.Mount(server)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, s.Run(t.Context())) })
	t.Cleanup(running.Wait)
	return server
}

// request calls a path under /v1/dead-letters.
func request(server http.Handler, method, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	server.ServeHTTP(response, httptest.NewRequest(method, "http://localhost/v1/dead-letters"+path, nil))
	return response
}

type letter struct {
	ID, Cause, Error string
	OrderID          string `json:"order_id"`
	InDoubt          bool   `json:"in_doubt"`
	Attempts         int
	Content          json.RawMessage
	History          []struct{ Topic string }
}

// awaitLetter waits for the only open letter, and returns it in full.
func awaitLetter(t *testing.T, server http.Handler) (l letter) {
	var page struct{ Items []letter }
	testenv.Eventually(t, "an open letter", func() bool {
		return json.Unmarshal(request(server, http.MethodGet, "").Body.Bytes(), &page) == nil && len(page.Items) > 0
	})
	require.Len(t, page.Items, 1)
	require.NoError(t, json.Unmarshal(request(server, http.MethodGet, "/"+page.Items[0].ID).Body.Bytes(), &l))
	return l
}

func TestEachConsumerRunsAloneAndAReplayGoesRoundAgain(t *testing.T) {
	t.Parallel()
	work := &testWork{}
	deps := newDeps(t, work)
	var server http.Handler
	for _, name := range []string{"retry-0", " Retry-1", "dlq"} {
		server = start(t, deps, name)
		assert.Equal(t, name == "dlq", request(server, http.MethodGet, "").Code == http.StatusOK, name)
	}
	testenv.Produce(t, deps.Kafka, &kgo.Record{Topic: deps.Kafka.Name(kafka.RetryTopic(0)), Key: []byte("o1")})

	d := awaitLetter(t, server)
	assert.Equal(t, []any{"o1", "timeout", "away", 2}, []any{d.OrderID, d.Cause, d.Error, d.Attempts})
	assert.JSONEq(t, `{"order_id":"o1"}`, string(d.Content))
	require.Len(t, d.History, 2)
	assert.Contains(t, d.History[1].Topic, kafka.RetryTopic(1))

	work.healed.Store(true)
	require.Equal(t, http.StatusOK, request(server, http.MethodPost, "/"+d.ID+"/replay").Code)
	testenv.Eventually(t, "a third attempt", func() bool { return work.attempts.Load() == 3 })
}

func TestALetterThatNeedsAnOperatorArrivesInDoubt(t *testing.T) {
	t.Parallel()
	deps := newDeps(t, &testWork{})
	testenv.Produce(t, deps.Kafka, &kgo.Record{
		Topic: deps.Kafka.Name(kafka.DeadLetterTopic), Key: []byte("o1"),
		Headers: []kgo.RecordHeader{{Key: "payonce-cause", Value: []byte("charged_elsewhere")}},
	})
	assert.True(t, awaitLetter(t, start(t, deps, "dlq")).InDoubt)
}

func TestNewSaysWhatToFix(t *testing.T) {
	t.Parallel()
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	defer db.Close()
	for want, change := range map[string]func(*Config){
		"payonce setup": func(*Config) {},
		`"retry-2"; choose from retry-0, retry-1`: func(c *Config) { c.Consumers = []string{"retry-2"} },
		"--consumers is empty":                    func(c *Config) { c.Consumers = nil },
		"--max-replay-age":                        func(c *Config) { c.MaxReplayAge = 0 },
		"--reconcile-rate":                        func(c *Config) { c.ReconcileRate = 0 },
	} {
		cfg := testenv.Defaults[Config](t)
		change(&cfg)
		_, err := New(t.Context(), cfg, Deps{DB: db, Chain: testChain})
		assert.ErrorContains(t, err, want)
	}
}
