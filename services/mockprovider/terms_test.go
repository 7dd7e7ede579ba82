package mockprovider

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
)

func TestAHoldIsCapturedOnceAndForNoMoreThanItsAmount(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	hold := m.pay(visa, manual)
	assert.Equal(t, stripe.PaymentIntentStatusRequiresCapture, hold.Status)
	assert.EqualValues(t, 1999, hold.AmountCapturable)
	assert.Empty(t, m.charges())
	for form, code := range map[string]stripe.ErrorCode{
		"amount_to_capture=2000": "amount_too_large", "amount_to_capture=0": "parameter_invalid_integer", "final_capture=false": "",
	} {
		_, err := m.capture(hold.ID, "k", form)
		refusal(t, err, 400, code)
	}

	for _, replay := range []bool{false, true} {
		in, err := m.capture(hold.ID, "k", "amount_to_capture=1500")
		require.NoError(t, err)
		assert.Equal(t, replay, replayed(in.LastResponse))
		assert.Equal(t, []int64{1999, 1500, 0}, []int64{in.Amount, in.AmountReceived, in.AmountCapturable})
	}
	_, err := m.capture(hold.ID, "", "amount_to_capture=499")
	assert.EqualValues(t, 1500, refusal(t, err, 400, "payment_intent_unexpected_state").PaymentIntent.AmountReceived)
	assert.Equal(t, []map[string]any{{"order_id": "o1", "amount": 1500.0, "currency": "eur"}}, m.charges())

	_, err = m.capture(m.create(visa), "", "")
	refusal(t, err, 400, "payment_intent_unexpected_state")
}

func TestEveryApprovalOfAManualIntentOnlyHolds(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	m.set(`{"slow_ms":0}`)
	assert.Equal(t, stripe.PaymentIntentStatusRequiresCapture, m.pay("pm_mock_slow", manual).Status)
	in := m.pay(challenged, manual+present)
	m.press(in, "pass")
	assert.Equal(t, stripe.PaymentIntentStatusRequiresCapture, m.get(in.ID).Status)
	assert.Empty(t, m.charges())
}

func TestOneOfARaceOfCapturesAndCancelsWins(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	captured := 0
	for range 10 {
		id := m.pay(visa, manual).ID
		var racers sync.WaitGroup
		var errs [3]error
		racers.Go(func() { _, errs[0] = m.capture(id, "", "") })
		racers.Go(func() { _, errs[1] = m.capture(id, "", "") })
		racers.Go(func() { _, errs[2] = m.cancel(id) })
		racers.Wait()
		assert.ElementsMatch(t, []bool{true, false, false}, []bool{errs[0] == nil, errs[1] == nil, errs[2] == nil})
		if errs[2] != nil {
			captured++
		}
	}
	assert.Len(t, m.charges(), captured)
}

func TestAHoldExpiresUnlessItWasCaptured(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	captured, forgotten := m.pay(visa, manual).ID, m.pay(visa, manual).ID
	_, err := m.capture(captured, "", "")
	require.NoError(t, err)
	m.set(`{"hold_ms":1}`)
	m.await(forgotten, stripe.PaymentIntentStatusCanceled)
	_, err = m.capture(forgotten, "", "")
	assert.EqualValues(t, "automatic", refusal(t, err, 400, "payment_intent_unexpected_state").PaymentIntent.CancellationReason)
	assert.EqualValues(t, 1999, m.get(captured).AmountReceived)
}

func TestTheCustomerPassesOrFailsAChallenge(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	in := m.pay(challenged, present)
	require.Equal(t, stripe.PaymentIntentStatusRequiresAction, in.Status)
	status, page := m.raw(http.MethodGet, strings.TrimPrefix(in.NextAction.RedirectToURL.URL, m.url), "", "")
	assert.Equal(t, 200, status)
	assert.Equal(t, 2, strings.Count(page, `<button name="outcome"`))
	status, _ = m.press(in, "maybe")
	assert.Equal(t, 400, status)

	status, back := m.press(in, "fail")
	assert.Equal(t, 303, status)
	assert.Regexp(t, `^https://shop.example/paid\?cart=7&payment_intent=`+in.ID+`&.*redirect_status=failed$`, back)
	failed := m.get(in.ID)
	assert.Equal(t, stripe.PaymentIntentStatusRequiresPaymentMethod, failed.Status)
	assert.Equal(t, stripe.ErrorCodePaymentIntentAuthenticationFailure, failed.LastPaymentError.Code)
	assert.Nil(t, failed.NextAction)

	second := new(stripe.PaymentIntent)
	require.NoError(t, m.call("/v1/payment_intents/"+in.ID+"/confirm", "", "payment_method="+challenged+present, second))
	status, _ = m.press(in, "pass")
	assert.Equal(t, 409, status, "the first page cannot answer the second challenge")
	assert.Empty(t, m.charges())
	_, back = m.press(second, "+Pass")
	assert.Contains(t, back, "redirect_status=succeeded")
	status, _ = m.press(second, "pass")
	assert.Equal(t, 409, status)
	assert.Len(t, m.charges(), 1)
}

func TestACancelledChallengeCannotBePassed(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	in := m.pay(challenged, present)
	_, err := m.cancel(in.ID)
	require.NoError(t, err)
	status, _ := m.press(in, "pass")
	assert.Equal(t, 409, status)
	assert.Empty(t, m.charges())
}

func TestTheChallengePageNeedsNoKeyUnderAPrefix(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	in := new(stripe.PaymentIntent)
	_, body := m.raw(http.MethodPost, "/guarded/v1/payment_intents", adminKey, payForm+challenged+present)
	require.NoError(t, in.UnmarshalJSON([]byte(body)))
	assert.Contains(t, in.NextAction.RedirectToURL.URL, m.url+"/guarded/mock/")
	status, _ := m.press(in, "pass")
	assert.Equal(t, 303, status)
	status, _ = m.raw(http.MethodGet, "/guarded"+challengePath+"auth_000000000000000000000000", "", "")
	assert.Equal(t, 404, status)
}

func TestADebitCannotBeStoppedAndEndsLater(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	m.set(held)
	good, bad := m.pay("pm_mock_debit", sepa), m.pay("pm_mock_debit_fails", sepa)
	assert.Equal(t, stripe.PaymentIntentStatusProcessing, bad.Status)
	_, err := m.cancel(good.ID)
	assert.Equal(t, stripe.PaymentIntentStatusProcessing, refusal(t, err, 400, "payment_intent_unexpected_state").PaymentIntent.Status)
	assert.Empty(t, m.charges())

	m.set(`{"debit_ms":0}`)
	m.await(good.ID, stripe.PaymentIntentStatusSucceeded)
	m.await(bad.ID, stripe.PaymentIntentStatusRequiresPaymentMethod)
	assert.Equal(t, stripe.ErrorTypeInvalidRequest, m.get(bad.ID).LastPaymentError.Type)
	assert.Len(t, m.charges(), 1)

	m.set(held)
	refund, err := m.refund(good.ID, "", "")
	require.NoError(t, err)
	assert.Equal(t, stripe.RefundStatusPending, refund.Status)
	m.set(`{"debit_ms":0}`)
	assert.Equal(t, stripe.RefundStatusSucceeded, m.refundNow(refund.ID).Status)
}

func TestTermsThatStripeRefuses(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	for form, want := range map[string]string{
		payForm + challenged + present + "&off_session=true":                 `"code":"authentication_required"`,
		payForm + challenged + present + "&error_on_requires_action=true":    `"code":"authentication_required"`,
		payForm + visa + "&return_url=paid":                                  `"param":"return_url"`,
		payForm + visa + "&off_session=maybe":                                `"param":"off_session"`,
		payForm + visa + sepa:                                                "payment_intent_incompatible_payment_method",
		payForm + "pm_mock_debit&mandate=m&payment_method_types[0]=card":     "payment_intent_incompatible_payment_method",
		payForm + "pm_mock_debit&payment_method_types[0]=sepa_debit":         `"param":"mandate"`,
		payForm + "pm_mock_debit&mandate=m" + manual:                         `"param":"capture_method"`,
		"amount=50&currency=eur&payment_method_types[0]=sepa_debit" + manual: `"param":"capture_method"`,
		"amount=50&currency=eur" + present:                                   "return_url can only be used with confirm=true",
		"amount=50&currency=eur" + sepa:                                      "mandate can only be used with confirm=true",
	} {
		_, answer := m.raw(http.MethodPost, "/v1/payment_intents", "sk_test_any", form)
		assert.Contains(t, answer, want, form)
	}
	_, answer := m.raw(http.MethodPost, "/v1/payment_intents/"+m.create(visa)+"/confirm", "sk_test_any", manual)
	assert.Contains(t, answer, `"param":"capture_method"`)
	assert.Empty(t, m.charges())
}
