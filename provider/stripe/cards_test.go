package stripe_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
	"example.com/payonce/provider/internal/stripetest"
	"example.com/payonce/provider/stripe"
)

func unsavedCardOrder(t testing.TB, m stripetest.Mock, fate string) provider.Order {
	order := orderWithKey(rand.Text(), rand.Text())
	order.PaymentMethod = m.Post(t, "/v1/payment_methods", "type=card&card[token]="+fate)
	return order
}

func savedCardOrder(t testing.TB, m stripetest.Mock, fate string) provider.Order {
	order := unsavedCardOrder(t, m, fate)
	order.ProviderCustomer = m.Post(t, "/v1/customers", "payment_method="+order.PaymentMethod)
	return order
}

func create(t *testing.T, adapter *stripe.Adapter, order provider.Order) string {
	t.Helper()
	intent, err := adapter.Create(t.Context(), order)
	require.NoError(t, err)
	return intent.ID
}

func TestASavedCardIsChargedAfterADecline(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	order := savedCardOrder(t, mock, "pm_mock_flaky_1")
	id := create(t, adapter, order)
	_, err := adapter.Confirm(t.Context(), id, order)
	require.Equal(t, &provider.Decline{Code: "processing_error", Advice: "try_again_later", Retryable: true}, err)
	intent, err := adapter.Confirm(t.Context(), id, order)
	require.NoError(t, err)
	assert.Equal(t, provider.IntentSucceeded, intent.State)
	assert.Equal(t, order.ProviderCustomer, intent.ProviderCustomer)
}

func TestTheShopsNotesComeBackAndCannotReplaceOurs(t *testing.T) {
	t.Parallel()
	adapter, _ := stripetest.Start(t)
	order := orderWithKey("o1", "key")
	order.KeyHash, order.Reference = "hash", "INV 1&2"
	order.Metadata = map[string]string{"a&b=c %": "x&confirm=true é", "plan": "gold", "unset": "", "order_id": "o2", "deployment]": "us"}
	id := create(t, adapter, order)
	assert.Equal(t, id, create(t, adapter, order))
	intent, err := adapter.Retrieve(t.Context(), id)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"a&b=c %": "x&confirm=true é", "plan": "gold"}, intent.Metadata)
	assert.Equal(t, []string{"o1", "eu", "INV 1&2"}, []string{intent.OrderID, intent.Deployment, intent.Reference})
}

func TestAWrongCustomerFailsWithACodeThatSaysSo(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	order := savedCardOrder(t, mock, "pm_card_visa")
	for customer, want := range map[string]*provider.Decline{
		"":                                {Code: "provider_customer_required"},
		"cus_nobody":                      {Code: "provider_customer_unknown", UnknownMethod: true},
		mock.Post(t, "/v1/customers", ""): {Code: "provider_customer_mismatch"},
	} {
		order.ProviderCustomer = customer
		_, err := adapter.Create(t.Context(), order)
		assert.Equal(t, want, err)
	}
}

func TestAUsedUpCardFailsWithTheDeclineThatUsedItUp(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	order := unsavedCardOrder(t, mock, "pm_mock_issuer_not_available")
	id, other := create(t, adapter, order), order
	other.Key = "other"
	neverDeclined := create(t, adapter, other)

	_, err := adapter.Confirm(t.Context(), id, order)
	require.ErrorAs(t, err, new(*provider.Decline))
	_, err = adapter.Confirm(t.Context(), id, order)
	assert.Equal(t, &provider.Decline{Code: "issuer_not_available", Advice: "try_again_later"}, err)

	_, err = adapter.Confirm(t.Context(), neverDeclined, other)
	require.ErrorIs(t, err, provider.ErrRejected)
	assert.Regexp(t, `HTTP 400.*invalid_request_error.*req_\w+.*It may not be used again`, err.Error())
}

func TestARejectionAfterADeclineOfASavedCardIsNotFinal(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	order := savedCardOrder(t, mock, "pm_mock_flaky_1")
	id := create(t, adapter, order)
	_, err := adapter.Confirm(t.Context(), id, order)
	require.ErrorAs(t, err, new(*provider.Decline))
	mock.SetFaults(t, `{"confirm_status": 400}`)
	_, err = adapter.Confirm(t.Context(), id, order)
	require.ErrorIs(t, err, provider.ErrRejected)
}

func TestAdviceIsPassedOnAndCanOnlyMakeADeclineFinal(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	for fate, want := range map[string]*provider.Decline{
		"pm_mock_do_not_try_again": {Code: "processing_error", Advice: "do_not_try_again"},
		"pm_mock_funds_later":      {Code: "insufficient_funds", Advice: "try_again_later"},
	} {
		order := unsavedCardOrder(t, mock, fate)
		id := create(t, adapter, order)
		_, err := adapter.Confirm(t.Context(), id, order)
		assert.Equal(t, want, err)
		intent, err := adapter.Retrieve(t.Context(), id)
		require.NoError(t, err)
		assert.Equal(t, want, &provider.Decline{Code: intent.DeclineCode, Advice: intent.AdviceCode})
	}
}

func TestAnIntentThatStripeGaveUpOnShowsItsLastDecline(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	mock.SetFaults(t, `{"search_lag_ms": 0}`)
	order := savedCardOrder(t, mock, "pm_mock_broken")
	id := create(t, adapter, order)
	for range 9 {
		_, err := adapter.Confirm(t.Context(), id, order)
		require.ErrorAs(t, err, new(*provider.Decline))
	}
	check := func(intent provider.Intent, err error) {
		t.Helper()
		require.NoError(t, err)
		assert.Equal(t, []any{provider.IntentCanceled, "processing_error", "try_again_later"}, []any{intent.State, intent.DeclineCode, intent.AdviceCode})
	}
	check(adapter.Confirm(t.Context(), id, order)) // the tenth decline
	check(adapter.Confirm(t.Context(), id, order))
	check(adapter.Retrieve(t.Context(), id))
	check(adapter.Cancel(t.Context(), id))
	check(adapter.Create(t.Context(), order))
	page, err := adapter.Search(t.Context(), order.ID, "")
	require.Len(t, page.Intents, 1)
	check(page.Intents[0], err)
}

func TestAMillionAndAHalfRupiahAreCharged(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	order := orderWithKey("o1", "key")
	order.Amount, order.Currency = 150_000_000, "IDR"
	require.NoError(t, adapter.CheckAmount(order.Amount, order.Currency))
	intent, err := adapter.Confirm(t.Context(), create(t, adapter, order), order)
	require.NoError(t, err)
	assert.Equal(t, order.Amount, intent.Amount)
	assert.Equal(t, []int64{order.Amount}, mock.Charges(t, "o1"))
}

func TestEveryCallPassesOnRetryAfter(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	mock.SetFaults(t, `{"outage": true, "retry_after_s": 7}`)
	for name, call := range everyCall(t.Context(), adapter, "pi_1", orderWithKey("o1", "key")) {
		assert.Equal(t, 7*time.Second, provider.RetryAfter(call()), name)
	}
}
