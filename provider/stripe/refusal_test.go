package stripe

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
)

func TestARefusalsMessageIsScrubbed(t *testing.T) {
	t.Parallel()
	for message, want := range map[string]string{
		"The risk_level of network_1 is high.":             "The risk_level of network_1 is high.",
		"Keys 'rk_live_ab***cd', pk_x and\nsk_test_1.":     `Keys '[removed]', [removed] and\n[removed].`,
		"id_sk_live_1 whsec_a+b/c= pi_1_secret_2 ad****in": "id_[removed] [removed] [removed] [removed]",
		"Bearer our own key":                               "Bearer [removed]",
		strings.Repeat("x", 290) + " our own key":          strings.Repeat("x", 290) + " [removed]",
		strings.Repeat("é", 1000):                          strings.Repeat("é", 148) + "...",
	} {
		body := `{"error":{"type":"invalid_request_error","message":` + strconv.Quote(message) + `}}`
		assert.EqualError(t, readRefusal(400, "req_1", []byte(body), "our own key"), "HTTP 400, invalid_request_error, request req_1: "+want)
	}
	assert.EqualError(t, readRefusal(401, "req_1", []byte(`{"error":{"message":"Invalid API Key: our o...y"}}`), "our own key"), "HTTP 401, request req_1")
}

func TestRetryAfterIsSecondsOrADateByTheServersClock(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]time.Duration{
		"3": 3 * time.Second, "99999999999999999999999": provider.MaxRetryAfter, "-1": 0, "soon": 0, "": 0,
		"Sun, 06 Nov 1994 08:49:37 GMT": 37 * time.Second, "Sun, 06 Nov 1994 08:00:00 GMT": 0,
	} {
		_, err := stripeAt(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Date", "Sun, 06 Nov 1994 08:49:00 GMT")
			w.Header().Set("Retry-After", value)
			answering(429, "<html>")(w, r)
		}).Retrieve(t.Context(), "pi_1")
		require.ErrorIs(t, err, provider.ErrRateLimited)
		assert.Equal(t, want, provider.RetryAfter(err), value)
	}
}

func TestAConfirmThatIsRejectedWithNoCodeGoesByTheIntent(t *testing.T) {
	t.Parallel()
	const declined = `{"id":"pi_1","status":"requires_payment_method","last_payment_error":{"type":"card_error","code":"processing_error"}}`
	confirm := func(inRejection string, retrieve http.HandlerFunc) (provider.Intent, error) {
		return stripeAt(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				retrieve(w, r)
				return
			}
			answering(400, `{"error":{"type":"invalid_request_error","payment_intent":`+inRejection+`}}`)(w, r)
		}).Confirm(t.Context(), "pi_1", provider.Order{})
	}
	down := answering(503, "")

	_, err := confirm(declined, down)
	assert.Equal(t, &provider.Decline{Code: "processing_error"}, err, "the rejection's own intent is enough")
	_, err = confirm(openIntent, answering(200, declined))
	assert.Equal(t, &provider.Decline{Code: "processing_error"}, err)
	_, err = confirm("null", down)
	require.ErrorContains(t, err, "HTTP 503")
	_, final := errors.AsType[*provider.Decline](err)
	assert.False(t, final, "an intent that cannot be read shows no decline")
	intent, err := confirm("null", answering(200, `{"id":"pi_1","status":"succeeded"}`))
	require.NoError(t, err)
	assert.Equal(t, provider.IntentSucceeded, intent.State, "another attempt used the method up, and was paid")
}
