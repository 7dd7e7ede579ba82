package mockprovider

import (
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
)

// stripe-go's structs are generated from Stripe's description of its API.
func TestOnlyParametersThatStripeLacksAreUnknown(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	intent := "/v1/payment_intents/" + m.create(visa)
	for route, params := range map[string]any{
		"POST /v1/payment_intents":                     stripe.PaymentIntentCreateParams{},
		"POST " + intent + "/confirm":                  stripe.PaymentIntentConfirmParams{},
		"POST " + intent + "/cancel":                   stripe.PaymentIntentCancelParams{},
		"GET " + intent:                                stripe.PaymentIntentRetrieveParams{},
		"GET /v1/payment_intents":                      stripe.PaymentIntentListParams{},
		"GET /v1/payment_intents/search":               stripe.PaymentIntentSearchParams{},
		"POST " + intent + "/capture":                  stripe.PaymentIntentCaptureParams{},
		"POST /v1/refunds":                             stripe.RefundCreateParams{},
		"GET /v1/refunds":                              stripe.RefundListParams{},
		"GET /v1/disputes":                             stripe.DisputeListParams{},
		"POST /v1/disputes/du_1":                       stripe.DisputeUpdateParams{},
		"POST /v1/customers":                           stripe.CustomerCreateParams{},
		"POST /v1/payment_methods/" + visa + "/attach": stripe.PaymentMethodAttachParams{},
	} {
		method, path, _ := strings.Cut(route, " ")
		send := func(param string) string {
			query, body := "", param+"=1"
			if method == http.MethodGet {
				query, body = "?"+body, ""
			}
			_, answer := m.raw(method, path+query, "sk_test_any", body)
			return answer
		}
		for _, field := range reflect.VisibleFields(reflect.TypeOf(params)) {
			name := field.Tag.Get("form")
			inherited := name == "metadata" && len(field.Index) > 1 // every struct has it, whether or not its route does
			if name != "" && name != "*" && name != "-" && !inherited {
				assert.NotContains(t, send(name), "parameter_unknown", route)
			}
		}
		assert.Contains(t, send("colour[a]"), `"code":"parameter_unknown","param":"colour"`, route)
	}
}

func TestPaymentMethodTypesIsRefusedFromEndiveOn(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	for version, want := range map[string]string{
		"2020-08-27": "", "2026-03-25.dahlia": "", "2026-09-30.endive": "parameter_unknown", "2027-01-27.endive": "parameter_unknown",
		"latest": "Invalid Stripe API version",
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, m.url, nil)
		require.NoError(t, err)
		request.Header.Set("Stripe-Version", version)
		e := params("payment_method_types").check(request, map[string][]string{"payment_method_types[0]": {"card"}})
		if want == "" {
			assert.Nil(t, e, version)
		} else if assert.NotNil(t, e, version) {
			assert.Contains(t, e.code+e.message, want)
		}
	}
}

func TestAnswersHaveARequestIDAndRetryAfterWhenAsked(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	seen := map[string]bool{}
	for switches, want := range map[string]string{
		`{"outage":true}`: "", `{"outage":true,"retry_after_s":7}`: "7", `{"confirm_status":429,"retry_after_s":2}`: "2",
		`{"confirm_status":400,"retry_after_s":2}`: "",
	} {
		m.set(switches)
		params := order(visa, "")
		params.Confirm = new(true)
		_, err := m.post(params)
		var e *stripe.Error
		require.ErrorAs(t, err, &e)
		assert.Equal(t, want, e.LastResponse.Header.Get("Retry-After"), switches)
		assert.Regexp(t, `^req_\w+$`, e.RequestID)
		seen[e.RequestID] = true
	}
	assert.Len(t, seen, 4)
}

func TestAnAmountHasUpToTwelveDigits(t *testing.T) {
	t.Parallel()
	cfg := Config{Data: t.TempDir()}
	status, answer := start(t, cfg).raw("POST", "/v1/payment_intents", "sk_test_any",
		"amount=999999999999&currency=idr&confirm=true&payment_method="+visa)
	require.Equal(t, http.StatusOK, status, answer)
	assert.InDelta(t, 999_999_999_999, start(t, killed(t, cfg, "")).charges()[0]["amount"], 0)
}
