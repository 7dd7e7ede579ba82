package order

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider/stripe"
	"example.com/payonce/schemas"
)

const sample = `{"customer_id":"c1","amount":1999,"currency":"USD","payment_method":"pm_card_visa"}`

// parts are a database, a cluster without topics, and a registry that can be
// switched off.
type parts struct {
	t            testing.TB
	cfg          Config
	http         httpserve.Config
	deps         Deps
	registryDown atomic.Bool
	registryURL  string // past the switch
}

func newParts(t testing.TB) *parts {
	t.Helper()
	ctx := t.Context()
	p := &parts{t: t, cfg: testenv.Defaults[Config](t), deps: Deps{Kafka: testenv.Kafka(t), Logger: testenv.Logger(t)}}
	p.deps.Provider = ProviderRules{Amounts: &stripe.Adapter{}, Captures: true, Refunds: true}
	p.deps.Chain = kafka.PaymentChain([]time.Duration{time.Second})

	db, err := database.Open(ctx, database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	require.NoError(t, Migrate(ctx, db))
	p.deps.DB = db

	p.registryURL = testenv.RegistryURL(t)
	target, err := url.Parse(p.registryURL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.registryDown.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	p.deps.Registry, err = schemas.NewRegistry(schemas.RegistryConfig{URL: front.URL})
	require.NoError(t, err)
	require.NoError(t, schemas.Register[schemas.OrderCreated](ctx, p.deps.Registry, p.deps.Kafka.Name(kafka.OrdersTopic)))
	require.NoError(t, schemas.Register[schemas.PaymentCompleted](ctx, p.deps.Registry, p.deps.Kafka.Name(kafka.PaymentsTopic)))
	require.NoError(t, schemas.Register[schemas.PaymentCommand](ctx, p.deps.Registry, p.deps.Kafka.Name(kafka.CommandsTopic)))
	require.NoError(t, schemas.Register[schemas.PaymentEvent](ctx, p.deps.Registry, p.deps.Kafka.Name(kafka.EventsTopic)))
	return p
}

func (p *parts) createTopics() {
	testenv.Topics(p.t, p.deps.Kafka, 1, kafka.OrdersTopic, kafka.PaymentsTopic, kafka.CommandsTopic, kafka.EventsTopic, kafka.RecoveryTopic, kafka.OwnersTopic)
}

// register adds a version of a topic's schema.
func (p *parts) register(topic, schema string) {
	p.t.Helper()
	body, err := json.Marshal(map[string]string{"schema": schema})
	require.NoError(p.t, err)
	answer, err := http.Post(p.registryURL+"/subjects/"+p.deps.Kafka.Name(topic)+"-value/versions", "application/json", bytes.NewReader(body))
	require.NoError(p.t, err)
	defer answer.Body.Close()
	require.Equal(p.t, http.StatusOK, answer.StatusCode)
}

func (p *parts) published() []*kgo.Record {
	return testenv.ReadAll(p.t, p.deps.Kafka, p.deps.Kafka.Name(kafka.OrdersTopic))
}

func (p *parts) exec(statement string) {
	p.t.Helper()
	require.NoError(p.t, p.deps.DB.Exec(statement).Error)
}

func (p *parts) rows(table string) (n int64) {
	p.t.Helper()
	require.NoError(p.t, p.deps.DB.Table(table).Count(&n).Error)
	return n
}

// instance is one order service behind its HTTP server.
type instance struct {
	*Service
	t   testing.TB
	srv *httpserve.Server

	sloppyClient bool
}

// sloppy is for requests that the server forgives although the OpenAPI document does not allow them. Their answers are still checked.
func (in *instance) sloppy() *instance {
	view := *in
	view.sloppyClient = true
	return &view
}

func (p *parts) instance() *instance {
	p.t.Helper()
	deps, metrics := p.deps, prometheus.NewRegistry()
	deps.Metrics = metrics
	service, err := New(p.t.Context(), p.cfg, deps)
	require.NoError(p.t, err)
	srv := httpserve.New(p.http, deps.Logger, metrics)
	service.Mount(srv)
	return &instance{Service: service, t: p.t, srv: srv}
}

// run starts the relay and the reader of results.
func (in *instance) run() (stop func()) {
	ctx, cancel := context.WithCancel(in.t.Context())
	done := make(chan error)
	go func() { done <- in.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(in.t, <-done)
	})
	in.t.Cleanup(stop)
	return stop
}

func request(method, path, body string) *http.Request {
	return httptest.NewRequest(method, "http://127.0.0.1"+path, strings.NewReader(body))
}

func orderRequest(key, body string) *http.Request {
	r := request(http.MethodPost, "/v1/orders", body)
	r.Header.Set(keyHeader, key)
	return r
}

// do checks every exchange in these tests against the OpenAPI document.
func (in *instance) do(r *http.Request) *httptest.ResponseRecorder {
	in.t.Helper()
	e := in.exchange(r)
	assert.NoError(in.t, apiDocument().check(e), "%s %.200s", r.Method, r.URL)
	return e.answer
}

func (in *instance) exchange(r *http.Request) exchange {
	var sent bytes.Buffer
	r.Body = io.NopCloser(io.TeeReader(r.Body, &sent))
	w := httptest.NewRecorder()
	in.srv.ServeHTTP(w, r)
	return exchange{r, sent.Bytes(), w, in.sloppyClient}
}

func (in *instance) post(key, body string) *httptest.ResponseRecorder {
	in.t.Helper()
	return in.do(orderRequest(key, body))
}

func (in *instance) fetch(path string) *httptest.ResponseRecorder {
	in.t.Helper()
	return in.do(request(http.MethodGet, path, ""))
}

// answer is an order as a client sees it.
type answer struct {
	content
	ID          string     `json:"id"`
	Status      status     `json:"status"`
	FailureCode string     `json:"failure_code"`
	AdviceCode  string     `json:"advice_code"`
	ProviderRef string     `json:"provider_ref"`
	CreatedAt   time.Time  `json:"created_at"`
	CompletedAt *time.Time `json:"completed_at"`

	Phase           schemas.Phase `json:"phase"`
	CancelRequested bool          `json:"cancel_requested"`
	AmountCaptured  int64         `json:"amount_captured"`
	AmountRefunded  int64         `json:"amount_refunded"`
	DisputeStatus   string        `json:"dispute_status"`
}

func decode[T any](t testing.TB, w *httptest.ResponseRecorder, code int) (v T) {
	t.Helper()
	require.Equal(t, code, w.Code, w.Body.String())
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &v))
	return v
}

func (in *instance) place(key, body string) answer {
	in.t.Helper()
	return decode[answer](in.t, in.post(key, body), http.StatusAccepted)
}

func (in *instance) order(id string) answer {
	in.t.Helper()
	return decode[answer](in.t, in.fetch("/v1/orders/"+id), http.StatusOK)
}

func (in *instance) awaitMetric(line string) {
	in.t.Helper()
	testenv.Eventually(in.t, line, func() bool { return strings.Contains(in.fetch("/metrics").Body.String(), line+"\n") })
}

func with(old, replacement string) string { return strings.Replace(sample, old, replacement, 1) }
