package stripe_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/provider/stripe"
)

// Our mock and our adapter could share a mistake. stripe-mock is made by Stripe, from its OpenAPI description.
func TestEveryRequestIsValidByStripesOwnDescription(t *testing.T) {
	t.Parallel()
	judge, err := url.Parse(testenv.StripeMockURL(t))
	require.NoError(t, err)

	// through makes an adapter whose forms are edited on the way. An adapter makes an answer of some
	// refusals, so the statuses are noted here.
	through := func(edit *strings.Replacer) (*stripe.Adapter, chan int) {
		statuses := make(chan int, 10)
		server := httptest.NewServer(&httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(judge)
				if r.In.Method == http.MethodPost {
					body, _ := io.ReadAll(r.In.Body)
					body = []byte(edit.Replace(string(body)))
					r.Out.Body, r.Out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
				}
				r.Out.URL.RawQuery = edit.Replace(r.In.URL.RawQuery)
			},
			ModifyResponse: func(r *http.Response) error {
				statuses <- r.StatusCode
				return nil
			},
		})
		t.Cleanup(server.Close)
		adapter := stripe.New(server.URL, "sk_test_123")
		t.Cleanup(adapter.CloseIdleConnections)
		return adapter, statuses
	}

	plain := orderWithKey("o'1", "key")
	full := plain
	full.Amount, full.Currency, full.KeyHash, full.CustomerID = stripe.MaxAmount, "IDR", "hash", "c1"
	full.ProviderCustomer, full.Reference, full.Metadata = "cus_1", "INV 1&2", map[string]string{"plan & term": "é=1", "7": "x"}
	full.Terms = provider.Terms{CaptureMethod: provider.CaptureManual, ReturnURL: "https://shop.example/paid?a=1&b=2"}
	debit := plain
	debit.Terms = provider.Terms{PaymentMethodType: "sepa_debit", Mandate: "mandate_1"}

	adapter, statuses := through(strings.NewReplacer())
	for _, order := range []provider.Order{plain, full, debit} {
		for name, call := range everyCall(t.Context(), adapter, "pi_1", order) {
			require.NoError(t, call(), name)
			require.Len(t, statuses, 1, name)
			assert.Equal(t, http.StatusOK, <-statuses, name)
		}
	}

	// The judge is awake: it refuses each of these slips.
	for name, slip := range map[string][]string{
		"Create": {"&customer=", "&custmer="}, "Confirm": {"return_url", "back_url"}, "Cancel": {"abandoned", "bored"},
		"List, next page": {"starting_after", "after"}, "Search": {"query=", "q="},
		"Capture": {"amount_to_capture", "amount"}, "Refund": {"payment_intent", "intent"},
		"ListRefunds": {"payment_intent", "intent"}, "ListDisputes, next page": {"created", "made"},
	} {
		adapter, statuses := through(strings.NewReplacer(slip...))
		require.ErrorIs(t, everyCall(t.Context(), adapter, "pi_1", full)[name](), provider.ErrRejected, name)
		assert.Equal(t, http.StatusBadRequest, <-statuses, name)
	}
}
