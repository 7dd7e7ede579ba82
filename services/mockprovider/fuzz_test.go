package mockprovider

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzCreateForm(f *testing.F) {
	f.Add("amount=1999&currency=USD&metadata[order_id]=o%221&metadata[a%0A]=b&confirm=True&payment_method=pm_card_visa")
	f.Add("amount=80&currency=jpy&description=%5C&customer=cus_1&payment_method_types[0]=card&capture_method=manual")
	f.Add("amount=1&currency=usd" + strings.Repeat("&a", maxParams))
	f.Fuzz(func(t *testing.T, body string) {
		form, e := readForm(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		var op operation
		if e == nil {
			op, e = parseCreate(form, "")
		}
		if e != nil {
			require.Equal(t, http.StatusBadRequest, e.status)
			require.True(t, json.Valid(append(appendErrorMembers([]byte("{"), e), '}')))
			return
		}
		require.LessOrEqual(t, len(form), maxParams)
		var shown struct {
			Amount   int64
			Metadata map[string]string
		}
		require.NoError(t, json.Unmarshal(new(store).appendIntent(nil, op.intent, op.intent.state), &shown))
		amount, err := strconv.ParseInt(form.Get("amount"), 10, 64)
		require.NoError(t, err)
		require.Equal(t, amount, shown.Amount)
		require.Equal(t, form.Get("metadata[order_id]"), shown.Metadata["order_id"])
		for key, value := range shown.Metadata {
			require.Equal(t, form.Get("metadata["+key+"]"), value)
		}
	})
}

func FuzzSearchQuery(f *testing.F) {
	f.Add(`metadata['order_id']:'o\'1'`)
	f.Add(`a' OR metadata["order_id"]:"\`)
	f.Fuzz(func(t *testing.T, text string) {
		if found, e := parseQuery(text); e == nil {
			require.NotEmpty(t, found)
			require.Contains(t, text, "order_id")
		}
		if text != "" {
			quoted := strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text)
			found, e := parseQuery(`metadata['order_id']:'` + quoted + `'`)
			require.Nil(t, e)
			require.Equal(t, text, found, "any order id can be searched for")
		}
	})
}
