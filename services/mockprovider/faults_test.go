package mockprovider

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
)

func TestSwitchesAreReplacedWhole(t *testing.T) {
	t.Parallel()
	m := start(t, Config{Latency: 50 * time.Millisecond})
	m.set(`{"latency_ms":1,"outage":true}`)
	m.set(`{"healed":true}`)

	status, _ := m.raw(http.MethodPut, "/mock/faults", "", `{"outage":true}`)
	assert.Equal(t, http.StatusUnauthorized, status)
	for body, field := range map[string]string{
		`{"error_rate":2}`: "error_rate", `{"slow_ms":-1}`: "slow_ms", `{"outtage":true}`: "outtage", `{"confirm_status":500}`: "confirm_status",
	} {
		status, answer := m.raw(http.MethodPut, "/mock/faults", adminKey, body)
		assert.Equal(t, http.StatusUnprocessableEntity, status)
		assert.Contains(t, answer, `"field":"`+field)
	}

	_, got := m.raw(http.MethodGet, "/mock/faults", "", "")
	assert.JSONEq(t, `{"latency_ms":50,"error_rate":0,"lost_reply_rate":0,"rate_limit":0,"key_ttl_s":86400,
		"outage":false,"confirm_outage":false,"confirm_status":0,"retry_after_s":0,"healed":true,"slow_ms":6000,
		"late_ms":0,"debit_ms":3000,"hold_ms":0,"refund_fail_ms":1000,"webhook_loss_rate":0,"webhook_repeat_rate":0,"webhook_delay_ms":0,"search_lag_ms":1000}`, got)
	began := time.Now()
	m.create(visa)
	assert.GreaterOrEqual(t, time.Since(began), 50*time.Millisecond)
}

func TestServerErrorsAreCachedAndSomeHideACharge(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	const calls = 60
	for pass, switches := range []string{`{"error_rate":1}`, `{}`} {
		m.set(switches)
		for i := range calls {
			params := order(visa, strconv.Itoa(i))
			params.Confirm = stripe.Bool(true)
			_, err := m.post(params)
			assert.Equal(t, pass == 1, replayed(refusal(t, err, 500, "").LastResponse))
		}
	}
	assert.NotEmpty(t, m.charges())
	assert.Less(t, len(m.charges()), calls)
}

func TestOutagesAndRateLimitsAreNotCached(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	m.set(`{"confirm_outage":true}`)
	id := m.create(visa)
	_, err := m.confirm(id, visa, "k")
	refusal(t, err, 503, "")

	m.set(`{"confirm_status":424}`)
	_, err = m.confirm(id, visa, "k")
	e := refusal(t, err, 424, "")
	assert.Equal(t, stripe.ErrorTypeInvalidRequest, e.Type)
	assert.Empty(t, e.Param)

	m.set(`{"outage":true}`)
	_, err = m.stripe.V1PaymentIntents.Retrieve(t.Context(), id, nil)
	refusal(t, err, 503, "")
	assert.Empty(t, m.charges())

	m.set(`{"rate_limit":0.001}`)
	m.get(id)
	_, err = m.confirm(id, visa, "k")
	refusal(t, err, 429, stripe.ErrorCodeRateLimit)

	m.set(`{}`)
	_, err = m.confirm(id, visa, "k")
	require.NoError(t, err)
	assert.Len(t, m.charges(), 1)
}

func TestExpiredKeysAreFreed(t *testing.T) {
	t.Parallel()
	var c keyCache
	for i := range 1000 {
		c.add(usedKey{Key: uint64(i), Request: uint64(i), At: int64(i)})
	}
	for _, until := range []int64{10, 899, 950} {
		require.True(t, c.forget(until))
		for i := range uint64(1000) {
			used, ok := c.find(i)
			require.Equal(t, int64(i) > until, ok)
			require.True(t, !ok || used.Request == i)
		}
	}
	assert.Len(t, c.serials, 49)
	assert.Less(t, cap(c.queue), 100)
}
