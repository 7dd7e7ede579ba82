package stripe

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/services/mockprovider"
)

// atMock is the adapter before the mock provider.
func atMock(t *testing.T) (adapter *Adapter, setFaults func(switches string)) {
	mock, err := mockprovider.New(t.Context(), mockprovider.Config{}, mockprovider.Deps{Logger: testenv.Logger(t)})
	require.NoError(t, err)
	routes := httpserve.New(httpserve.Config{}, testenv.Logger(t), nil)
	mock.Mount(routes)
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	adapter = New(server.URL, testKey)
	t.Cleanup(adapter.CloseIdleConnections)
	return adapter, func(switches string) {
		w := httptest.NewRecorder()
		routes.ServeHTTP(w, httptest.NewRequest(http.MethodPut, server.URL+"/mock/faults", strings.NewReader(switches)))
		require.Equal(t, http.StatusOK, w.Code, w.Body)
	}
}

func orderWithKey(id, key string) provider.Order {
	return provider.Order{ID: id, Amount: 5000, Currency: "UGX", PaymentMethod: "pm_card_visa", Deployment: "eu", Key: key}
}

func TestARepeatedCreateShowsTheIntentAsItIsNow(t *testing.T) {
	t.Parallel()
	adapter, setFaults := atMock(t)
	order := orderWithKey("o1", "key")
	made, err := adapter.Create(t.Context(), order)
	require.NoError(t, err)
	require.Equal(t, provider.Intent{
		ID: made.ID, State: provider.IntentOpen, OrderID: "o1", Deployment: "eu", Amount: 5000, Currency: "UGX",
		PaymentMethod: "pm_card_visa", CreatedAt: made.CreatedAt,
	}, made)
	_, err = adapter.CancelDuplicate(t.Context(), made.ID)
	require.NoError(t, err)

	again, err := adapter.Create(t.Context(), order)
	require.NoError(t, err)
	require.Equal(t, []any{made.ID, provider.IntentCanceled, true}, []any{again.ID, again.State, again.Duplicate})
	tooLate, err := adapter.Confirm(t.Context(), made.ID, order)
	require.NoError(t, err)
	require.True(t, tooLate.Duplicate, "a confirm that comes too late must not read it as a failed order")

	order.Amount++
	_, err = adapter.Create(t.Context(), order)
	require.ErrorIs(t, err, provider.ErrKeyReused)

	setFaults(`{"error_rate": 1}`)
	_, err = adapter.Create(t.Context(), orderWithKey("o2", "failed key"))
	require.ErrorContains(t, err, "HTTP 500")
	setFaults(`{}`)
	_, err = adapter.Create(t.Context(), orderWithKey("o2", "failed key"))
	require.ErrorIs(t, err, provider.ErrReplayedFailure)
}

func TestAReplayedErrorSpendsItsKeyUnlessItIsAboutTheOrder(t *testing.T) {
	t.Parallel()
	for fields, want := range map[string]error{
		`"code":"testmode_charges_only"`:             provider.ErrReplayedFailure,
		`"code":"amount_too_small","param":"amount"`: &provider.Decline{Code: "amount_too_small"},
	} {
		_, err := stripeAt(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Idempotent-Replayed", "true")
			answering(400, `{"error":{"type":"invalid_request_error",`+fields+`}}`)(w, r)
		}).Create(t.Context(), orderWithKey("o1", "key"))
		require.Equal(t, want, err)
	}
}

func TestSearchAndListGoThroughEveryPage(t *testing.T) {
	t.Parallel()
	adapter, setFaults := atMock(t)
	setFaults(`{"search_lag_ms": 0}`)
	const awkward = `o'1\' OR metadata['order_id']:'other`
	var ours []string
	for i := range 105 {
		intent, err := adapter.Create(t.Context(), orderWithKey(awkward, fmt.Sprint(i)))
		require.NoError(t, err)
		ours = append(ours, intent.ID)
	}
	other, err := adapter.Create(t.Context(), orderWithKey("other", "other"))
	require.NoError(t, err)

	all := func(read func(cursor string) (provider.Page, error)) (ids []string) {
		for cursor := ""; ; {
			page, err := read(cursor)
			require.NoError(t, err)
			for _, intent := range page.Intents {
				ids = append(ids, intent.ID)
			}
			if cursor = page.Next; cursor == "" {
				return ids
			}
		}
	}
	require.ElementsMatch(t, ours, all(func(cursor string) (provider.Page, error) { return adapter.Search(t.Context(), awkward, cursor) }))
	for since, want := range map[time.Duration][]string{-time.Hour: slices.Concat(ours, []string{other.ID}), time.Hour: nil} {
		require.ElementsMatch(t, want, all(func(cursor string) (provider.Page, error) {
			return adapter.List(t.Context(), time.Now().Add(since), cursor)
		}))
	}
}

func TestAPageThatCannotBeReadWholeIsNotAMiss(t *testing.T) {
	t.Parallel()
	for _, body := range []string{
		emptyList, `{"object":"search_result","data":[],"has_more":true}`, `{"object":"search_result","data":[{"id":"pi_1"}]}`,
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
