package order

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/text"
	"example.com/payonce/provider/stripe"
)

func FuzzOrderRequest(f *testing.F) {
	rules := ProviderRules{Amounts: &stripe.Adapter{}, Captures: true}
	f.Add("k", sample)
	f.Add("k", withFields(`"capture_method":"Manual","return_url":"app://paid","not_before":"2026-01-31t12:00:00.0001+01:00"`))
	f.Add(`"a\"b"`, `{"customer_id":" é ","amount":80,"currency":" jpy","payment_method":"pm"}`)
	f.Add(`""`, `{"customer_id":"c","amount":-1,"currency":"KWD","payment_method":"pm"}`)
	f.Fuzz(func(t *testing.T, header, body string) {
		r := orderRequest(header, body)
		if key, p := readKey(r, "order"); p == nil {
			require.NotEmpty(t, strings.TrimSpace(key))
			require.NoError(t, text.Check(key, maxTextBytes))
			quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(key) + `"`
			again, _ := readKey(orderRequest(quoted, ""), "order")
			require.Equal(t, key, again, "a key is the same in quotes")
		}

		c, p := readContent(httptest.NewRecorder(), r, rules)
		if p != nil {
			require.Equal(t, 4, p.Status/100)
			return
		}
		require.Positive(t, c.Amount)
		require.NoError(t, new(stripe.Adapter).CheckAmount(c.Amount, c.Currency))
		normal, err := json.Marshal(c)
		require.NoError(t, err)
		again, p := readContent(httptest.NewRecorder(), orderRequest("k", string(normal)), rules)
		require.Nil(t, p)
		require.Equal(t, c, again, "an order sent again as we show it is the same order")
	})
}

func FuzzListQuery(f *testing.F) {
	f.Add("status=PAID&limit=1000&customer_id=+c1")
	f.Add("created_from=2026-01-31t12:00:00+01:00&after=0190B3A0-0000-7000-8000-000000000000")
	f.Add("order=DESC&created_to=2026-01-31T12:00:00Z&completed_from=2026-01-01T00:00:00Z&reference=INV+1&failure_code=x")
	f.Add("q=%EF%BB%BF%22%7BINV-1%7D%22,")
	f.Add("created_from=0000-01-01T00:00:00Z&limit=0&%zz")
	f.Fuzz(func(t *testing.T, query string) {
		got, p := readFilter(&http.Request{URL: &url.URL{RawQuery: query}})
		if p != nil {
			require.Equal(t, http.StatusBadRequest, p.Status)
			require.NotContains(t, p.Detail, "\n")
			return
		}
		require.True(t, got.limit >= 1 && got.limit <= maxLimit)
		require.NoError(t, text.Check(got.customerID, maxTextBytes))
		require.LessOrEqual(t, len(got.terms), 4*(maxPeeled+3))
		require.NotContains(t, got.terms, "")
		if got.status != "" {
			require.Contains(t, statusConditions, got.status)
		}
		require.Regexp(t, `^[0-9a-f-]{0,36}$`, got.afterID)
		require.Regexp(t, `^[0-9a-f-]{0,36}$`, got.beforeID)
	})
}
