package mockprovider

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
)

const (
	visa       = "pm_card_visa"
	wrongState = stripe.ErrorCodePaymentIntentUnexpectedState
)

func TestConfirmChargesOnce(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	_, none := m.raw(http.MethodGet, "/mock/charges", "", "")
	assert.JSONEq(t, "[]", none)

	params := order(visa, "")
	params.Metadata["note"] = "\"é\\\n"
	in, err := m.post(params)
	require.NoError(t, err)
	assert.Equal(t, stripe.PaymentIntentStatusRequiresConfirmation, in.Status)
	assert.Equal(t, params.Metadata, in.Metadata)
	assert.Contains(t, in.ClientSecret, in.ID+"_secret_")
	assert.InDelta(t, time.Now().Unix(), in.Created, 60)
	assert.Zero(t, in.AmountReceived)
	assert.Empty(t, m.charges())

	in, err = m.stripe.V1PaymentIntents.Confirm(t.Context(), in.ID, nil)
	require.NoError(t, err)
	assert.EqualValues(t, 1999, in.AmountReceived)
	assert.NotEmpty(t, in.LatestCharge.ID)

	_, err = m.confirm(in.ID, visa, "")
	assert.Equal(t, stripe.PaymentIntentStatusSucceeded, refusal(t, err, 400, wrongState).PaymentIntent.Status)
	_, err = m.cancel(in.ID)
	refusal(t, err, 400, wrongState)
	assert.Equal(t, []map[string]any{{"order_id": "o1", "amount": 1999.0, "currency": "usd"}}, m.charges())

	params.Confirm = stripe.Bool(true)
	_, err = m.post(params)
	require.NoError(t, err)
	assert.Len(t, m.charges(), 2, "a second intent for the order is a second charge")
}

func TestIntentKeepsWhatItWasGiven(t *testing.T) {
	t.Parallel()
	cfg := Config{Data: t.TempDir()}
	m := start(t, cfg)
	params := order(visa, "")
	params.Metadata["deployment"] = "shop"
	params.Description, params.Customer, params.CaptureMethod = new("A \"gift\""), new(m.customer()), new("automatic")
	params.PaymentMethodTypes = stripe.StringSlice([]string{"card", "link"})
	in, err := m.post(params)
	require.NoError(t, err)
	cancel := func(why string) error {
		_, err := m.stripe.V1PaymentIntents.Cancel(t.Context(), in.ID, &stripe.PaymentIntentCancelParams{CancellationReason: &why})
		return err
	}
	assert.Equal(t, "cancellation_reason", refusal(t, cancel("automatic"), 400, "").Param)
	require.NoError(t, cancel("duplicate"))

	in = start(t, killed(t, cfg, "")).get(in.ID)
	assert.Equal(t, params.Metadata, in.Metadata)
	assert.Equal(t, *params.Description, in.Description)
	assert.Equal(t, *params.Customer, in.Customer.ID)
	assert.Equal(t, stripe.PaymentIntentCaptureMethodAutomatic, in.CaptureMethod)
	assert.Equal(t, []string{"card", "link"}, in.PaymentMethodTypes)
	assert.Equal(t, stripe.PaymentIntentCancellationReasonDuplicate, in.CancellationReason)
	assert.True(t, m.get(m.create(visa)).AutomaticPaymentMethods.Enabled, "an intent that names no types")
}

func TestSlowDeclineIsProcessingFirst(t *testing.T) {
	t.Parallel()
	cfg := Config{Data: t.TempDir()}
	m := start(t, cfg)
	m.set(`{"slow_ms":600000}`)
	id := m.create("pm_mock_slow_declined")
	answer := make(chan error)
	go func() {
		_, err := m.confirm(id, "", "")
		answer <- err
	}()
	m.await(id, stripe.PaymentIntentStatusProcessing)
	restarted := start(t, killed(t, cfg, ""))
	m.stop()
	refusal(t, <-answer, 402, stripe.ErrorCodeCardDeclined)
	for _, m := range []*mock{m, restarted} {
		in := m.get(id)
		assert.Equal(t, stripe.PaymentIntentStatusRequiresPaymentMethod, in.Status)
		assert.Equal(t, stripe.DeclineCodeInsufficientFunds, in.LastPaymentError.DeclineCode)
		assert.Empty(t, m.charges())
	}
}

func TestDeclines(t *testing.T) {
	t.Parallel()
	const always = 4
	for method, want := range map[string]struct {
		code, declineCode string
		times             int
	}{
		"pm_card_visa_chargeDeclined":                  {"card_declined", "generic_decline", always},
		"pm_card_visa_chargeDeclinedInsufficientFunds": {"card_declined", "insufficient_funds", always},
		"pm_card_authenticationRequired":               {"authentication_required", "authentication_required", always},
		"pm_mock_flaky_1":                              {"processing_error", "processing_error", 1},
		"pm_mock_flaky_2":                              {"processing_error", "processing_error", 2},
		"pm_mock_flaky_3":                              {"processing_error", "processing_error", 3},
		"pm_mock_issuer_not_available":                 {"card_declined", "issuer_not_available", 1},
		"pm_mock_reenter_transaction":                  {"card_declined", "reenter_transaction", 1},
		"pm_mock_approve_with_id":                      {"card_declined", "approve_with_id", 1},
	} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			m := start(t, Config{})
			id := m.create(method)
			for range want.times {
				_, err := m.confirm(id, method, "")
				assert.EqualValues(t, want.declineCode, refusal(t, err, 402, stripe.ErrorCode(want.code)).DeclineCode)
			}
			assert.EqualValues(t, want.declineCode, m.get(id).LastPaymentError.DeclineCode)
			_, err := m.confirm(id, "", "")
			refusal(t, err, 400, wrongState) // the decline detached the method
			assert.Empty(t, m.charges())
			if want.times != always {
				in, err := m.confirm(id, method, "")
				require.NoError(t, err)
				assert.Nil(t, in.LastPaymentError)
				assert.Len(t, m.charges(), 1)
			}
		})
	}
}

func TestKeyReplaysItsFirstAnswerUntilItExpires(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	const broken = "pm_mock_broken"
	first, err := m.post(order(broken, "create"))
	require.NoError(t, err)
	assert.False(t, replayed(first.LastResponse))
	_, err = m.confirm(first.ID, broken, "confirm")
	refusal(t, err, 402, stripe.ErrorCodeProcessingError)

	again, err := m.post(order(broken, "create"))
	require.NoError(t, err)
	assert.True(t, replayed(again.LastResponse))
	assert.Equal(t, first.LastResponse.RawJSON, again.LastResponse.RawJSON, "though the intent has changed since")
	_, err = m.post(order(visa, "create"))
	assert.Equal(t, stripe.ErrorTypeIdempotency, refusal(t, err, 400, "").Type)

	m.set(`{"healed":true}`)
	_, err = m.confirm(first.ID, broken, "confirm")
	assert.True(t, replayed(refusal(t, err, 402, stripe.ErrorCodeProcessingError).LastResponse))

	m.set(`{"key_ttl_s":0}`)
	m.set(`{"healed":true}`)
	_, err = m.confirm(first.ID, broken, "confirm")
	require.NoError(t, err)
	assert.Len(t, m.charges(), 1)
}

func TestLostReplies(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	id := m.create("pm_mock_lost_reply")
	for range 2 {
		_, err := m.confirm(id, "", "k1")
		require.ErrorIs(t, err, io.EOF)
	}
	assert.Equal(t, stripe.PaymentIntentStatusSucceeded, m.get(id).Status)

	id = m.create(visa)
	m.set(`{"lost_reply_rate":1}`)
	_, err := m.confirm(id, "", "k2")
	require.ErrorIs(t, err, io.EOF)
	m.set(`{}`)
	in, err := m.confirm(id, "", "k2")
	require.NoError(t, err)
	assert.True(t, replayed(in.LastResponse))
	assert.Len(t, m.charges(), 2)
}

func TestSlowChargeLandsAfterItsCallerHasGone(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	m.set(`{"slow_ms":600000}`)
	id := m.create("pm_mock_slow")
	ctx, giveUp := context.WithCancel(t.Context())
	var caller sync.WaitGroup
	caller.Go(func() {
		params := &stripe.PaymentIntentConfirmParams{PaymentMethod: stripe.String("")}
		params.SetIdempotencyKey("slow")
		_, err := m.stripe.V1PaymentIntents.Confirm(ctx, id, params)
		assert.ErrorIs(t, err, context.Canceled)
	})
	m.await(id, stripe.PaymentIntentStatusProcessing)
	giveUp()
	caller.Wait()

	_, err := m.confirm(id, "", "slow")
	refusal(t, err, 409, stripe.ErrorCodeIdempotencyKeyInUse)
	_, err = m.confirm(id, visa, "other")
	refusal(t, err, 400, wrongState)
	_, err = m.cancel(id)
	assert.Equal(t, stripe.PaymentIntentStatusProcessing, refusal(t, err, 400, wrongState).PaymentIntent.Status)
	assert.Empty(t, m.charges())

	m.stop()
	m.await(id, stripe.PaymentIntentStatusSucceeded)
	assert.Len(t, m.charges(), 1)
}

func TestExactlyOneOfRacingConfirmsAndCancelsWins(t *testing.T) {
	t.Parallel()
	m := start(t, Config{Latency: time.Millisecond})
	m.set(`{"slow_ms":2}`)
	var confirmed, cancelled atomic.Int32
	for i := range 20 {
		id := m.create([]string{visa, "pm_mock_slow"}[i%2])
		var racers sync.WaitGroup
		for range 3 {
			racers.Go(func() {
				if _, err := m.confirm(id, "", ""); err == nil {
					confirmed.Add(1)
				}
			})
			racers.Go(func() {
				if _, err := m.cancel(id); err == nil {
					cancelled.Add(1)
				}
			})
		}
		racers.Wait()
		require.EqualValues(t, i+1, confirmed.Load()+cancelled.Load())
		require.Len(t, m.charges(), int(confirmed.Load()))
	}
}

func TestBadRequestsAreRefusedAndSpendNoKey(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	_, err := m.post(order("pm_nonsense", "k"))
	assert.Equal(t, "payment_method", refusal(t, err, 400, stripe.ErrorCodeResourceMissing).Param)
	_, err = stripeClient(m.url, "sk_live_any").V1PaymentIntents.Create(t.Context(), order(visa, "k"))
	refusal(t, err, 401, "")
	_, err = m.post(order(visa, "k"))
	require.NoError(t, err)
	_, err = m.cancel(start(t, Config{}).create(visa))
	refusal(t, err, 404, stripe.ErrorCodeResourceMissing)

	for body, want := range map[string]string{
		"currency=usd":                                                       "parameter_missing",
		"amount=0&currency=usd":                                              "parameter_invalid_integer",
		"amount=1.5&currency=usd":                                            "parameter_invalid_integer",
		"amount=5124&currency=kwd":                                           "parameter_invalid_integer",
		"amount=1000000000000&currency=usd":                                  "amount_too_large",
		"amount=1&currency=zzz":                                              "unknown currency",
		"amount=1&currency=usd&confirm=true":                                 "needs a payment_method",
		"amount=1&currency=usd&metadata[a]=%ff":                              "Metadata is UTF-8",
		"amount=1&currency=usd&metadata[a][b]=c":                             "no square brackets",
		"amount=50&currency=usd&customer=cus_1":                              "No such customer",
		"amount=1&currency=usd&capture_method=later":                         "capture_method must be",
		"amount=49&currency=usd":                                             "amount_too_small",
		"amount=50&currency=usd&metadata=a":                                  "metadata[key]=value",
		"amount=50&currency=usd&metadata[a]=" + strings.Repeat("x", 501):     "values of 500",
		"amount=50&currency=usd&metadata[" + strings.Repeat("x", 41) + "]=a": "keys of 40",
		"amount=50&currency=usd&custmer=cus_1":                               "parameter_unknown",
		"amount=%zz":                                                         "urlencoded",
		"amount=1&" + strings.Repeat("x", 64<<10):                            "64 KiB",
	} {
		status, answer := m.raw(http.MethodPost, "/v1/payment_intents", "sk_test_any", body)
		assert.Equal(t, 4, status/100, want)
		assert.Contains(t, answer, want)
	}
}
