package operations

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/testenv"
)

func TestASecondChargeIsRefundedOnce(t *testing.T) {
	t.Parallel()
	const visa = "payment_method=" + check.Healthy
	// refund may run beside the test, so it only asserts.
	refund := func(t *testing.T, at *rig.Process, o *rig.Order, ref string, amount int64) {
		answer, err := at.RefundCharge(o, ref)
		assert.NoError(t, err)
		assert.JSONEq(t, fmt.Sprintf(`{"provider_ref":%q,"order_id":%q,"amount":%d,"currency":"USD","status":"succeeded","failure_code":""}`,
			ref, o.ID, amount), answer.Body)
	}
	outcomes := func(t *testing.T, p *rig.Pipeline, ref string) (outcomes []string) {
		for _, entry := range rig.List[activity.Entry](t, p.Retry.URL()+"/v1/activity/payments?limit=100") {
			if entry.Target == ref {
				outcomes = append(outcomes, entry.Outcome)
			}
		}
		return outcomes
	}
	charge := func(t *testing.T, p *rig.Pipeline, ref string) map[string]any {
		return rig.Get[map[string]any](t, p.Payment.URL()+"/v1/charges/"+ref)
	}

	parallel(t, "on two instances at once, and not as a refund of the order", func(t *testing.T, p *rig.Pipeline) {
		o := p.PlaceInvoice(check.Healthy, "charged twice")
		p.RequirePaidOnce(o)
		ref := p.ChargeAgain(o, visa)
		p.Dashboard("/v1/refunds", "amount=100&payment_intent="+ref)
		require.Equal(t, map[string]any{
			"provider_ref": ref, "order_id": o.ID, "status": "succeeded", "amount": float64(o.Amount), "currency": "USD",
			"refunded": 100.0, "refundable": true, "why_not": "",
		}, charge(t, p, ref))

		var all sync.WaitGroup
		for _, at := range []*rig.Process{p.Payment, p.Retry, p.Payment, p.Retry} {
			all.Go(func() { refund(t, at, o, ref, o.Amount-100) })
		}
		all.Wait()
		require.Equal(t, []string{"succeeded"}, outcomes(t, p, ref))
		require.Equal(t, "this charge has been refunded in full", charge(t, p, ref)["why_not"])

		t.Log("A refund of the order itself has the sweep read the order's refunds.")
		p.AwaitRefund(o, p.Refund(o, "key", 7).ID, "succeeded")
		require.Equal(t, []int64{100, o.Amount - 100, 7}, p.Refunded(o))
		require.Len(t, p.Refunds(o), 1)
		require.EqualValues(t, 7, p.State(o).AmountRefunded)
		require.Equal(t, "duplicate_reference", p.FailureCode(p.WriteInvoice(check.Healthy, "charged twice")))
	})

	for name, mishap := range map[string]func(*rig.Request) (late func()){
		"its answer is lost": func(send *rig.Request) func() { send.Deliver(); send.Drop(); return func() {} },
		"it arrives late":    func(send *rig.Request) func() { send.Reply(rig.GatewayTimeout); return func() { send.Deliver() } },
		"it is carried out after a 500": func(send *rig.Request) func() {
			send.FailForGood()
			return func() { send.CarryOut() }
		},
	} {
		parallel(t, name, func(t *testing.T, p *rig.Pipeline) {
			o := paid(p, check.Healthy)
			ref, trap := p.ChargeAgain(o, visa), p.Trap(rig.Refund, o)
			var asking sync.WaitGroup
			asking.Go(func() { refund(t, p.Payment, o, ref, o.Amount) })
			late := mishap(trap.Wait())
			asking.Wait()
			late()
			refund(t, p.Retry, o, ref, o.Amount)
			require.Equal(t, []int64{o.Amount}, p.Refunded(o))
			require.Equal(t, []string{"succeeded"}, outcomes(t, p, ref))
		})
	}

	parallel(t, "again after the bank has returned it", func(t *testing.T, p *rig.Pipeline) {
		o := paid(p, check.Healthy)
		ref := p.ChargeAgain(o, "payment_method=pm_card_refundFail")
		refund(t, p.Payment, o, ref, o.Amount)
		testenv.Eventually(t, "the refund to fail", func() bool { return len(p.Refunded(o)) == 0 })
		refund(t, p.Payment, o, ref, o.Amount)
		require.Equal(t, []string{"succeeded", "failed"}, outcomes(t, p, ref))
	})

	parallel(t, "never if it is disputed, another deployment's, or the order's payment", func(t *testing.T, p *rig.Pipeline) {
		o := paid(p, check.Healthy)
		for ref, why := range map[string]string{
			p.ChargeAgain(o, "payment_method=pm_card_createDispute"): "is disputed",
			p.ChargeAgain(o, visa+"&metadata[deployment]=staging"):   "another deployment",
			p.ResultOf(o).ProviderRef:                                "refund the order",
		} {
			answer, err := p.Payment.RefundCharge(o, ref)
			require.NoError(t, err)
			requireRefusal(t, answer, http.StatusConflict, why)
		}
		require.Empty(t, p.Provider.Calls(rig.Refund, o))
		for _, ref := range []string{"pi_none", "search", "a%2Fb%3Fc"} {
			requireRefusal(t, rig.Call(t, http.MethodGet, p.Payment.URL()+"/v1/charges/"+ref, ""), http.StatusNotFound, "does not know")
		}
	})
}
