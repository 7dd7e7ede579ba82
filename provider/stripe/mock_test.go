package stripe_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/provider/providertest"
	"example.com/payonce/provider/stripe"
	"example.com/payonce/services/mockprovider"
)

// mock is the mock provider's own routes, which the adapter does not use.
type mock struct{ routes http.Handler }

func startMock(t *testing.T) (*stripe.Adapter, mock) {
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
	return adapter, mock{routes}
}

func (m mock) call(t testing.TB, method, path, body string) []byte {
	w := httptest.NewRecorder()
	r := httptest.NewRequest(method, "http://127.0.0.1"+path, strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer sk_test_any")
	m.routes.ServeHTTP(w, r)
	require.Equal(t, http.StatusOK, w.Code, w.Body)
	return w.Body.Bytes()
}

func (m mock) setFaults(t testing.TB, switches string) {
	m.call(t, http.MethodPut, "/mock/faults", switches)
}

func (m mock) charges(t testing.TB, orderID string) (amounts []int64) {
	var charges []struct {
		OrderID string `json:"order_id"`
		Amount  int64  `json:"amount"` // for USD, Stripe's unit is ISO 4217's
	}
	require.NoError(t, json.Unmarshal(m.call(t, http.MethodGet, "/mock/charges", ""), &charges))
	for _, charge := range charges {
		if charge.OrderID == orderID {
			amounts = append(amounts, charge.Amount)
		}
	}
	return amounts
}

// everyCall has each kind of request that the adapter can make, by name.
func everyCall(ctx context.Context, a *stripe.Adapter, id string, order provider.Order) map[string]func() error {
	only := func(_ any, err error) error { return err }
	now := time.Now()
	return map[string]func() error{
		"Create":                 func() error { return only(a.Create(ctx, order)) },
		"Confirm":                func() error { return only(a.Confirm(ctx, id, order)) },
		"Retrieve":               func() error { return only(a.Retrieve(ctx, id)) },
		"Cancel":                 func() error { return only(a.Cancel(ctx, id)) },
		"CancelDuplicate":        func() error { return only(a.CancelDuplicate(ctx, id)) },
		"Probe":                  func() error { return a.Probe(ctx) },
		"Account":                func() error { return only(a.Account(ctx)) },
		"Search":                 func() error { return only(a.Search(ctx, order.ID, "")) },
		"Search, next page":      func() error { return only(a.Search(ctx, order.ID, id)) },
		"List":                   func() error { return only(a.List(ctx, now, "")) },
		"List, next page":        func() error { return only(a.List(ctx, now, id)) },
		"ListBetween":            func() error { return only(a.ListBetween(ctx, now, now.Add(time.Hour), "")) },
		"ListBetween, next page": func() error { return only(a.ListBetween(ctx, now, now.Add(time.Hour), id)) },
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	adapter, mock := startMock(t)
	mock.setFaults(t, `{"search_lag_ms": 0, "slow_ms": 600000}`)
	providertest.Run(t, providertest.Fixture{
		Adapter:          adapter,
		GoodMethod:       "pm_card_visa",
		DeclinedMethod:   "pm_card_visa_chargeDeclined",
		UnansweredMethod: "pm_mock_slow",
		Charges:          mock.charges,
		KeepsShopFields:  true,
		ProviderCustomer: mock.post(t, "/v1/customers", ""),
	})
}

func orderWithKey(id, key string) provider.Order {
	return provider.Order{ID: id, Amount: 5000, Currency: "UGX", PaymentMethod: "pm_card_visa", Deployment: "eu", Key: key}
}

func TestAKeyKeepsItsFirstParametersAndItsFailure(t *testing.T) {
	t.Parallel()
	adapter, mock := startMock(t)
	order := orderWithKey("o1", "key")
	made, err := adapter.Create(t.Context(), order)
	require.NoError(t, err)
	require.Equal(t, provider.Intent{
		ID: made.ID, State: provider.IntentOpen, OrderID: "o1", Deployment: "eu", Amount: 5000, Currency: "UGX",
		PaymentMethod: "pm_card_visa", CreatedAt: made.CreatedAt,
	}, made)

	order.Amount++
	_, err = adapter.Create(t.Context(), order)
	require.ErrorIs(t, err, provider.ErrKeyReused)

	mock.setFaults(t, `{"error_rate": 1}`)
	_, err = adapter.Create(t.Context(), orderWithKey("o2", "failed key"))
	require.ErrorContains(t, err, "HTTP 500")
	mock.setFaults(t, `{}`)
	_, err = adapter.Create(t.Context(), orderWithKey("o2", "failed key"))
	require.ErrorIs(t, err, provider.ErrReplayedFailure)
}

func TestSearchQuotesTheOrderIDAndGoesThroughEveryPage(t *testing.T) {
	t.Parallel()
	adapter, mock := startMock(t)
	mock.setFaults(t, `{"search_lag_ms": 0}`)
	const awkward = `o'1\' OR metadata['order_id']:'other`
	var ours, found []string
	for i := range 105 {
		intent, err := adapter.Create(t.Context(), orderWithKey(awkward, fmt.Sprint(i)))
		require.NoError(t, err)
		ours = append(ours, intent.ID)
	}
	_, err := adapter.Create(t.Context(), orderWithKey("other", "other"))
	require.NoError(t, err)

	for cursor := ""; ; {
		page, err := adapter.Search(t.Context(), awkward, cursor)
		require.NoError(t, err)
		for _, intent := range page.Intents {
			found = append(found, intent.ID)
		}
		if cursor = page.Next; cursor == "" {
			break
		}
	}
	require.ElementsMatch(t, ours, found)
}
