package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/provider"
)

// With the ledger and Kafka gone, a recovery must choose among the charges that the provider lists.
func TestARecoveryNeverTakesASecondChargeThatWasRefundedForThePayment(t *testing.T) {
	t.Parallel()
	p := startApart(t)
	p.Provider.SetFaults(`{"key_ttl_s": 0}`)
	suffer := p.backUp(t)
	o := p.PlaceInvoice(check.Healthy, "invoice-1")
	p.RequirePaidOnce(o)
	first := p.ResultOf(o).ProviderRef
	ours := "payment_method=" + check.Healthy + "&metadata[deployment]=" + provider.DefaultDeployment(p.Kafka.Prefix)
	second := p.ChargeAgain(o, ours)
	p.Dashboard("/v1/refunds", "payment_intent="+p.ChargeAgain(o, ours)) // a third, which is refunded by hand
	refund := func() {
		answer, err := p.Payment.RefundCharge(o, second)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		require.Equal(t, []int64{o.Amount, o.Amount}, p.Refunded(o))
	}
	refund()

	suffer(loss{ledger: true, kafka: true})
	refund()
	payment := rig.Get[map[string]any](t, p.Payment.URL()+"/v1/payments/"+o.ID)
	require.Equal(t, []any{"paid", first, 0.0}, []any{payment["status"], payment["intent_id"], payment["amount_refunded"]})
	require.Equal(t, "duplicate_reference", p.FailureCode(p.WriteInvoice(check.Healthy, "invoice-1")))
}
