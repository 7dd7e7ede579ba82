package stripe

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
)

var aRefund = provider.RefundRequest{ID: "rf_1", IntentID: "pi_1", Amount: 100, Currency: "USD", Key: "key"}

func replaying(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Idempotent-Replayed", "true")
		answering(status, body)(w, r)
	}
}

func TestARefundsErrorSaysThatNoMoneyMovedOnlyIfNoneDid(t *testing.T) {
	t.Parallel()
	const failed = `{"error":{"type":"api_error"}}`
	for i, c := range []struct {
		handler http.HandlerFunc
		want    any
	}{
		{answering(400, invalidRequest("", "amount")), provider.Decline{Code: "amount_exceeds_captured"}},
		{answering(400, invalidRequest("charge_already_refunded", "")), provider.Decline{Code: "charge_already_refunded"}},
		{answering(400, invalidRequest("charge_disputed", "")), provider.Decline{Code: "charge_disputed"}},
		{answering(400, invalidRequest("refund_disputed_payment", "")), provider.Decline{Code: "charge_disputed"}},
		{answering(402, `{"error":{"type":"card_error","code":"processing_error"}}`), provider.Decline{Code: "processing_error"}},
		{answering(400, invalidRequest("", "")), provider.ErrRejected},
		{replaying(400, invalidRequest("", "")), provider.Decline{Code: "refund_failed"}},
		{answering(400, invalidRequest("resource_missing", "payment_intent")), provider.ErrNotFound},
		{answering(401, invalidRequest("", "")), provider.ErrKeyRefused},
		{answering(429, "<html>"), provider.ErrRateLimited},
		{answering(429, invalidRequest("lock_timeout", "")), provider.ErrBusy},

		{replaying(500, failed), provider.ErrReplayedFailure},
		{answering(500, failed), unknownOutcome},
		{answering(500, invalidRequest("charge_disputed", "amount")), unknownOutcome},
		{answering(400, `{"error":{"type":"idempotency_error","param":"amount"}}`), unknownOutcome},
		{answering(409, invalidRequest("idempotency_key_in_use", "")), unknownOutcome},
		{answering(409, "<html>"), unknownOutcome},
		{answering(424, invalidRequest("", "")), unknownOutcome},
		{answering(400, "<html>"), unknownOutcome},
		{answering(200, "{}"), unknownOutcome},
		{func(w http.ResponseWriter, r *http.Request) { // the refund was made, and reading it again is rate limited
			if r.Method == http.MethodPost {
				replaying(200, `{"id":"re_1","status":"succeeded","currency":"usd"}`)(w, r)
				return
			}
			answering(429, invalidRequest("rate_limit", ""))(w, r)
		}, unknownOutcome},
	} {
		_, err := stripeAt(t, c.handler).Refund(t.Context(), aRefund)
		require.Error(t, err, i)
		assert.Equal(t, c.want, meaning(err), "case %d: %v", i, err)
	}
}

func TestOtherPeoplesRefundsDoNotBreakAList(t *testing.T) {
	t.Parallel()
	refunds, next, err := stripeAt(t, answering(200, `{"object":"list","has_more":true,"data":[
		{"id":"re_1","payment_intent":"pi_1","amount":150,"currency":"isk","status":"succeeded","metadata":null},
		{"id":"re_2","payment_intent":"pi_1","amount":200,"currency":"isk","status":"canceled"},
		{"id":"re_3","payment_intent":"pi_2","amount":100,"currency":"zzz","status":null},
		{"id":"re_4","payment_intent":"pi_3","amount":100,"currency":"usd","status":"succeeded","reason":"expired_uncaptured_charge"},
		{"id":"re_5","payment_intent":null,"amount":100,"currency":"usd","status":"succeeded"}]}`)).ListRefunds(t.Context(), provider.Query{}, "")
	require.NoError(t, err)
	at := time.Unix(0, 0)
	assert.Equal(t, []provider.Refund{
		{ID: "re_1", IntentID: "pi_1", Currency: "ISK", State: provider.RefundSucceeded, CreatedAt: at},
		{ID: "re_2", IntentID: "pi_1", Amount: 2, Currency: "ISK", State: provider.RefundFailed, FailureCode: "refund_canceled", CreatedAt: at},
		{ID: "re_3", IntentID: "pi_2", Currency: "ZZZ", State: provider.RefundPending, CreatedAt: at},
	}, refunds)
	assert.Equal(t, "re_5", next)
}
