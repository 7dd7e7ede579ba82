package mockprovider

import (
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
)

func TestRefundsCannotExceedWhatWasCaptured(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	id := m.pay(visa, manual).ID
	_, err := m.refund(id, "", "")
	assert.Contains(t, refusal(t, err, 400, "").Msg, "successful charge")
	in, err := m.capture(id, "", "amount_to_capture=1000")
	require.NoError(t, err)

	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() { _, _ = m.refund(id, "", "&amount=600&metadata[refund_id]=rf_1") })
	}
	racers.Wait()
	_, err = m.refund(id, "", "&amount=401")
	assert.Equal(t, "amount", refusal(t, err, 400, "").Param)
	rest, err := m.stripe.V1Refunds.Create(t.Context(), &stripe.RefundCreateParams{Charge: &in.LatestCharge.ID})
	require.NoError(t, err)
	assert.Equal(t, id, rest.PaymentIntent.ID)
	for _, replay := range []bool{false, true} {
		_, err = m.refund(id, "k", "&amount=1")
		assert.Equal(t, replay, replayed(refusal(t, err, 400, "charge_already_refunded").LastResponse))
	}

	refunds := m.refunded()
	require.Len(t, refunds, 2)
	assert.Equal(t, "rf_1", refunds[0]["refund_id"])
	assert.Equal(t, map[string]any{"order_id": "o1", "amount": 400.0, "currency": "eur", "id": rest.ID, "refund_id": ""}, refunds[1])
}

func TestBadRefundsNameTheirParameter(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	paid := "payment_intent=" + m.pay(visa, "").ID
	for form, param := range map[string]string{
		"": "payment_intent", "payment_intent=pi_1": "payment_intent", paid + "&charge=ch_1": "payment_intent",
		paid + "&amount=0": "amount", paid + "&amount=": "amount", paid + "&amount=1.5": "amount", paid + "&reason=bored": "reason",
		paid + "&metadata=x": "metadata",
	} {
		status, answer := m.raw(http.MethodPost, "/v1/refunds", "sk_test_any", form)
		assert.Equal(t, 400, status, form)
		assert.Contains(t, answer, `"param":"`+param+`"`, form)
	}
	assert.Empty(t, m.refunded())
	_, err := m.stripe.V1Refunds.Retrieve(t.Context(), "re_1", nil)
	refusal(t, err, 404, "resource_missing")
}

func TestOnlyItsKeyKeepsARefundFromRepeating(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	id := m.pay(visa, "").ID
	m.set(`{"lost_reply_rate":1}`)
	_, err := m.refund(id, "k", "&amount=100")
	require.Error(t, err)
	m.set(`{}`)
	refund, err := m.refund(id, "k", "&amount=100")
	require.NoError(t, err)
	assert.True(t, replayed(refund.LastResponse))
	_, err = m.refund(id, "k", "&amount=101")
	assert.Equal(t, stripe.ErrorTypeIdempotency, refusal(t, err, 400, "").Type)
	assert.Len(t, m.refunded(), 1)

	m.set(`{"key_ttl_s":0}`)
	_, err = m.refund(id, "k", "&amount=100")
	require.NoError(t, err)
	assert.Len(t, m.refunded(), 2)
}

func TestAStoredServerErrorCanHideARefund(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	id := m.pay(visa, "").ID
	const calls = 60
	for pass, switches := range []string{`{"error_rate":1}`, `{}`} {
		m.set(switches)
		for i := range calls {
			_, err := m.refund(id, strconv.Itoa(i), "&amount=1")
			assert.Equal(t, pass == 1, replayed(refusal(t, err, 500, "").LastResponse))
		}
	}
	assert.NotEmpty(t, m.refunded())
	assert.Less(t, len(m.refunded()), calls)
}

func TestTheWorkOfAServerErrorCanComeLater(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	paid, hold, slow := m.pay(visa, "").ID, m.pay(visa, manual).ID, m.create("pm_mock_slow")
	m.set(`{"error_rate":1,"late_ms":600000}`)
	_, err := m.refund(paid, "k", "")
	refusal(t, err, 500, "")
	_, err = m.capture(hold, "", "")
	refusal(t, err, 500, "")
	_, err = m.confirm(slow, "", "")
	refusal(t, err, 500, "")
	assert.Empty(t, m.refunded())
	assert.Len(t, m.charges(), 1)

	m.set(`{}`)
	m.await(slow, stripe.PaymentIntentStatusSucceeded)
	assert.Len(t, m.refunded(), 1)
	assert.Len(t, m.charges(), 3)
	_, err = m.refund(paid, "k", "")
	assert.True(t, replayed(refusal(t, err, 500, "").LastResponse))
}

func TestRefundsAreListedNewestFirstInPages(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	intents := []string{m.pay(visa, "").ID, m.pay(visa, "").ID}
	var all, first []string
	for i := range 9 {
		refund, err := m.refund(intents[i%2], "", "&amount=1")
		require.NoError(t, err)
		if all = slices.Insert(all, 0, refund.ID); i%2 == 0 {
			first = slices.Insert(first, 0, refund.ID)
		}
	}
	list := func(params stripe.RefundListParams) (ids []string) {
		params.Limit = stripe.Int64(2)
		for refund, err := range m.stripe.V1Refunds.List(t.Context(), &params).All(t.Context()) {
			require.NoError(t, err)
			ids = append(ids, refund.ID)
		}
		return ids
	}
	since := func(d time.Duration) *stripe.RangeQueryParams {
		return &stripe.RangeQueryParams{GreaterThanOrEqual: time.Now().Add(d).Unix()}
	}
	assert.Equal(t, first, list(stripe.RefundListParams{PaymentIntent: &intents[0]}))
	assert.Equal(t, all, list(stripe.RefundListParams{CreatedRange: since(-time.Hour)}))
	assert.Empty(t, list(stripe.RefundListParams{CreatedRange: since(time.Hour)}))
}

func TestARefundThatFailsLaterFreesItsAmount(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	m.set(held)
	id := m.pay("pm_card_refundFail", "").ID
	refund, err := m.refund(id, "k", "")
	require.NoError(t, err)
	assert.Len(t, m.refunded(), 1)

	m.set(`{"refund_fail_ms":0}`)
	assert.Equal(t, stripe.RefundStatusFailed, m.refundNow(refund.ID).Status)
	assert.Equal(t, stripe.RefundFailureReasonExpiredOrCanceledCard, m.refundNow(refund.ID).FailureReason)
	assert.Empty(t, m.refunded())
	refund, err = m.refund(id, "k", "")
	require.NoError(t, err)
	assert.Equal(t, stripe.RefundStatusSucceeded, refund.Status, "a key replays the first answer")
	refund, err = m.refund(id, "", "")
	require.NoError(t, err)
	assert.EqualValues(t, 1999, refund.Amount)
}

func TestADisputeBarsRefundsUnlessItIsWon(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	for evidence, want := range map[string]stripe.DisputeStatus{
		"winning_evidence": "won", "losing_evidence": "lost", "receipt": "under_review", "winning_evidence&submit=false": "needs_response",
	} {
		id := m.pay("pm_card_createDispute", "").ID
		require.NoError(t, m.submit(m.dispute(id).ID, evidence))
		assert.Equal(t, want, m.dispute(id).Status)
		if _, err := m.refund(id, "", ""); want == "won" {
			require.NoError(t, err)
		} else {
			refusal(t, err, 400, "charge_disputed")
		}
	}

	id := m.pay("pm_card_createDispute", manual).ID
	_, err := m.capture(id, "", "amount_to_capture=700")
	require.NoError(t, err)
	dispute, err := m.stripe.V1Disputes.Close(t.Context(), m.dispute(id).ID, nil)
	require.NoError(t, err)
	assert.Equal(t, stripe.DisputeStatusLost, dispute.Status)
	assert.EqualValues(t, 700, dispute.Amount)
	assert.Contains(t, refusal(t, m.submit(dispute.ID, "winning_evidence"), 400, "").Msg, "already closed")
}
