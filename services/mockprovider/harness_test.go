package mockprovider

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"example.com/payonce/internal/httpserve"
)

const adminKey = "admin"

// mock is a running provider, driven through stripe-go.
type mock struct {
	t       *testing.T
	service *Service
	url     string
	stripe  *stripe.Client
	stop    context.CancelFunc // ends Run, and with it every delay
}

func start(t *testing.T, cfg Config) *mock {
	t.Helper()
	service, err := New(t.Context(), cfg, Deps{Metrics: prometheus.NewRegistry()})
	require.NoError(t, err)
	routes := httpserve.New(httpserve.Config{AdminKey: adminKey}, slog.New(slog.DiscardHandler), nil)
	service.Mount(routes)
	server := httptest.NewServer(routes)
	ctx, stop := context.WithCancel(t.Context())
	ran := make(chan error)
	go func() { ran <- service.Run(ctx) }()
	t.Cleanup(func() {
		require.NoError(t, <-ran)
		server.Close()
		_ = service.Close()
	})
	return &mock{t: t, service: service, url: server.URL, stripe: stripeClient(server.URL, "sk_test_any"), stop: stop}
}

func stripeClient(url, key string) *stripe.Client {
	return stripe.NewClient(key, stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: &url,
		// On a reused connection, net/http would repeat a lost request unseen.
		HTTPClient:        &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
		MaxNetworkRetries: stripe.Int64(0),
		EnableTelemetry:   stripe.Bool(false),
		LeveledLogger:     &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))
}

func order(method, key string) *stripe.PaymentIntentCreateParams {
	params := &stripe.PaymentIntentCreateParams{
		Amount: stripe.Int64(1999), Currency: stripe.String("USD"), PaymentMethod: &method,
		Metadata: map[string]string{"order_id": "o1"},
	}
	if key != "" {
		params.SetIdempotencyKey(key)
	}
	return params
}

func (m *mock) post(params *stripe.PaymentIntentCreateParams) (*stripe.PaymentIntent, error) {
	return m.stripe.V1PaymentIntents.Create(m.t.Context(), params)
}

func (m *mock) create(method string) string {
	m.t.Helper()
	in, err := m.post(order(method, ""))
	require.NoError(m.t, err)
	return in.ID
}

func (m *mock) customer() string {
	m.t.Helper()
	c, err := m.stripe.V1Customers.Create(m.t.Context(), nil)
	require.NoError(m.t, err)
	return c.ID
}

func (m *mock) confirm(id, method, key string) (*stripe.PaymentIntent, error) {
	params := &stripe.PaymentIntentConfirmParams{PaymentMethod: &method}
	if key != "" {
		params.SetIdempotencyKey(key)
	}
	return m.stripe.V1PaymentIntents.Confirm(m.t.Context(), id, params)
}

func (m *mock) cancel(id string) (*stripe.PaymentIntent, error) {
	return m.stripe.V1PaymentIntents.Cancel(m.t.Context(), id, nil)
}

func (m *mock) get(id string) *stripe.PaymentIntent {
	m.t.Helper()
	in, err := m.stripe.V1PaymentIntents.Retrieve(m.t.Context(), id, nil)
	require.NoError(m.t, err)
	return in
}

func (m *mock) await(id string, status stripe.PaymentIntentStatus) {
	m.t.Helper()
	for deadline := time.Now().Add(time.Minute); m.get(id).Status != status; time.Sleep(2 * time.Millisecond) {
		require.True(m.t, time.Now().Before(deadline), "the intent never became %s", status)
	}
}

func (m *mock) raw(method, path, key, body string) (int, string) {
	m.t.Helper()
	req, err := http.NewRequestWithContext(m.t.Context(), method, m.url+path, strings.NewReader(body))
	require.NoError(m.t, err)
	req.Header.Set("Authorization", "Bearer "+key)
	res, err := http.DefaultClient.Do(req)
	require.NoError(m.t, err)
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	require.NoError(m.t, err)
	return res.StatusCode, string(answer)
}

func (m *mock) set(switches string) {
	m.t.Helper()
	status, body := m.raw(http.MethodPut, "/mock/faults", adminKey, switches)
	require.Equal(m.t, http.StatusOK, status, body)
}

func (m *mock) charges() (charges []map[string]any) {
	m.t.Helper()
	_, body := m.raw(http.MethodGet, "/mock/charges", "", "")
	require.NoError(m.t, json.Unmarshal([]byte(body), &charges))
	return charges
}

func refusal(t *testing.T, err error, status int, code stripe.ErrorCode) stripe.Error {
	t.Helper()
	var e *stripe.Error
	require.ErrorAs(t, err, &e)
	require.Equal(t, status, e.HTTPStatusCode, e.Msg)
	require.Equal(t, code, e.Code, e.Msg)
	return *e
}

func replayed(res *stripe.APIResponse) bool {
	return res.Header.Get("Idempotent-Replayed") == "true"
}
