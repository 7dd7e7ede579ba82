package stripe_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
	"example.com/payonce/provider/internal/stripetest"
	"example.com/payonce/provider/stripe"
)

func TestAWebhookOfAnyVersionSaysWhatToReadAgain(t *testing.T) {
	t.Parallel()
	read := func(body string) (provider.Hint, error) {
		return stripe.New("http://127.0.0.1", "").ReadWebhook(stripetest.Sign(body, "whsec_1", time.Now()), []byte(body), "whsec_1")
	}
	const ours = `"metadata":{"order_id":"o1","deployment":"eu"}`
	for _, c := range []struct {
		event, object string
		want          provider.Hint
	}{
		{"payment_intent.canceled", `"id":"pi_1",` + ours, provider.Hint{About: provider.AboutIntent, IntentID: "pi_1", OrderID: "o1"}},
		{"refund.failed", `"payment_intent":"pi_1",` + ours, provider.Hint{About: provider.AboutRefund, IntentID: "pi_1", OrderID: "o1"}},
		{"charge.refunded", `"payment_intent":"pi_1","metadata":{"order_id":"typed by hand"}`, provider.Hint{About: provider.AboutRefund, IntentID: "pi_1"}},
		{"charge.dispute.closed", `"payment_intent":"pi_1"`, provider.Hint{About: provider.AboutDispute, IntentID: "pi_1"}},
		{"charge.dispute.closed", `"payment_intent":null`, provider.Hint{}},
		{"payment_intent.created", `"id":"pi_1"`, provider.Hint{}},
		{"invoice.paid", `"payment_intent":{"id":"pi_1"}`, provider.Hint{}},
	} {
		hint, err := read(fmt.Sprintf(`{"api_version":"2019-12-03","type":%q,"data":{"object":{%s}}}`, c.event, c.object))
		require.NoError(t, err, c.event)
		assert.Equal(t, c.want, hint, c.event)
	}
	for _, body := range []string{"", "{}", `{"type":"refund.failed"}`, `{"type":"refund.failed","data":{"object":"pi_1_secret_1"}}`} {
		_, err := read(body)
		assert.EqualError(t, err, "the webhook's body is not a Stripe event", body)
	}
}
