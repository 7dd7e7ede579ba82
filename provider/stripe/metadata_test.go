package stripe

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
)

// Stripe remembers these forms under their keys, so a release that sent others could not reach its intents.
func TestCreatesFormAndVersionNeverChange(t *testing.T) {
	t.Parallel()
	forms := make(chan string, 1)
	adapter := stripeAt(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, []string{"2026-03-25.dahlia"}, r.Header.Values("Stripe-Version"))
		form, _ := io.ReadAll(r.Body)
		forms <- string(form)
		answering(200, openIntent)(w, r)
	})
	formOf := func(order provider.Order) string {
		_, err := adapter.Create(t.Context(), order)
		require.NoError(t, err)
		return <-forms
	}
	const plain = "amount=1999&currency=usd&payment_method=pm_1&payment_method_types[0]=card&metadata[order_id]=o1&metadata[deployment]=eu" +
		"&metadata[key_hash]=h&metadata[customer_id]=c1&metadata[payment_method]=pm_1"
	order := provider.Order{ID: "o1", CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: "pm_1", Deployment: "eu", KeyHash: "h"}
	assert.Equal(t, plain, formOf(order))

	order.ProviderCustomer, order.Reference = "cus_1", "INV 1"
	order.Metadata = map[string]string{"d": "4", "c": "3", "b&": "2=", "a": "1", "empty": "", "reference": "other"}
	assert.Equal(t, plain+"&customer=cus_1&metadata[reference]=INV+1&metadata[a]=1&metadata[b%26]=2%3D&metadata[c]=3&metadata[d]=4", formOf(order))
}
