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

const (
	adminKey = "admin"

	payForm    = "amount=1999&currency=eur&metadata[order_id]=o1&confirm=true&payment_method="
	manual     = "&capture_method=manual"
	present    = "&return_url=https://shop.example/paid?cart=7"
	sepa       = "&payment_method_types[0]=sepa_debit&mandate=mandate_1"
	challenged = "pm_card_authenticationRequired"

	// held keeps debits and refunds as they are until the switches are set again.
	held = `{"debit_ms":600000,"refund_fail_ms":600000}`
)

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
	service.MountForOperators(routes.Under("/guarded"))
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
	return stripe.NewClient(key, stripe.WithBackends(backends(url)))
}

func backends(url string) *stripe.Backends {
	return stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: &url,
		// On a reused connection, net/http would repeat a lost request unseen.
		HTTPClient:        &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
		MaxNetworkRetries: stripe.Int64(0),
		EnableTelemetry:   stripe.Bool(false),
		LeveledLogger:     &stripe.LeveledLogger{Level: stripe.LevelNull},
	})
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

// call posts a form to one of Stripe's routes under a key, which may be "". It reads the answer into v.
func (m *mock) call(path, key, form string, v stripe.LastResponseSetter) error {
	params := &stripe.Params{Context: m.t.Context()}
	if key != "" {
		params.SetIdempotencyKey(key)
	}
	return backends(m.url).API.CallRaw(http.MethodPost, path, "sk_test_any", []byte(form), params, v)
}

// pay makes and confirms an intent of 1999 cents for the order o1, with more parameters.
func (m *mock) pay(method, more string) *stripe.PaymentIntent {
	m.t.Helper()
	in := new(stripe.PaymentIntent)
	require.NoError(m.t, m.call("/v1/payment_intents", "", payForm+method+more, in))
	return in
}

func (m *mock) capture(id, key, form string) (*stripe.PaymentIntent, error) {
	in := new(stripe.PaymentIntent)
	return in, m.call("/v1/payment_intents/"+id+"/capture", key, form, in)
}

func (m *mock) refund(id, key, more string) (*stripe.Refund, error) {
	refund := new(stripe.Refund)
	return refund, m.call("/v1/refunds", key, "payment_intent="+id+more, refund)
}

func (m *mock) refunded() (refunds []map[string]any) {
	m.t.Helper()
	_, body := m.raw(http.MethodGet, "/mock/refunds", "", "")
	require.NoError(m.t, json.Unmarshal([]byte(body), &refunds))
	return refunds
}

func (m *mock) refundNow(id string) *stripe.Refund {
	m.t.Helper()
	refund, err := m.stripe.V1Refunds.Retrieve(m.t.Context(), id, nil)
	require.NoError(m.t, err)
	return refund
}

// dispute returns an intent's only dispute.
func (m *mock) dispute(intent string) *stripe.Dispute {
	m.t.Helper()
	list := m.stripe.V1Disputes.List(m.t.Context(), &stripe.DisputeListParams{PaymentIntent: &intent})
	require.NoError(m.t, list.Err())
	require.Len(m.t, list.Data(), 1)
	return list.Data()[0]
}

func (m *mock) submit(dispute, evidence string) error {
	return m.call("/v1/disputes/"+dispute, "", "evidence[uncategorized_text]="+evidence, new(stripe.Dispute))
}

// press presses a button on an intent's 3-D Secure page, and does not follow the redirect.
func (m *mock) press(in *stripe.PaymentIntent, outcome string) (status int, location string) {
	m.t.Helper()
	req, err := http.NewRequestWithContext(m.t.Context(), http.MethodPost, in.NextAction.RedirectToURL.URL, strings.NewReader("outcome="+outcome))
	require.NoError(m.t, err)
	res, err := http.DefaultTransport.RoundTrip(req)
	require.NoError(m.t, err)
	defer res.Body.Close()
	return res.StatusCode, res.Header.Get("Location")
}
