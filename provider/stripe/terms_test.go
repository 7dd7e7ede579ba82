package stripe

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
)

func invalidRequest(code, param string) string {
	return fmt.Sprintf(`{"error":{"type":"invalid_request_error","code":%q,"param":%q}}`, code, param)
}

func TestAConfirmIsOnSessionOnlyWithAReturnURL(t *testing.T) {
	t.Parallel()
	forms := make(chan string, 1)
	adapter := stripeAt(t, func(w http.ResponseWriter, r *http.Request) {
		form, _ := io.ReadAll(r.Body)
		forms <- string(form)
		answering(200, openIntent)(w, r)
	})
	for terms, want := range map[provider.Terms]string{
		{}:                             "off_session=true&payment_method=pm_1",
		{Mandate: "m&1"}:               "off_session=true&payment_method=pm_1&mandate=m%261",
		{ReturnURL: "app://paid?a&b="}: "return_url=app%3A%2F%2Fpaid%3Fa%26b%3D&payment_method=pm_1",
	} {
		_, err := adapter.Confirm(t.Context(), "pi_1", provider.Order{PaymentMethod: "pm_1", Terms: terms})
		require.NoError(t, err)
		assert.Equal(t, want, <-forms)
	}
}

func TestARefusedTermFailsOnlyTheOrderThatSetIt(t *testing.T) {
	t.Parallel()
	debit := provider.Terms{PaymentMethodType: "sepa_debit", Mandate: "mandate_1"}
	for _, c := range []struct {
		terms  provider.Terms
		status int
		body   string
		want   any
	}{
		{debit, 400, invalidRequest("resource_missing", "mandate"), provider.Decline{Code: "mandate_invalid"}},
		{debit, 400, invalidRequest("payment_intent_mandate_invalid", ""), provider.Decline{Code: "mandate_invalid"}},
		{provider.Terms{PaymentMethodType: "sepa_debit"}, 400, invalidRequest("", "mandate_data"), provider.Decline{Code: "mandate_required"}},
		{debit, 400, invalidRequest("payment_intent_invalid_parameter", "payment_method_types"), provider.Decline{Code: "payment_method_type_invalid"}},
		{debit, 400, invalidRequest("payment_method_unactivated", ""), provider.Decline{Code: "payment_method_type_invalid"}},
		{provider.Terms{CaptureMethod: "manual"}, 400, invalidRequest("", "capture_method"), provider.Decline{Code: "capture_method_invalid"}},
		{provider.Terms{ReturnURL: "a://b"}, 400, invalidRequest("url_invalid", "return_url"), provider.Decline{Code: "return_url_invalid"}},
		{provider.Terms{}, 400, invalidRequest("", "payment_method_types"), provider.ErrRejected},
		{debit, 400, invalidRequest("parameter_unknown", "payment_method_types"), provider.ErrRejected},
		{debit, 500, invalidRequest("", "mandate"), unknownOutcome},
	} {
		adapter, order := stripeAt(t, answering(c.status, c.body)), provider.Order{Amount: 100, Currency: "EUR", Terms: c.terms}
		_, err := adapter.Create(t.Context(), order)
		assert.Equal(t, c.want, meaning(err), c.body)
		_, err = adapter.Confirm(t.Context(), "pi_1", order)
		assert.Equal(t, c.want, meaning(err), c.body)
	}
}

func TestADebitThatFailsAtOnceIsNeverTriedAgain(t *testing.T) {
	t.Parallel()
	const closed = `"type":"invalid_request_error","code":"account_closed"`
	for code, body := range map[string]string{
		"processing_error": `{"error":{"type":"card_error","code":"processing_error"}}`,
		"account_closed": `{"error":{` + closed + `,"payment_intent":{"id":"pi_1","status":"requires_payment_method",` +
			`"payment_method_types":["sepa_debit"],"last_payment_error":{` + closed + `}}}}`,
	} {
		_, err := stripeAt(t, answering(402, body)).Confirm(t.Context(), "pi_1", provider.Order{Terms: provider.Terms{PaymentMethodType: "sepa_debit"}})
		assert.Equal(t, &provider.Decline{Code: code}, err)
	}
}

func TestARefusedCaptureIsExplainedByItsIntent(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		code, status string
		want         any
	}{
		{"charge_already_captured", "succeeded", provider.IntentSucceeded},
		{"charge_expired_for_capture", "canceled", provider.IntentCanceled},
		{"charge_expired_for_capture", "requires_capture", provider.Decline{Code: "authorization_expired"}},
		{"amount_too_small", "requires_capture", provider.Decline{Code: "amount_too_small"}},
		{"payment_intent_unexpected_state", "requires_confirmation", provider.ErrRejected},
	} {
		intent, err := stripeAt(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				answering(400, invalidRequest(c.code, ""))(w, r)
				return
			}
			answering(200, `{"id":"pi_1","status":"`+c.status+`"}`)(w, r)
		}).Capture(t.Context(), "pi_1", 100, "USD")
		var got any = intent.State
		if err != nil {
			got = meaning(err)
		}
		assert.Equal(t, c.want, got, c)
	}
}
