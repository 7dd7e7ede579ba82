package stripe

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdk "github.com/stripe/stripe-go/v85"

	"example.com/payonce/provider"
)

const (
	testKey    = "sk_test_SECRET"
	openIntent = `{"id":"pi_1","status":"requires_confirmation","client_secret":"pi_1_SECRET","last_payment_error":null}`
	emptyList  = `{"object":"list","data":[]}`
)

func stripeAt(t testing.TB, handler http.HandlerFunc) *Adapter {
	server := httptest.NewServer(http.StripPrefix("/provider", handler))
	t.Cleanup(server.Close)
	adapter := New(server.URL+"/provider", testKey)
	t.Cleanup(adapter.http.CloseIdleConnections)
	return adapter
}

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func stripeError(fields, intentStatus string) string {
	return fmt.Sprintf(`{"error":{%s,"message":"about %s","payment_intent":{"id":"pi_1","status":%q,"client_secret":"pi_1_SECRET"}}}`,
		fields, testKey, intentStatus)
}

const unknownOutcome = "unknown outcome"

// meaning is what the pipeline makes of an error: a Decline, one of package provider's errors, or unknownOutcome.
func meaning(err error) any {
	if decline, ok := errors.AsType[*provider.Decline](err); ok {
		return *decline
	}
	for _, known := range []error{
		provider.ErrRejected, provider.ErrKeyRefused, provider.ErrBusy, provider.ErrRateLimited, provider.ErrNotFound,
		provider.ErrKeyReused, provider.ErrReplayedFailure, provider.ErrUnsendableAmount,
	} {
		if errors.Is(err, known) {
			return known
		}
	}
	return unknownOutcome
}

func TestStripeErrorsAreClassifiedAndHoldNoSecret(t *testing.T) {
	t.Parallel()
	failure := func(fields string) string { return stripeError(fields, "requires_payment_method") }
	card := func(code, declineCode string) string {
		return failure(fmt.Sprintf(`"type":"card_error","code":%q,"decline_code":%q`, code, declineCode))
	}
	invalid := func(code, param string) string {
		return failure(fmt.Sprintf(`"type":"invalid_request_error","code":%q,"param":%q`, code, param))
	}
	for _, c := range []struct {
		status int
		body   string
		want   any
	}{
		{402, card("card_declined", "insufficient_funds"), provider.Decline{Code: "insufficient_funds"}},
		{402, card("authentication_required", ""), provider.Decline{Code: "authentication_required"}},
		{402, card("", "pi_1_SECRET\n"), provider.Decline{Code: "card_declined"}},
		{402, card("processing_error", ""), provider.Decline{Code: "processing_error", Retryable: true}},
		{402, card("card_declined", "issuer_not_available"), provider.Decline{Code: "issuer_not_available", Retryable: true}},
		{402, card("card_declined", "reenter_transaction"), provider.Decline{Code: "reenter_transaction", Retryable: true}},
		{402, card("card_declined", "approve_with_id"), provider.Decline{Code: "approve_with_id", Retryable: true}},
		{400, invalid("amount_too_small", "amount"), provider.Decline{Code: "amount_too_small"}},
		{400, invalid("resource_missing", "payment_method"), provider.Decline{Code: "resource_missing", UnknownMethod: true}},
		{402, failure(`"type":"card_error","code":"processing_error","advice_code":"confirm_card_data"`), provider.Decline{Code: "processing_error", Advice: "confirm_card_data"}},
		{402, failure(`"type":"card_error","code":"expired_card","advice_code":"pi_1_SECRET"`), provider.Decline{Code: "expired_card"}},
		{400, invalid("parameter_missing", "source"), provider.Decline{Code: "provider_customer_required"}},
		{400, invalid("", "payment_method"), provider.Decline{Code: "invalid_payment_method"}},
		{400, invalid("", "currency"), provider.Decline{Code: "invalid_currency"}},
		{400, invalid("payment_intent_unexpected_state", ""), provider.ErrRejected},
		{400, failure(`"type":"idempotency_error"`), provider.ErrKeyReused},
		{404, invalid("resource_missing", "intent"), provider.ErrNotFound},
		{424, invalid("", ""), provider.ErrRejected},
		{400, invalid("testmode_charges_only", ""), provider.ErrKeyRefused},
		{401, invalid("", ""), provider.ErrKeyRefused},
		{403, "forbidden SECRET", provider.ErrKeyRefused},
		{409, invalid("idempotency_key_in_use", ""), provider.ErrBusy},
		{429, invalid("lock_timeout", ""), provider.ErrBusy},
		{429, invalid("rate_limit", ""), provider.ErrRateLimited},
		{429, "<html>SECRET</html>", provider.ErrRateLimited},
		{500, failure(`"type":"api_error"`), unknownOutcome},
		{502, "<html>SECRET</html>", unknownOutcome},
		{404, "404 page not found", unknownOutcome},
		{402, `{"error":{"code":5,"message":"SECRET"}}`, unknownOutcome},
		{200, openIntent[:70], unknownOutcome},
		{200, `{"client_secret":"SECRET"}`, unknownOutcome},
		{200, strings.Repeat(" ", maxAnswerBytes) + openIntent, unknownOutcome},
	} {
		_, err := stripeAt(t, answering(c.status, c.body)).Confirm(t.Context(), "pi_1", provider.Order{})
		about := fmt.Sprintf("%d %.120s", c.status, c.body)
		require.Error(t, err, about)
		for inner := err; inner != nil; inner = errors.Unwrap(inner) {
			assert.NotContains(t, inner.Error(), "SECRET", about)
		}

		assert.Equal(t, c.want, meaning(err), about)
	}
}

func TestStripeIntentStates(t *testing.T) {
	t.Parallel()
	const debit, manual = `,"payment_method_types":["sepa_debit"]`, `,"capture_method":"manual"`
	tooLate := func(status string) http.HandlerFunc {
		return answering(400, stripeError(`"type":"invalid_request_error","code":"payment_intent_unexpected_state"`, status))
	}
	intent := func(status, lastError string) http.HandlerFunc {
		return answering(200, fmt.Sprintf(`{"id":"pi_1","status":%q,"last_payment_error":%s}`, status, lastError))
	}
	for _, c := range []struct {
		handler http.HandlerFunc
		state   provider.IntentState
		code    string
	}{
		{intent("succeeded", "null"), provider.IntentSucceeded, ""},
		{intent("processing", "null"), provider.IntentProcessing, ""},
		{intent("not_invented_yet", "null"), provider.IntentProcessing, ""},
		{intent("requires_action", "null"), provider.IntentRequiresAction, ""},
		{intent("requires_payment_method", `{"type":"card_error","code":"card_declined","decline_code":"lost_card"}`), provider.IntentOpen, "lost_card"},
		{intent("requires_payment_method", `{"type":"card_error","code":"processing_error"}`), provider.IntentOpen, ""},
		{intent("requires_payment_method", `{"type":"api_error","code":"anything"}`), provider.IntentOpen, ""},
		{intent("canceled", `{"type":"card_error","code":"processing_error"}`), provider.IntentCanceled, "processing_error"},
		{intent("canceled", `{"type":"card_error","code":"processing_error"},"cancellation_reason":"abandoned"`), provider.IntentCanceled, ""},
		{intent("requires_action", `{"type":"card_error","code":"card_declined"}`), provider.IntentRequiresAction, ""},
		{intent("requires_payment_method", `{"type":"invalid_request_error","code":"payment_intent_authentication_failure"}`), provider.IntentOpen, "payment_intent_authentication_failure"},
		{intent("requires_confirmation", "null"+debit), provider.IntentOpen, ""},
		{intent("requires_payment_method", `{"type":"invalid_request_error","code":"account_closed"}`+debit), provider.IntentOpen, "account_closed"},
		{intent("requires_payment_method", `{"type":"card_error","code":"processing_error"}`+debit), provider.IntentOpen, "processing_error"},
		{intent("requires_payment_method", "null"+debit), provider.IntentOpen, "payment_failed"}, // an update has cleared the error
		{intent("requires_capture", "null"+manual), provider.IntentAuthorized, ""},
		{intent("canceled", `null,"cancellation_reason":"automatic"`+manual), provider.IntentCanceled, "authorization_expired"},
		{intent("canceled", `null,"cancellation_reason":"expired"`+manual), provider.IntentCanceled, "authorization_expired"},
		{intent("canceled", `{"type":"card_error","code":"processing_error"},"cancellation_reason":"automatic"`+manual), provider.IntentCanceled, "processing_error"},
		{intent("canceled", "null"+manual), provider.IntentCanceled, ""},
		{tooLate("requires_capture"), provider.IntentAuthorized, ""},
		{tooLate("succeeded"), provider.IntentSucceeded, ""},
		{tooLate("canceled"), provider.IntentCanceled, ""},
		{tooLate("processing"), provider.IntentProcessing, ""},
	} {
		got, err := stripeAt(t, c.handler).Cancel(t.Context(), "pi_1")
		require.NoError(t, err)
		assert.Equal(t, []any{"pi_1", c.state, c.code}, []any{got.ID, got.State, got.DeclineCode})
	}
}

func TestStripeCreatesUnconfirmedIntentsInItsOwnUnits(t *testing.T) {
	t.Parallel()
	requests := make(chan *http.Request, 1)
	adapter := stripeAt(t, func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseForm())
		requests <- r
		answering(200, openIntent)(w, r)
	})
	for _, c := range []struct {
		currency, sent string
		amount         int64
	}{{"USD", "1999", 1999}, {"JPY", "80", 80}, {"UGX", "500000", 5000}} {
		_, err := adapter.Create(t.Context(), provider.Order{
			ID: "a&confirm=true", Amount: c.amount, Currency: c.currency, PaymentMethod: "pm&x", Deployment: "eu&x", Key: "key-" + c.currency,
		})
		require.NoError(t, err)
		r := <-requests
		assert.Equal(t, "POST /v1/payment_intents", r.Method+" "+r.URL.Path)
		assert.Equal(t, "Bearer "+testKey, r.Header.Get("Authorization"))
		assert.Equal(t, url.Values{
			"amount": {c.sent}, "currency": {strings.ToLower(c.currency)}, "payment_method": {"pm&x"},
			"payment_method_types[0]": {"card"}, "metadata[order_id]": {"a&confirm=true"}, "metadata[deployment]": {"eu&x"},
		}, r.PostForm)
		assert.Equal(t, "key-"+c.currency, r.Header.Get("Idempotency-Key"))
	}

	keys := map[string]bool{}
	for range 3 {
		_, err := adapter.Confirm(t.Context(), "pi_1", provider.Order{Key: "for Create only"})
		require.NoError(t, err)
		keys[(<-requests).Header.Get("Idempotency-Key")] = true
	}
	assert.Len(t, keys, 3, "each confirm has its own key")
}

func TestAProbeIsNotPassedByAProxysOwnAnswer(t *testing.T) {
	t.Parallel()
	require.NoError(t, stripeAt(t, answering(200, emptyList)).Probe(t.Context()))
	for status, body := range map[int]string{200: "<html>Back soon</html>", 202: "{}", 302: ""} {
		assert.ErrorContains(t, stripeAt(t, answering(status, body)).Probe(t.Context()), "--provider-url", status)
	}
}

func TestStripeKeepsConnectionsWarmAndNeverResends(t *testing.T) {
	t.Parallel()
	const callers = 50
	var confirms atomic.Int32
	var connections sync.Map
	var together sync.WaitGroup
	adapter := stripeAt(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			confirms.Add(1)
			panic(http.ErrAbortHandler)
		}
		connections.Store(r.RemoteAddr, true)
		together.Done()
		together.Wait()
		answering(200, emptyList)(w, r)
	})
	for range 2 {
		together.Add(callers)
		var wg sync.WaitGroup
		for range callers {
			wg.Go(func() { assert.NoError(t, adapter.Probe(t.Context())) })
		}
		wg.Wait()
	}
	opened := 0
	for range connections.Range {
		opened++
	}
	// net/http gives up on a connection whose write is reported late, as under load.
	require.Less(t, opened, 2*callers-10)

	_, err := adapter.Confirm(t.Context(), "pi_1", provider.Order{PaymentMethod: "pm"})
	require.Error(t, err)
	require.EqualValues(t, 1, confirms.Load())
}

func TestStripeLeavesAConnectionThatTimedOut(t *testing.T) {
	t.Parallel()
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	connections := make(chan string, 2)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		connections <- r.RemoteAddr
		if ctx.Err() == nil {
			giveUp()
			<-r.Context().Done()
			panic(http.ErrAbortHandler) // an answer could still reach the client, and keep the connection alive
		}
		answering(200, emptyList)(w, r)
	}))
	server.EnableHTTP2 = true // as at Stripe
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	defer server.Close()

	adapter := New(server.URL, testKey)
	transport := adapter.http
	transport.CloseIdleConnections() // makes it choose its protocols, which a TLS setting would sway
	transport.TLSClientConfig = cmp.Or(transport.TLSClientConfig, &tls.Config{})
	transport.TLSClientConfig.RootCAs = x509.NewCertPool()
	transport.TLSClientConfig.RootCAs.AddCert(server.Certificate())

	require.Error(t, adapter.Probe(ctx))
	require.NoError(t, adapter.Probe(t.Context()))
	require.NotEqual(t, <-connections, <-connections)
}

func TestARefusalThatIsCutOffIsNoAnswer(t *testing.T) {
	t.Parallel()
	_, err := stripeAt(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		w.WriteHeader(http.StatusConflict)
	}).Retrieve(t.Context(), "pi_1")
	require.ErrorContains(t, err, "lost or unreadable")
}

func TestStripeTimeoutIsRecognisable(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := stripeAt(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }).Retrieve(ctx, "pi_1")
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

// BenchmarkStripeCreate compares the adapter with stripe-go's typed client. Both
// figures include the test server.
func BenchmarkStripeCreate(b *testing.B) {
	server := httptest.NewServer(answering(200, openIntent))
	defer server.Close()
	adapter := New(server.URL, testKey)
	b.Run("raw", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			_, err := adapter.Create(b.Context(), provider.Order{ID: "o1", Amount: 1999, Currency: "USD", PaymentMethod: "pm"})
			require.NoError(b, err)
		}
	})
	b.Run("typed", func(b *testing.B) {
		b.ReportAllocs()
		client := sdk.NewClient(testKey, sdk.WithBackends(&sdk.Backends{API: adapter.backend}))
		for b.Loop() {
			_, err := client.V1PaymentIntents.Create(b.Context(), &sdk.PaymentIntentCreateParams{
				Amount: new(int64(1999)), Currency: new("usd"), PaymentMethod: new("pm"), Metadata: map[string]string{"order_id": "o1"},
			})
			require.NoError(b, err)
		}
	})
}
