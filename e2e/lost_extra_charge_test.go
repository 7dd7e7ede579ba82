package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/provider"
)

// With the ledger and Kafka gone, only the provider can tell which of two charges pays the order.
func TestARecoveryNeverTakesASecondChargeThatWasRefundedForThePayment(t *testing.T) {
	t.Parallel()
	p := startApart(t)
	p.Provider.SetFaults(`{"key_ttl_s": 0}`)
	suffer := p.backUp(t)
	o := p.PlaceInvoice(check.Healthy, "invoice-1")
	p.RequirePaidOnce(o)
	first := p.ResultOf(o).ProviderRef
	second := p.ChargeAgain(o, "payment_method="+check.Healthy+"&metadata[deployment]="+provider.DefaultDeployment(p.Kafka.Prefix))
	refund := func() {
		answer, err := p.Payment.RefundCharge(o, second)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		require.Equal(t, []int64{o.Amount}, p.Refunded(o))
	}
	refund()

	suffer(loss{ledger: true, kafka: true})
	refund()
	payment := rig.Get[map[string]any](t, p.Payment.URL()+"/v1/payments/"+o.ID)
	require.Equal(t, []any{"paid", first, 0.0}, []any{payment["status"], payment["intent_id"], payment["amount_refunded"]})
	require.Equal(t, "duplicate_reference", p.FailureCode(p.WriteInvoice(check.Healthy, "invoice-1")))
}
