package audit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider/stripe"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/audit"
)

const (
	providerKey = "sk_test_secret"
	deployment  = "east"
	retry0      = "payment-retry-0"
	dlq         = kafka.DeadLetterTopic
	grace       = 100 * time.Millisecond
)

// A world is a pipeline whose every event the test writes by hand.
type world struct {
	t       *testing.T
	cfg     audit.Config
	deps    audit.Deps
	api     orderList
	intents intentList
	client  *kgo.Client
	orders  *schemas.Codec[schemas.OrderCreated]
	results *schemas.Codec[schemas.PaymentCompleted]
	updates *schemas.Codec[schemas.PaymentEvent]

	serial  int
	service *audit.Service
	server  *httpserve.Server
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, cfg: testenv.Defaults[audit.Config](t)}
	w.cfg.Grace, w.cfg.Interval = grace, 20*time.Millisecond
	api, intents := httptest.NewServer(&w.api), httptest.NewServer(&w.intents)
	t.Cleanup(api.Close)
	t.Cleanup(intents.Close)
	w.deps = audit.Deps{
		Kafka: testenv.Kafka(t), Chain: kafka.PaymentChain([]time.Duration{0}), Logger: testenv.Logger(t),
		Groups:    map[string]string{kafka.OrdersTopic: kafka.OrdersTopic, retry0: retry0},
		OrdersURL: api.URL, Provider: stripe.New(intents.URL, providerKey), Deployment: deployment,
	}
	testenv.Topics(t, w.deps.Kafka, 1, append(w.deps.Chain.Topics(), kafka.PaymentsTopic, kafka.EventsTopic)...)
	w.client = testenv.Client(t, w.deps.Kafka, kgo.ProducerLinger(0))

	var err error
	ctx, orders, payments := t.Context(), w.deps.Kafka.Name(kafka.OrdersTopic), w.deps.Kafka.Name(kafka.PaymentsTopic)
	w.deps.DB, err = database.Open(ctx, database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = w.deps.DB.Close() })
	require.NoError(t, audit.Migrate(ctx, w.deps.DB))
	w.deps.Registry, err = schemas.NewRegistry(schemas.RegistryConfig{URL: testenv.RegistryURL(t)})
	require.NoError(t, err)
	require.NoError(t, schemas.Register[schemas.OrderCreated](ctx, w.deps.Registry, orders))
	require.NoError(t, schemas.Register[schemas.PaymentCompleted](ctx, w.deps.Registry, payments))
	w.orders, err = schemas.NewCodec[schemas.OrderCreated](ctx, w.deps.Registry, orders)
	require.NoError(t, err)
	w.results, err = schemas.NewCodec[schemas.PaymentCompleted](ctx, w.deps.Registry, payments)
	require.NoError(t, err)
	events := w.deps.Kafka.Name(kafka.EventsTopic)
	require.NoError(t, schemas.Register[schemas.PaymentEvent](ctx, w.deps.Registry, events))
	w.updates, err = schemas.NewCodec[schemas.PaymentEvent](ctx, w.deps.Registry, events)
	require.NoError(t, err)
	return w
}

// start runs an instance, which the world asks from then on.
func (w *world) start() (stop func()) {
	deps, metrics := w.deps, prometheus.NewRegistry()
	deps.Metrics = metrics
	service, err := audit.New(w.t.Context(), w.cfg, deps)
	require.NoError(w.t, err)
	w.service, w.server = service, httpserve.New(httpserve.Config{}, deps.Logger, metrics)
	service.Mount(w.server)

	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(w.t, service.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	w.t.Cleanup(stop)
	return stop
}

func (w *world) get(path string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	w.server.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "http://127.0.0.1"+path, nil))
	return answer
}

func (w *world) newOrder() apiOrder { return w.orderAt(time.Now()) }

func (w *world) orderAt(created time.Time) apiOrder {
	w.serial++
	return apiOrder{
		ID: fmt.Sprintf("%d-%05d", created.UnixMilli(), w.serial), Amount: 1999, Currency: "USD", Status: "pending",
		CreatedAt: created.Truncate(time.Millisecond),
	}
}

func (w *world) accept(o apiOrder, status string) {
	o.Status = status
	w.api.put(o)
}

func (w *world) orderRecord(topic string, o apiOrder) *kgo.Record {
	value, err := w.orders.Encode(schemas.OrderCreated{
		OrderID: o.ID, CustomerID: "c", Amount: o.Amount, Currency: o.Currency, PaymentMethod: "pm", CreatedAt: o.CreatedAt,
		Reference: o.Reference, NotBefore: o.NotBefore,
	})
	require.NoError(w.t, err)
	return &kgo.Record{Topic: w.deps.Kafka.Name(topic), Key: []byte(o.ID), Value: value}
}

func (w *world) resultRecord(o apiOrder, status schemas.PaymentStatus) *kgo.Record {
	value, err := w.results.Encode(schemas.PaymentCompleted{
		OrderID: o.ID, Status: status, Amount: o.Amount, Currency: o.Currency, CompletedAt: time.Now(), Reference: o.Reference,
		FailureCode: o.FailureCode, AmountCaptured: o.AmountCaptured, ProviderRef: o.ProviderRef,
	})
	require.NoError(w.t, err)
	return &kgo.Record{Topic: w.deps.Kafka.Name(kafka.PaymentsTopic), Key: []byte(o.ID), Value: value}
}

func (w *world) produce(records ...*kgo.Record) {
	require.NoError(w.t, w.client.ProduceSync(w.t.Context(), records...).FirstErr())
}

func (w *world) publish(o apiOrder) { w.produce(w.orderRecord(kafka.OrdersTopic, o)) }

func (w *world) hop(topic string, o apiOrder, attempts, replays int) {
	r := w.orderRecord(topic, o)
	r.Headers = []kgo.RecordHeader{{Key: "payonce-attempts", Value: []byte(strconv.Itoa(attempts))}}
	for range replays {
		r.Headers = retrytopic.ReplayHeaders(r.Headers)
	}
	w.produce(r)
}

func (w *world) charge(o apiOrder) {
	w.intents.charge(w.intents.create(o.ID, o.Currency, 0), o.Amount)
}

func (w *world) settle(o apiOrder, status schemas.PaymentStatus) {
	w.produce(w.resultRecord(o, status))
}

// pay takes an order along the happy path.
func (w *world) pay(o apiOrder) apiOrder {
	w.publish(o)
	w.charge(o)
	w.settle(o, schemas.StatusPaid)
	w.accept(o, "paid")
	return o
}

// consume moves the topic's group to the topic's end.
func (w *world) consume(topic string) {
	admin, name := kadm.NewClient(w.client), w.deps.Kafka.Name(topic)
	ends, err := admin.ListEndOffsets(w.t.Context(), name)
	require.NoError(w.t, err)
	require.NoError(w.t, admin.CommitAllOffsets(w.t.Context(), name, ends.Offsets()))
}

func (w *world) await(what string, holds func(*audit.Report) bool) (r *audit.Report) {
	w.t.Helper()
	testenv.Eventually(w.t, what, func() bool {
		var err error
		r, err = w.service.Report(w.t.Context())
		require.NoError(w.t, err)
		return holds(r)
	})
	return r
}

// judged waits until whatever has happened so far has had its grace and its verdict.
func (w *world) judged() *audit.Report {
	w.t.Helper()
	due := time.Now().Add(2 * grace)
	return w.await("a verdict", func(r *audit.Report) bool { return r.JudgedThrough.After(due) && r.Suspected == 0 })
}

// expect waits for exactly these findings, each "kind stage order".
func (w *world) expect(findings ...string) *audit.Report {
	w.t.Helper()
	slices.Sort(findings)
	w.judged()
	var last []string
	return w.await(fmt.Sprint(findings), func(r *audit.Report) bool {
		if got := names(r); !slices.Equal(got, last) {
			w.t.Log("findings:", got)
			last = got
		}
		return slices.Equal(last, findings)
	})
}

func decode[T any](t *testing.T, answer *httptest.ResponseRecorder) (value T) {
	t.Helper()
	require.Equal(t, http.StatusOK, answer.Code, answer.Body)
	require.NoError(t, json.Unmarshal(answer.Body.Bytes(), &value))
	return value
}

// list reads every page of findings.
func (w *world) list(query string) (found []audit.Finding) {
	w.t.Helper()
	for after := new(""); after != nil; {
		page := decode[audit.Page](w.t, w.get("/v1/audit/findings?after="+*after+"&"+query))
		found, after = append(found, page.Items...), page.Next
	}
	return found
}

func names(r *audit.Report) []string { return namesOf(r.Findings()) }

func namesOf(findings []audit.Finding) (found []string) {
	for _, f := range findings {
		found = append(found, f.Kind+" "+f.Stage+" "+f.OrderID)
	}
	slices.Sort(found)
	return found
}

func stageOf(r *audit.Report, name string) audit.Stage {
	return r.Stages[slices.IndexFunc(r.Stages, func(s audit.Stage) bool { return s.Name == name })]
}

func sourceOf(r *audit.Report, name string) audit.Source {
	return r.Sources[slices.IndexFunc(r.Sources, func(s audit.Source) bool { return s.Name == name })]
}
