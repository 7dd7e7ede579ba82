package stripe

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

// FuzzReply reads the same bytes as an intent and as an error.
func FuzzReply(f *testing.F) {
	f.Add([]byte(`{"id":"pi_1","status":"succeeded","amount":500,"currency":"ugx","metadata":{"order_id":"o1"}}`), 200)
	f.Add([]byte(`{"id":"pi_1","status":"requires_payment_method","last_payment_error":{"type":"card_error","code":"card_declined"}}`), 200)
	f.Add([]byte(`{"type":"card_error","code":"card_declined","decline_code":"do_not_honor"}`), 402)
	f.Add([]byte(`{"code":"payment_intent_unexpected_state","payment_intent":{"id":"pi_1","status":"succeeded"}}`), 400)
	f.Add([]byte(`{"code":"payment_intent_unexpected_state","payment_intent":{}}`), 400)
	f.Add([]byte(`{"type":"invalid_request_error","param":"\n","message":"\u001b[2J sk_test_SECRET"}`), 400)
	f.Fuzz(func(t *testing.T, body []byte, status int) {
		const code = `^[a-z0-9_]{0,64}$`
		if intent, err := readIntent(answer{body: body}, nil); err == nil {
			var fields map[string]json.RawMessage
			var said string
			require.NoError(t, json.Unmarshal(body, &fields))
			require.NoError(t, json.Unmarshal(fields["status"], &said))
			require.Equal(t, said == "succeeded", intent.State == provider.IntentSucceeded)
			require.Equal(t, said == "canceled", intent.State == provider.IntentCanceled)
			require.True(t, validID(intent.ID))
			require.Regexp(t, code, intent.DeclineCode)
			require.Regexp(t, code, intent.AdviceCode)
			require.Regexp(t, code, intent.LastError)
		}

		refused := readRefusal(status, "", []byte(`{"error":`+string(body)+"}"), testKey)
		if status >= 500 {
			require.Equal(t, unknownOutcome, meaning(classifyRefund(refused, false)))
		}
		intent, err := readIntent(answer{}, refused)
		if err == nil {
			require.True(t, validID(intent.ID) && intent.State != provider.IntentOpen)
			return
		}
		require.NotContains(t, err.Error(), testKey)
		require.Equal(t, text.Clean(err.Error(), 1024), err.Error())
		if status >= 500 {
			require.NotErrorAs(t, err, new(*provider.Decline), "a 5xx does not say that no money moved")
		}
	})
}
