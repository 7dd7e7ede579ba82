package payment

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line may still override it
	testenv.RaiseParallelism(6)
	os.Exit(m.Run())
}

// rig is a service on a real database and registry, with a fake provider.
type rig struct {
	*Service
	fake     *fakeProvider
	registry *prometheus.Registry
}

func newRig(t *testing.T, adjust ...func(*Deps)) *rig {
	t.Helper()
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t), Connections: 3})
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	require.NoError(t, Migrate(t.Context(), db))
	registry, err := schemas.NewRegistry(schemas.RegistryConfig{URL: testenv.RegistryURL(t)})
	require.NoError(t, err)

	deps := Deps{
		DB: db, Registry: registry, Logger: testenv.Logger(t), Provider: &fakeProvider{},
		Chain: kafka.PaymentChain([]time.Duration{time.Second, time.Second}),
	}
	for _, f := range adjust {
		f(&deps)
	}
	require.NoError(t, schemas.Register[schemas.OrderCreated](t.Context(), registry, deps.Kafka.Name(kafka.OrdersTopic)))
	require.NoError(t, schemas.Register[schemas.PaymentCompleted](t.Context(), registry, deps.Kafka.Name(kafka.PaymentsTopic)))
	require.NoError(t, schemas.Register[schemas.PaymentCommand](t.Context(), registry, deps.Kafka.Name(kafka.CommandsTopic)))
	require.NoError(t, schemas.Register[schemas.PaymentEvent](t.Context(), registry, deps.Kafka.Name(kafka.EventsTopic)))
	return start(t, deps)
}

// start makes an instance. Those with the same deps share only the database and the provider.
func start(t *testing.T, deps Deps) *rig {
	t.Helper()
	registry := prometheus.NewRegistry()
	deps.Metrics = registry
	service, err := New(t.Context(), testenv.Defaults[Config](t), deps)
	require.NoError(t, err)
	var fake *fakeProvider
	switch adapter := deps.Provider.(type) {
	case interface{ core() *fakeProvider }:
		fake = adapter.core()
	case *oneCallProvider:
		fake = adapter.fake
	}
	return &rig{Service: service, fake: fake, registry: registry}
}

// setGuard gives the instance a new guard. Settings that cfg leaves out are the defaults.
func (r *rig) setGuard(cfg resilience.Config) {
	cfg.Timeout, cfg.ReplayShare, cfg.Observe = cmp.Or(cfg.Timeout, 5*time.Second), cmp.Or(cfg.ReplayShare, 0.25), r.metrics.observeCall
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	r.guard = resilience.NewGuard(cfg)
}

func (r *rig) pause(t *testing.T) {
	r.setPause(t, true)
	require.NoError(t, r.shared().Sync(t.Context()))
}

func (r *rig) setPause(t *testing.T, paused bool) {
	_, err := r.shared().SetPause(t.Context(), resilience.Pause{Paused: paused, ChangedBy: "test"}, "")
	require.NoError(t, err)
}

func event(id, card string) schemas.OrderCreated {
	return schemas.OrderCreated{
		OrderID: id, CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: card, CreatedAt: time.Now(),
	}
}

func aged(e schemas.OrderCreated, age time.Duration) schemas.OrderCreated {
	e.CreatedAt = e.CreatedAt.Add(-age)
	return e
}

// emptyLedger is a restore from before the first order.
func (r *rig) emptyLedger(t require.TestingT) {
	require.NoError(t, r.deps.DB.Exec(`DELETE FROM payments`).Error)
}

func (r *rig) record(t require.TestingT, e schemas.OrderCreated) *kgo.Record {
	value, err := r.orders.Encode(e)
	require.NoError(t, err)
	return &kgo.Record{Topic: r.deps.Kafka.Name(kafka.OrdersTopic), Key: []byte(e.OrderID), Value: value}
}

// try handles a record once, and returns "settled", "waiting", or the route and cause.
func (r *rig) try(ctx context.Context, record *kgo.Record) string {
	err := r.handle(ctx, record)
	if err == nil {
		if p, _, _ := r.ledger.find(ctx, string(record.Key)); p.waiting() {
			return "waiting"
		}
		return "settled"
	}
	route, cause := retrytopic.Classify(err)
	return string(route) + " " + cause
}

// results are the order's events in the outbox.
func (r *rig) results(t require.TestingT, orderID string) (results []schemas.PaymentCompleted) {
	var rows []struct{ Key, Value []byte }
	require.NoError(t, r.deps.DB.Raw(`SELECT key, value FROM payment_outbox WHERE topic IN (?, ?)`,
		r.deps.Kafka.Name(kafka.PaymentsTopic), r.deps.Kafka.Name(kafka.RecoveryTopic)).Scan(&rows).Error)
	for _, row := range rows {
		if string(row.Key) == orderID {
			result, err := r.ledger.results.Decode(context.Background(), row.Value, nil)
			require.NoError(t, err)
			results = append(results, result)
		}
	}
	return results
}

// requireResult checks that the order has one result, and that the provider agrees.
// An empty failure code stands for paid.
func (r *rig) requireResult(t require.TestingT, orderID, failureCode string) {
	results := r.results(t, orderID)
	require.Len(t, results, 1)
	status, charges := schemas.StatusFailed, 0
	if failureCode == "" {
		status, charges = schemas.StatusPaid, 1
	}
	require.Equal(t, status, results[0].Status)
	require.Equal(t, failureCode, results[0].FailureCode)
	require.Equal(t, charges, r.fake.charges(orderID))
}

// request calls an operator route and decodes the answer into out.
func (r *rig) request(t *testing.T, method, path, body string, out any) int {
	t.Helper()
	srv := httpserve.New(httpserve.Config{}, r.log, r.registry)
	r.Mount(srv)
	w := httptest.NewRecorder()
	srv.ServeHTTP(w, httptest.NewRequest(method, "http://127.0.0.1"+path, strings.NewReader(body)))
	if out != nil {
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), out), w.Body.String())
	}
	return w.Code
}
