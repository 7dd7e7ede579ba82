package mockprovider

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
	"github.com/stripe/stripe-go/v85/webhook"
)

const webhookSecret = "whsec_test"

// An endpoint takes webhooks, and checks each with stripe-go.
type endpoint struct {
	t      *testing.T
	url    string
	events chan stripe.Event
}

// listen starts an endpoint. It answers 200, or else with what status returns.
func listen(t *testing.T, status func() int) *endpoint {
	t.Helper()
	e := &endpoint{t: t, events: make(chan stripe.Event, 100)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the mock has stopped
		}
		event, err := webhook.ConstructEvent(body, r.Header.Get("Stripe-Signature"), webhookSecret)
		if assert.NoError(t, err) {
			e.events <- event
		}
		if status != nil {
			w.WriteHeader(status())
		}
	}))
	t.Cleanup(server.Close)
	e.url = server.URL
	return e
}

func (e *endpoint) mock() *mock {
	return start(e.t, Config{WebhookURL: e.url, WebhookSecret: webhookSecret})
}

func (e *endpoint) next() stripe.Event {
	e.t.Helper()
	select {
	case event := <-e.events:
		return event
	case <-time.After(time.Minute):
		require.FailNow(e.t, "no webhook came")
		return stripe.Event{}
	}
}

// expect takes the next events, in any order. Each is its type and its object's status.
func (e *endpoint) expect(want ...string) {
	e.t.Helper()
	var got []string
	for range want {
		event := e.next()
		got = append(got, fmt.Sprint(event.Type, " ", event.Data.Object["status"]))
	}
	require.ElementsMatch(e.t, want, got)
}

func TestEveryChangeSendsItsSignedEvent(t *testing.T) {
	t.Parallel()
	shop := listen(t, nil)
	m := shop.mock()
	m.set(`{"debit_ms":100,"hold_ms":100,"refund_fail_ms":100}`)
	const paid = "payment_intent.succeeded succeeded"

	m.pay("pm_mock_debit", sepa)
	shop.expect("payment_intent.processing processing", paid)
	m.pay(visa, manual)
	shop.expect("payment_intent.amount_capturable_updated requires_capture", "payment_intent.canceled canceled")
	m.press(m.pay(challenged, present), "fail")
	shop.expect("payment_intent.requires_action requires_action", "payment_intent.payment_failed requires_payment_method")

	id := m.pay("pm_card_refundFail", "").ID
	for range 2 { // a replay is no change
		_, err := m.refund(id, "k", "")
		require.NoError(t, err)
	}
	shop.expect(paid, "refund.created succeeded", "refund.updated failed", "refund.failed failed")

	dispute := m.dispute(m.pay("pm_card_createDispute", "").ID).ID
	require.NoError(t, m.submit(dispute, "receipt"))
	require.NoError(t, m.submit(dispute, "winning_evidence"))
	shop.expect(paid, "charge.dispute.created needs_response", "charge.dispute.updated under_review", "charge.dispute.closed won")
}

func TestARefusedWebhookIsSentAgain(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	shop := listen(t, func() int {
		if calls.Add(1) == 1 {
			return http.StatusServiceUnavailable
		}
		return http.StatusOK
	})
	shop.mock().pay(visa, "")
	first := shop.next()
	assert.Equal(t, first, shop.next())
}

func TestSwitchesLoseRepeatAndReorderWebhooks(t *testing.T) {
	t.Parallel()
	shop := listen(t, nil)
	m := shop.mock()
	m.set(`{"webhook_loss_rate":1}`)
	m.pay(visa, "")
	m.set(`{"webhook_repeat_rate":1}`)
	id := m.pay(visa, "").ID
	first := shop.next()
	assert.Equal(t, id, first.Data.Object["id"])
	assert.Equal(t, first, shop.next())

	// These debits end in one step, so only the delay can put an event far behind later ones.
	m.set(`{"debit_ms":600000,"webhook_loss_rate":1}`)
	var made []any
	for range 60 {
		made = append(made, m.pay("pm_mock_debit", sepa).ID)
	}
	m.set(`{"debit_ms":0,"webhook_delay_ms":300}`)
	moved := 0
	for arrived := range made {
		moved = max(moved, arrived-slices.Index(made, shop.next().Data.Object["id"]))
	}
	assert.Greater(t, moved, 2*webhookWorkers)
}

func TestAnEndpointThatHangsNeitherStopsPaymentsNorFillsMemory(t *testing.T) {
	t.Parallel()
	m := listen(t, func() int { <-t.Context().Done(); return http.StatusOK }).mock()
	m.pay(visa, "")
	for range 2 * maxDeliveries {
		m.service.webhooks.add("payment_intent.succeeded", answer{})
	}
	m.pay(visa, "")
	assert.EqualValues(t, maxDeliveries, m.service.webhooks.underWay.Load())
}

func TestAddressesAreChecked(t *testing.T) {
	t.Parallel()
	for cfg, want := range map[Config]string{
		{WebhookURL: "http://127.0.0.1:1"}:               "needs --webhook-secret",
		{WebhookURL: "payment:8080", WebhookSecret: "s"}: "--webhook-url must be",
		{PublicURL: "/provider"}:                         "--provider-public-url must be",
	} {
		assert.ErrorContains(t, cfg.Validate(), want)
	}
}
