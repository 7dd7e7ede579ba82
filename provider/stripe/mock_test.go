package stripe_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
	"example.com/payonce/provider/internal/stripetest"
	"example.com/payonce/provider/providertest"
	"example.com/payonce/provider/stripe"
)

// everyCall has each kind of request that the adapter can make, by name.
func everyCall(ctx context.Context, a *stripe.Adapter, id string, order provider.Order) map[string]func() error {
	only := func(_ any, err error) error { return err }
	now := time.Now()
	listed := func(_ any, _ string, err error) error { return err }
	ofIntent, ofAccount := provider.Query{IntentID: id}, provider.Query{Since: now}
	return map[string]func() error{
		"Create":                  func() error { return only(a.Create(ctx, order)) },
		"Confirm":                 func() error { return only(a.Confirm(ctx, id, order)) },
		"Retrieve":                func() error { return only(a.Retrieve(ctx, id)) },
		"Cancel":                  func() error { return only(a.Cancel(ctx, id)) },
		"CancelDuplicate":         func() error { return only(a.CancelDuplicate(ctx, id)) },
		"Capture":                 func() error { return only(a.Capture(ctx, id, order.Amount, order.Currency)) },
		"Refund":                  func() error { return only(a.Refund(ctx, refundOf(order, id, order.Amount))) },
		"ListRefunds":             func() error { return listed(a.ListRefunds(ctx, ofIntent, "")) },
		"ListRefunds, next page":  func() error { return listed(a.ListRefunds(ctx, ofAccount, id)) },
		"ListDisputes":            func() error { return listed(a.ListDisputes(ctx, ofIntent, "")) },
		"ListDisputes, next page": func() error { return listed(a.ListDisputes(ctx, ofAccount, id)) },
		"Probe":                   func() error { return a.Probe(ctx) },
		"Account":                 func() error { return only(a.Account(ctx)) },
		"Search":                  func() error { return only(a.Search(ctx, order.ID, "")) },
		"Search, next page":       func() error { return only(a.Search(ctx, order.ID, id)) },
		"List":                    func() error { return only(a.List(ctx, now, "")) },
		"List, next page":         func() error { return only(a.List(ctx, now, id)) },
		"ListBetween":             func() error { return only(a.ListBetween(ctx, now, now.Add(time.Hour), "")) },
		"ListBetween, next page":  func() error { return only(a.ListBetween(ctx, now, now.Add(time.Hour), id)) },
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	_, mock := stripetest.Start(t)
	providertest.Run(t, mock.Fixture(t))
}

func orderWithKey(id, key string) provider.Order {
	return provider.Order{ID: id, Amount: 5000, Currency: "UGX", PaymentMethod: "pm_card_visa", Deployment: "eu", Key: key}
}

func refundOf(order provider.Order, intentID string, amount int64) provider.RefundRequest {
	return provider.RefundRequest{
		ID: "rf_1", OrderID: order.ID, Deployment: order.Deployment, IntentID: intentID, Amount: amount, Currency: order.Currency, Key: rand.Text(),
	}
}

func TestAKeyKeepsItsFirstParametersAndItsFailure(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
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

	mock.SetFaults(t, `{"error_rate": 1}`)
	_, err = adapter.Create(t.Context(), orderWithKey("o2", "failed key"))
	require.ErrorContains(t, err, "HTTP 500")
	mock.SetFaults(t, `{}`)
	_, err = adapter.Create(t.Context(), orderWithKey("o2", "failed key"))
	require.ErrorIs(t, err, provider.ErrReplayedFailure)
}

func TestSearchQuotesTheOrderIDAndGoesThroughEveryPage(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	mock.SetFaults(t, `{"search_lag_ms": 0}`)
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
