package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// Cards that keep Stripe's rules, and answers that a real account gets.

func shownOrder(t *testing.T, p *rig.Pipeline, o *rig.Order) map[string]any {
	t.Helper()
	return rig.Get[map[string]any](t, p.Order.URL()+"/v1/orders/"+o.ID)
}

func TestASavedCardIsPaidAlsoThroughRetries(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	for fate, confirms := range map[string]int{check.Healthy: 1, "pm_mock_flaky_2": 3} {
		o := rig.NewOrder(p.NewCard(fate))
		customer, reference := p.SaveCard(o.PaymentMethod), "invoice of "+o.CustomerID
		p.SubmitWith(o, map[string]any{"provider_customer": customer, "reference": reference, "metadata": map[string]string{"plan & term": "gold"}})
		p.RequirePaidOnce(o)
		assert.Len(t, p.Provider.Calls(rig.Confirm, o), confirms)

		result := p.ResultOf(o)
		assert.Equal(t, reference, result.Reference)
		assert.Equal(t, result.ProviderRef, shownOrder(t, p, o)["provider_ref"])
		intent := p.Intent(result.ProviderRef)
		assert.Equal(t, customer, intent.Customer)
		assert.Subset(t, intent.Metadata, map[string]string{"order_id": o.ID, "reference": reference, "plan & term": "gold"})
	}
}

func TestASavedCardWithoutItsCustomerFailsAndSaysWhy(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	card := p.NewCard(check.Healthy)
	p.SaveCard(card)
	o := p.Place(card)
	p.RequireFailedUncharged(o)
	assert.Subset(t, shownOrder(t, p, o), map[string]any{"failure_code": "provider_customer_required", "advice_code": ""})
}

func TestAnUnsavedCardFailsWithTheDeclineThatUsedItUp(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o := p.Place(p.NewCard("pm_mock_issuer_not_available"))
	p.RequireFailedUncharged(o)
	assert.Subset(t, shownOrder(t, p, o), map[string]any{"failure_code": "issuer_not_available", "advice_code": "try_again_later"})
	result := p.ResultOf(o)
	assert.Equal(t, []string{"issuer_not_available", "try_again_later"}, []string{result.FailureCode, result.AdviceCode})
	assert.Equal(t, "canceled", p.Intent(result.ProviderRef).Status)
	assert.Len(t, p.Provider.Calls(rig.Confirm, o), 2, "it fails only once the provider has said that the card is used up")
}

func TestAMillionAndAHalfRupiahArePaid(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o := rig.NewOrder(check.Healthy)
	o.Amount, o.Currency = 150_000_000, "IDR"
	p.RequirePaidOnce(p.Submit(o))
	assert.Equal(t, o.Amount, p.Charges()[o.ID][0].Amount)
}

func TestARejectionWithNoCodeBecomesALetterThatExplainsIt(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Payment, p.Retry = p.Exec("payment"), p.Exec("retry")
	o := rig.Foreign(check.Healthy)
	p.AnswerEvery(rig.Confirm, o, rig.Answer{
		Status: http.StatusBadRequest, Header: http.Header{"Request-Id": {"req_Abc123"}},
		Body: `{"error":{"type":"invalid_request_error","message":"Not for sk_live_HIDDEN\u001b[2J or pi_1_secret_HIDDEN. ` +
			strings.Repeat("More. ", 1000) + `"}}`,
	})
	p.Write(0, o)
	// Only payments that work can show that the fault lies with this one.
	testenv.Eventually(t, "the order to become a dead letter", func() bool {
		p.FlushResults()
		return len(p.Seen(rig.DLQ)) > 0
	})

	letter := rig.Get[struct{ Error string }](t, p.Retry.URL()+"/v1/dead-letters/"+p.AwaitLetter(o).ID)
	assert.Contains(t, letter.Error, `HTTP 400, invalid_request_error, request req_Abc123: Not for [removed]\x1b[2J or [removed]. More.`)
	assert.NotContains(t, letter.Error+p.Payment.Output()+p.Retry.Output(), "HIDDEN")
	assert.Empty(t, p.Charges()[o.ID])
}

func TestRetryAfterOnA429IsHeeded(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Payment = p.Exec("payment")
	o := rig.Foreign(check.Healthy)
	trap := p.Trap(rig.Confirm, o)
	p.Write(0, o)
	confirm := trap.Wait()
	refusedAt := time.Now()
	confirm.Reply(rig.Answer{
		Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3"}},
		Body: `{"error":{"type":"invalid_request_error","code":"rate_limit"}}`,
	})

	p.RequirePaidOnce(o)
	confirms := p.Provider.Calls(rig.Confirm, o)
	require.Len(t, confirms, 2)
	assert.GreaterOrEqual(t, confirms[1].Sub(refusedAt), 3*time.Second)
}
