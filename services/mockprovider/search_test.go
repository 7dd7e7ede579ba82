package mockprovider

import (
	"net/http"
	"net/url"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
)

// search returns the ids of all that is found, two to a page.
func (m *mock) search(query string) (ids []string) {
	m.t.Helper()
	params := &stripe.PaymentIntentSearchParams{SearchParams: stripe.SearchParams{Query: query, Limit: stripe.Int64(2)}}
	for in, err := range m.stripe.V1PaymentIntents.Search(m.t.Context(), params).All(m.t.Context()) {
		require.NoError(m.t, err)
		ids = append(ids, in.ID)
	}
	return ids
}

func TestSearchFindsAnOrdersIntentsAfterItsLag(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	m.set(`{"search_lag_ms":3600000}`)
	var want []string
	for range 5 {
		m.create(visa)
		params := order(visa, "")
		params.Metadata["order_id"] = `It's "a\b"`
		in, err := m.post(params)
		require.NoError(t, err)
		want = slices.Insert(want, 0, in.ID)
		assert.Empty(t, m.search(`metadata['order_id']:'o1'`))
	}
	m.set(`{"search_lag_ms":0}`)
	assert.Equal(t, want, m.search(`metadata['order_id']:'It\'s "a\\b"'`))
	assert.Equal(t, want, m.search(`metadata["order_id"]:"it's \"A\\B\""`))
	assert.Len(t, m.search(`metadata['order_id']:'o1'`), 5)
	assert.Empty(t, m.search(`metadata['order_id']:'o'`))
}

func TestSearchRefusesWhatItDoesNotUnderstand(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	const good = `metadata['order_id']:'o1'`
	for _, query := range []url.Values{
		{},
		{"query": {`metadata['order_id']:o1`}},
		{"query": {`metadata['order_id']:'it's'`}},
		{"query": {`metadata['order_id']:'o1\'`}},
		{"query": {good + ` OR status:'succeeded'`}},
		{"query": {good}, "limit": {"101"}},
		{"query": {good}, "page": {"2"}},
	} {
		status, body := m.raw(http.MethodGet, "/v1/payment_intents/search?"+query.Encode(), "sk_test_any", "")
		assert.Equal(t, http.StatusBadRequest, status, "%v: %s", query, body)
	}
}
