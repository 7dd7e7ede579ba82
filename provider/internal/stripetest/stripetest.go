// Package stripetest runs the Stripe adapter against the mock provider, for the tests of the adapter and of providertest.
package stripetest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85/webhook"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/provider/providertest"
	"example.com/payonce/provider/stripe"
	"example.com/payonce/services/mockprovider" //nolint:depguard // only tests import this package
)

// Mock calls the mock provider behind the adapter's back.
type Mock struct {
	adapter *stripe.Adapter
	routes  http.Handler
}

// Start runs a mock provider until the test ends.
func Start(t *testing.T) (*stripe.Adapter, Mock) {
	service, err := mockprovider.New(t.Context(), mockprovider.Config{}, mockprovider.Deps{Logger: testenv.Logger(t)})
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, service.Run(t.Context())) })
	t.Cleanup(running.Wait)

	routes := httpserve.New(httpserve.Config{}, testenv.Logger(t), nil)
	service.Mount(routes)
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	adapter := stripe.New(server.URL, "sk_test_any")
	t.Cleanup(adapter.CloseIdleConnections)
	return adapter, Mock{adapter, routes}
}

// Fixture has every field that the conformance suite can use. It sets the mock's switches.
func (m Mock) Fixture(t testing.TB) providertest.Fixture {
	m.SetFaults(t, `{"search_lag_ms": 0, "slow_ms": 600000, "debit_ms": 200}`)
	return providertest.Fixture{
		Adapter:    m.adapter,
		GoodMethod: "pm_card_visa", DeclinedMethod: "pm_card_visa_chargeDeclined", UnansweredMethod: "pm_mock_slow",
		Charges: m.Charges, Refunds: m.Refunds, Holds: m.holds,
		KeepsShopFields: true, ProviderCustomer: m.Post(t, "/v1/customers", ""),
		AuthenticationMethod: "pm_card_authenticationRequired", Authenticate: m.Authenticate,
		DebitMethod: "pm_mock_debit", FailingDebitMethod: "pm_mock_debit_fails",
		DebitTerms: provider.Terms{PaymentMethodType: "sepa_debit", Mandate: "mandate_1"}, DebitCurrency: "EUR",
		DisputedMethod: "pm_card_createDispute",
		Webhook:        event,
		Patience:       testenv.Patience,
	}
}

func (m Mock) serve(t testing.TB, method, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r := httptest.NewRequestWithContext(t.Context(), method, "http://127.0.0.1"+path, strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer sk_test_any")
	if method == http.MethodPost {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	m.routes.ServeHTTP(w, r)
	return w
}

func (m Mock) call(t testing.TB, method, path, body string, answer any) {
	w := m.serve(t, method, path, body)
	require.Equal(t, http.StatusOK, w.Code, w.Body)
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), answer))
}

// Post makes or changes an object, and returns its id.
func (m Mock) Post(t testing.TB, path, form string) string {
	var made struct{ ID string }
	m.call(t, http.MethodPost, path, form, &made)
	return made.ID
}

// SetFaults replaces the mock's switches.
func (m Mock) SetFaults(t testing.TB, switches string) {
	m.call(t, http.MethodPut, "/mock/faults", switches, new(any))
}

// Charges lists what an order was charged, in Stripe's units. For USD and EUR those are ISO 4217's.
func (m Mock) Charges(t testing.TB, orderID string) []int64 {
	return m.amounts(t, "/mock/charges", orderID)
}

// Refunds is as Charges.
func (m Mock) Refunds(t testing.TB, orderID string) []int64 {
	return m.amounts(t, "/mock/refunds", orderID)
}

func (m Mock) amounts(t testing.TB, path, orderID string) (amounts []int64) {
	var moves []struct {
		OrderID string `json:"order_id"`
		Amount  int64  `json:"amount"`
	}
	m.call(t, http.MethodGet, path, "", &moves)
	for _, move := range moves {
		if move.OrderID == orderID {
			amounts = append(amounts, move.Amount)
		}
	}
	return amounts
}

func (m Mock) holds(t testing.TB, orderID string) (amounts []int64) {
	var found struct {
		Data []struct {
			Status string
			Amount int64
		}
	}
	m.call(t, http.MethodGet, "/v1/payment_intents/search?query="+url.QueryEscape("metadata['order_id']:'"+orderID+"'"), "", &found)
	for _, intent := range found.Data {
		if intent.Status == "requires_capture" {
			amounts = append(amounts, intent.Amount)
		}
	}
	return amounts
}

// Authenticate presses a button on the customer's page.
func (m Mock) Authenticate(t testing.TB, actionURL string, pass bool) {
	page, err := url.Parse(actionURL)
	require.NoError(t, err)
	form := "outcome=fail"
	if pass {
		form = "outcome=pass"
	}
	m.serve(t, http.MethodPost, page.RequestURI(), form)
}

func event(about provider.Subject, intentID, secret string, at time.Time) (http.Header, []byte) {
	body := fmt.Sprintf(map[provider.Subject]string{
		provider.AboutIntent:  `{"type":"payment_intent.succeeded","data":{"object":{"id":%q}}}`,
		provider.AboutRefund:  `{"type":"refund.updated","data":{"object":{"id":"re_1","payment_intent":%q}}}`,
		provider.AboutDispute: `{"type":"charge.dispute.created","data":{"object":{"id":"du_1","payment_intent":%q}}}`,
	}[about], intentID)
	return Sign(body, secret, at), []byte(body)
}

// Sign makes a webhook's headers with Stripe's own code.
func Sign(body, secret string, at time.Time) http.Header {
	signed := webhook.GenerateTestSignedPayload(&webhook.UnsignedPayload{Payload: []byte(body), Secret: secret, Timestamp: at})
	return http.Header{"Stripe-Signature": {signed.Header}}
}
