package operations

import (
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

func TestMain(m *testing.M) {
	testenv.RaiseParallelism(16) // most tests share one pipeline, and wait for its sweep
	os.Exit(rig.Main(m, rig.Webhooks, "PAYONCE_LOG_LEVEL=debug", "PAYONCE_RECONCILE_INTERVAL=1s"))
}

// parallel runs a subtest on the shared pipeline, beside the others.
func parallel(t *testing.T, name string, test func(t *testing.T, p *rig.Pipeline)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, rig.Shared(t))
	})
}

func paid(p *rig.Pipeline, paymentMethod string, terms ...rig.Terms) *rig.Order {
	o := p.PlaceWith(paymentMethod, terms...)
	p.RequirePaidOnce(o)
	return o
}

func authorized(p *rig.Pipeline) *rig.Order {
	o := p.PlaceWith(check.Healthy, rig.Manual)
	p.AwaitPhase(o, "authorized")
	return o
}

// cancelAndAwaitLedger returns once the payment service has stored the cancel.
func cancelAndAwaitLedger(t *testing.T, p *rig.Pipeline, o *rig.Order) {
	t.Helper()
	p.Cancel(o)
	testenv.Eventually(t, "the ledger to have the cancel", func() bool {
		answer := rig.Call(t, http.MethodGet, p.Payment.URL()+"/v1/payments/"+o.ID, "")
		return answer.Status == http.StatusOK && rig.Decode[map[string]any](t, answer)["cancel_requested"] == true
	})
}

func awaitEnd(p *rig.Pipeline, o *rig.Order) rig.OrderState {
	return p.AwaitState(o, "to end", func(s rig.OrderState) bool { return s.Status != "pending" })
}

// requireFailed also demands that the provider has cancelled the intent, so that nothing can charge it later.
func requireFailed(t *testing.T, p *rig.Pipeline, o *rig.Order, code string) {
	t.Helper()
	p.RequireFailedUncharged(o)
	result := p.ResultOf(o)
	require.Equal(t, code, result.FailureCode)
	require.Equal(t, "canceled", p.Intent(result.ProviderRef).Status)
}

// requireCaptured demands that the API, the one result and the provider all show this amount as taken.
func requireCaptured(t *testing.T, p *rig.Pipeline, o *rig.Order, amount int64) {
	t.Helper()
	state, result := awaitEnd(p, o), p.ResultOf(o)
	require.Equal(t, []any{"paid", "", amount}, []any{state.Status, state.Phase, state.AmountCaptured})
	require.Equal(t, []int64{o.Amount, amount}, []int64{result.Amount, result.Captured()})
	require.Len(t, p.Results()[o.ID], 1)
	charges := p.Charges()[o.ID]
	require.Len(t, charges, 1)
	require.Equal(t, amount, charges[0].Amount)
}

// requireRefunded waits for the order's total, and demands that the API and the provider have just these refunds.
func requireRefunded(t *testing.T, p *rig.Pipeline, o *rig.Order, amounts ...int64) {
	t.Helper()
	var total int64
	for _, amount := range amounts {
		total += amount
	}
	p.AwaitState(o, "to show its refunds", func(s rig.OrderState) bool { return s.AmountRefunded == total })
	var listed []int64
	for _, refund := range p.Refunds(o) {
		if refund.Status != "failed" {
			require.Equal(t, "succeeded", refund.Status)
			listed = append(listed, refund.Amount)
		}
	}
	require.ElementsMatch(t, amounts, listed, "in the API")
	require.ElementsMatch(t, amounts, p.Refunded(o), "at the provider")
}

func requireRefusal(t *testing.T, answer rig.Answer, status int, cause string) {
	t.Helper()
	require.Equal(t, status, answer.Status, answer.Body)
	require.Contains(t, answer.Body, cause)
}

// history is the news on payment-events: each phase, status of a refund, and end of a dispute. Sequences must rise.
func history(t *testing.T, p *rig.Pipeline, o *rig.Order) (news []string) {
	t.Helper()
	var sequence int64
	for _, event := range p.EventsOf(o) {
		require.Greater(t, event.Sequence, sequence)
		sequence = event.Sequence
		switch event.Type {
		case schemas.EventPhaseChanged:
			news = append(news, string(event.Phase))
		case schemas.EventRefundChanged:
			news = append(news, "refund "+string(event.RefundStatus))
		case schemas.EventDisputeOpened, schemas.EventDisputeClosed:
			news = append(news, string(event.Type))
		default:
		}
	}
	return news
}

// intentOf is the intent of a payment that has no result yet.
func intentOf(t *testing.T, p *rig.Pipeline, o *rig.Order) string {
	t.Helper()
	return rig.Get[map[string]any](t, p.Payment.URL()+"/v1/payments/"+o.ID)["intent_id"].(string)
}
