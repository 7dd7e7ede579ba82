package mockprovider

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
)

func TestListPages(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	// Three intents a second, from second 100; each one's amount is its index.
	var ids []string
	for i := range uint32(10) {
		in := &intent{identity: identity{Index: i, Nonce: 7}, Amount: uint64(i), Created: 100 + int64(i)/3, Currency: "usd"}
		m.service.store.mu.Lock()
		m.service.store.commit(record{Create: in})
		m.service.store.mu.Unlock()
		ids = append(ids, string(in.appendID(nil, "pi_")))
	}
	list := func(page stripe.ListParams, created *stripe.RangeQueryParams) (indexes []int64) {
		page.Limit = stripe.Int64(2)
		params := &stripe.PaymentIntentListParams{ListParams: page, CreatedRange: created}
		for in, err := range m.stripe.V1PaymentIntents.List(t.Context(), params).All(t.Context()) {
			require.NoError(t, err)
			indexes = append(indexes, in.Amount)
		}
		return indexes
	}

	assert.Equal(t, []int64{9, 8, 7, 6, 5, 4, 3, 2, 1, 0}, list(stripe.ListParams{}, nil))
	assert.Equal(t, []int64{2, 1, 0}, list(stripe.ListParams{StartingAfter: &ids[3]}, nil))
	assert.Equal(t, []int64{5, 6, 7, 8, 9}, list(stripe.ListParams{EndingBefore: &ids[4]}, nil))
	assert.Equal(t, []int64{8, 7, 6, 5, 4, 3}, list(stripe.ListParams{}, &stripe.RangeQueryParams{GreaterThanOrEqual: 101, LesserThanOrEqual: 102}))
	assert.Equal(t, []int64{5, 4, 3}, list(stripe.ListParams{}, &stripe.RangeQueryParams{GreaterThan: 100, LesserThan: 102}))
	assert.Empty(t, list(stripe.ListParams{StartingAfter: &ids[2]}, &stripe.RangeQueryParams{GreaterThan: 101}))

	for _, query := range []string{"limit=0", "limit=101", "created[gte]=x", "starting_after=pi_x", "starting_after=" + ids[1] + "&ending_before=" + ids[0]} {
		status, _ := m.raw("GET", "/v1/payment_intents?"+query, "sk_test_any", "")
		assert.Equal(t, 400, status, query)
	}
}
