package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/e2e/internal/rig"
)

func TestPromise1AnAcceptedOrderIsNeverLost(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, rig.QuickTakeover()...)
	fates := []string{check.Healthy, check.Declined, check.FlakyTwice, check.Broken}

	orders := p.PlaceMany(40, fates...)
	p.Order.Kill()
	p.Payment.Kill()
	p.Retry.Kill()
	p.Order, p.Payment, p.Retry = p.Order.Again(), p.Payment.Again(), p.Retry.Again()
	orders = append(orders, p.PlaceMany(40, fates...)...)

	verdict := p.Judge(orders...)
	require.Empty(t, verdict.Violations)
	require.Equal(t, []int{40, 20, 20}, []int{verdict.Paid, verdict.Failed, verdict.Waiting}, "paid, failed, dead letters")
}

func TestPromise2NoOrderIsChargedTwice(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, rig.QuickTakeover()...)
	p.Provider.SetFaults(`{"lost_reply_rate": 0.2, "key_ttl_s": 0}`)

	orders := p.PlaceMany(30, check.Healthy, check.LostReply, check.FlakyOnce)
	p.Write(0, orders...)
	p.Payment.Kill()
	p.Payment = p.Payment.Again()
	p.Write(1, orders...)
	for _, o := range orders {
		id := o.ID
		require.Equal(t, id, p.Submit(o).ID, "the client sent it again")
	}

	p.AwaitResults(orders...)
	p.Provider.SetFaults(`{"key_ttl_s": 0}`)
	p.AwaitConsumed(rig.Orders, rig.Retry0, rig.Retry1)
	p.FlushResults()
	p.RequirePaidOnce(orders...)
}

func TestPromise3PaidMeansChargedAndFailedMeansNever(t *testing.T) {
	t.Parallel()

	t.Run("paid means charged once for that amount", func(t *testing.T) {
		p := rig.Shared(t)
		p.RequirePaidOnce(p.Place(check.Healthy))
	})

	t.Run("failed means that the payment can no longer be charged", func(t *testing.T) {
		p := rig.Shared(t)
		o := rig.NewOrder(check.Healthy)
		trap := p.Trap(rig.Confirm, o)
		p.Submit(o)
		confirm := trap.Wait()
		confirm.Reply(rig.FinalDecline)
		p.RequireFailedUncharged(o)

		require.Equal(t, http.StatusBadRequest, confirm.Deliver(), "a good card on the failed payment")
		p.RequireFailedUncharged(o)
	})

	t.Run("a final decline fails at once and says why", func(t *testing.T) {
		p := rig.Shared(t)
		for method, code := range map[string]string{
			check.Declined: "generic_decline", check.NoFunds: "insufficient_funds", check.Authentication: "authentication_required",
		} {
			o := p.Place(method)
			p.RequireFailedUncharged(o)
			require.Equal(t, code, rig.Get[map[string]any](t, p.Order.URL()+"/v1/orders/"+o.ID)["failure_code"])
			require.Len(t, p.Provider.Calls(rig.Confirm, o), 1)
		}
	})

	t.Run("no answer means neither", func(t *testing.T) {
		p := rig.Shared(t)
		o := rig.NewOrder(check.Healthy)
		confirm, lookUp := p.Trap(rig.Confirm, o), p.Trap(rig.Retrieve, o)
		p.Submit(o)
		confirm.Wait().FailForGood()

		asked := lookUp.Wait()
		p.FlushResults()
		require.Equal(t, "pending", p.Status(o))
		require.Empty(t, p.Results()[o.ID])
		asked.Pass()
		p.RequirePaidOnce(o)
	})
}

func TestPromise4AReaderSeesEachEventOnceAndOneResultPerOrder(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, rig.QuickTakeover()...)
	orderLink, paymentLink := p.KafkaLink(), p.KafkaLink()
	p.Order, p.Payment, p.Retry = p.Exec("order", orderLink.Flag), p.Exec("payment", paymentLink.Flag), p.Exec("retry")
	p.AwaitReady()
	fates := []string{check.Healthy, check.Declined, check.FlakyOnce, check.Broken}

	// Each dies with records in the log that it has not committed.
	first := rig.NewOrder(fates[0])
	orderCommit := orderLink.HoldCommit(proxy.Sent, first)
	// They are few, so that the kill comes before the held commit times out.
	orders := append([]*rig.Order{p.Submit(first)}, p.PlaceMany(3, fates[1:]...)...)
	uncommitted := orderCommit()
	p.Order.Kill()
	uncommitted.Drop()
	require.Empty(t, p.Read(rig.Orders))
	p.Order = p.Order.Again()
	orders = append(orders, p.PlaceMany(15, fates...)...)
	last := rig.NewOrder(check.Broken)
	paymentCommit := paymentLink.HoldCommit(proxy.Sent, last)
	orders = append(orders, p.Submit(last))
	uncommitted = paymentCommit()
	p.Payment.Kill()
	uncommitted.Drop()
	p.Payment = p.Payment.Again()

	require.Empty(t, p.Judge(orders...).Violations)
	require.Len(t, p.Read(rig.Orders), 20)
	require.Len(t, p.Read(rig.Payments), 15)
	require.Len(t, p.Read(rig.DLQ), 5)
}

func TestPromise5ASlowOrFailingPaymentHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, "PAYONCE_PARTITIONS=1", "PAYONCE_RETRY_DELAYS=1h,1h")
	p.Order, p.Payment, p.Retry = p.Exec("order"), p.Exec("payment"), p.Exec("retry")

	slow := rig.NewOrder(check.Healthy)
	trap := p.Trap(rig.Confirm, slow)
	p.Submit(slow)
	hung := trap.Wait()
	failing := p.Place(check.Broken)
	p.AwaitRecord(failing, rig.Retry0)

	p.RequirePaidOnce(p.PlaceMany(30, check.Healthy)...)
	require.Equal(t, "pending", p.Status(slow))
	require.Equal(t, "pending", p.Status(failing))
	hung.Pass()
	p.RequirePaidOnce(slow)
}
