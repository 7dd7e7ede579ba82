package stripe

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
)

func TestAReplayedErrorSpendsItsKeyUnlessItIsAboutTheOrder(t *testing.T) {
	t.Parallel()
	for fields, want := range map[string]error{
		`"code":"testmode_charges_only"`:             provider.ErrReplayedFailure,
		`"code":"amount_too_small","param":"amount"`: &provider.Decline{Code: "amount_too_small"},
	} {
		_, err := stripeAt(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Idempotent-Replayed", "true")
			answering(400, `{"error":{"type":"invalid_request_error",`+fields+`}}`)(w, r)
		}).Create(t.Context(), provider.Order{ID: "o1", Amount: 5000, Currency: "UGX", Key: "key"})
		require.Equal(t, want, err)
	}
}

func TestAPageThatCannotBeReadWholeIsNotAMiss(t *testing.T) {
	t.Parallel()
	for _, body := range []string{
		emptyList, `{"object":"search_result"}`, `{"object":"search_result","data":[],"has_more":true}`, `{"object":"search_result","data":[{"id":"pi_1"}]}`,
	} {
		_, err := stripeAt(t, answering(200, body)).Search(t.Context(), "o1", "")
		require.ErrorContains(t, err, "--provider-url", body)
	}
	_, err := stripeAt(t, answering(404, `{"error":{"type":"invalid_request_error","code":"resource_missing"}}`)).Search(t.Context(), "o1", "")
	require.ErrorIs(t, err, provider.ErrRejected)
}

func TestOnlyAnIntentWithNothingButAnOrderIDIsBare(t *testing.T) {
	t.Parallel()
	const bare = `"metadata":{"order_id":"o1"},"payment_method_types":["card"]`
	for fields, want := range map[string]bool{
		bare + `,"customer":null,"description":null,"capture_method":"automatic_async"`: true,
		bare + `,"customer":"cus_1"`:                                              false,
		bare + `,"description":"by hand"`:                                         false,
		bare + `,"capture_method":"manual"`:                                       false,
		`"metadata":{"order_id":"o1","shop":"x"},"payment_method_types":["card"]`: false,
		`"metadata":{"order_id":"o1"},"payment_method_types":["card","link"]`:     false,
	} {
		intent, err := stripeAt(t, answering(200, `{"id":"pi_1","status":"succeeded",`+fields+`}`)).Retrieve(t.Context(), "pi_1")
		require.NoError(t, err)
		require.Equal(t, want, intent.Bare, fields)
	}
}

func TestAChargeThatIsNotTheIntentsAmountIsGivenApart(t *testing.T) {
	t.Parallel()
	for fields, want := range map[string]*provider.Received{
		`"status":"succeeded","amount":50000,"amount_received":50000`: nil,
		`"status":"canceled","amount":50000,"amount_received":0`:      nil,
		`"status":"succeeded","amount":50000,"amount_received":20000`: {Amount: 200},
		`"status":"succeeded","amount":50050,"amount_received":50050`: {Amount: 50050, ProviderUnits: true},
	} {
		intent, err := stripeAt(t, answering(200, `{"id":"pi_1","currency":"isk",`+fields+`}`)).Retrieve(t.Context(), "pi_1")
		require.NoError(t, err)
		require.Equal(t, want, intent.Received, fields)
	}
}

func TestAnAccountsNameHasItsModeAndNoSecret(t *testing.T) {
	t.Parallel()
	name := func(key string, status int, body string) (string, error) {
		adapter := stripeAt(t, answering(status, body))
		adapter.key = key
		return adapter.Account(t.Context())
	}
	for key, want := range map[string]string{"sk_test_SECRET": "test", "rk_live_SECRET": "live"} {
		account, err := name(key, 200, `{"id":"acct_1","object":"account"}`)
		require.NoError(t, err)
		require.Equal(t, "Stripe account acct_1 in "+want+" mode", account)
	}

	const refusal = `{"error":{"type":"invalid_request_error"}}`
	one, err := name("rk_live_SECRET1", 403, refusal)
	require.NoError(t, err)
	other, err := name("rk_live_SECRET2", 403, refusal)
	require.NoError(t, err)
	require.NotEqual(t, one, other)
	require.NotContains(t, one, "SECRET")
	_, err = name("sk_live_SECRET", 401, refusal)
	require.ErrorIs(t, err, provider.ErrKeyRefused)
}
