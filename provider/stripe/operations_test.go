package stripe_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/provider/internal/stripetest"
	"example.com/payonce/provider/stripe"
)

func confirm(t *testing.T, adapter *stripe.Adapter, order provider.Order) string {
	t.Helper()
	intent, err := adapter.Confirm(t.Context(), create(t, adapter, order), order)
	require.NoError(t, err)
	return intent.ID
}

func TestAnIntentShowsItsOrdersTermsApartFromTheShopsNotes(t *testing.T) {
	t.Parallel()
	adapter, _ := stripetest.Start(t)
	for method, terms := range map[string]provider.Terms{
		"pm_card_visa":  {CaptureMethod: provider.CaptureManual},
		"pm_mock_debit": {PaymentMethodType: "sepa_debit", Mandate: "mandate_1"},
	} {
		order := orderWithKey(method, method)
		order.Currency, order.PaymentMethod, order.Terms, order.Metadata = "EUR", method, terms, map[string]string{"mandate": "the shop's"}
		intent, err := adapter.Retrieve(t.Context(), create(t, adapter, order))
		require.NoError(t, err)
		assert.Equal(t, []any{terms, order.Metadata}, []any{intent.Terms, intent.Metadata})
	}
}

func TestCapturesAndRefundsAreSentInStripesUnits(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	order := orderWithKey("o1", "key") // in UGX, which Stripe counts in hundredths
	order.CaptureMethod = provider.CaptureManual
	id := confirm(t, adapter, order)
	intent, err := adapter.Capture(t.Context(), id, 3000, order.Currency)
	require.NoError(t, err)
	assert.Equal(t, &provider.Received{Amount: 3000}, intent.Received)
	refund, err := adapter.Refund(t.Context(), refundOf(order, id, 1000))
	require.NoError(t, err)
	assert.EqualValues(t, 1000, refund.Amount)
	assert.Equal(t, [][]int64{{300_000}, {100_000}}, [][]int64{mock.Charges(t, "o1"), mock.Refunds(t, "o1")})

	order.Currency = "KWD"
	_, err = adapter.Capture(t.Context(), id, 1001, order.Currency)
	require.ErrorIs(t, err, provider.ErrUnsendableAmount)
	_, err = adapter.Refund(t.Context(), refundOf(order, id, 1001))
	require.ErrorIs(t, err, provider.ErrUnsendableAmount)
}

func TestAnExpiredHoldSaysSo(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	mock.SetFaults(t, `{"hold_ms": 1}`)
	order := orderWithKey("o1", "key")
	order.CaptureMethod = provider.CaptureManual
	id := confirm(t, adapter, order)
	testenv.Eventually(t, "the hold to expire", func() bool {
		intent, err := adapter.Retrieve(t.Context(), id)
		return err == nil && intent.State == provider.IntentCanceled
	})
	intent, err := adapter.Capture(t.Context(), id, order.Amount, order.Currency)
	require.NoError(t, err)
	assert.Equal(t, []any{provider.IntentCanceled, "authorization_expired"}, []any{intent.State, intent.DeclineCode})
}

func TestARepeatedRefundShowsItsPresentState(t *testing.T) {
	t.Parallel()
	adapter, mock := stripetest.Start(t)
	mock.SetFaults(t, `{"refund_fail_ms": 1}`)
	order := orderWithKey("o1", "key")
	order.PaymentMethod = "pm_card_refundFail"
	request := refundOf(order, confirm(t, adapter, order), order.Amount)
	first, err := adapter.Refund(t.Context(), request)
	require.NoError(t, err)
	testenv.Eventually(t, "the bank to return the refund", func() bool {
		again, err := adapter.Refund(t.Context(), request)
		return err == nil && again.ID == first.ID && again.State == provider.RefundFailed && again.FailureCode != ""
	})
}

func TestARefundOfADisputedChargeIsDeclined(t *testing.T) {
	t.Parallel()
	adapter, _ := stripetest.Start(t)
	order := orderWithKey("o1", "key")
	order.PaymentMethod = "pm_card_createDispute"
	id := confirm(t, adapter, order)
	testenv.Eventually(t, "the dispute", func() bool {
		disputes, _, err := adapter.ListDisputes(t.Context(), provider.Query{IntentID: id}, "")
		return err == nil && len(disputes) == 1
	})
	_, err := adapter.Refund(t.Context(), refundOf(order, id, order.Amount))
	assert.Equal(t, &provider.Decline{Code: "charge_disputed"}, err)
}

func TestTermsThatDoNotFitTheMethodFailWithACodeThatSaysSo(t *testing.T) {
	t.Parallel()
	adapter, _ := stripetest.Start(t)
	for code, terms := range map[string]provider.Terms{
		"payment_intent_incompatible_payment_method": {},
		"mandate_required":                           {PaymentMethodType: "sepa_debit"},
		"capture_method_invalid":                     {PaymentMethodType: "sepa_debit", Mandate: "mandate_1", CaptureMethod: provider.CaptureManual},
	} {
		order := orderWithKey(code, code)
		order.Currency, order.PaymentMethod, order.Terms = "EUR", "pm_mock_debit", terms
		intent, err := adapter.Create(t.Context(), order)
		if err == nil {
			_, err = adapter.Confirm(t.Context(), intent.ID, order)
		}
		assert.Equal(t, &provider.Decline{Code: code}, err)
	}
}
