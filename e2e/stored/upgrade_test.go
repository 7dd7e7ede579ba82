package stored

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

// The order service's own tests have this case too, with group members that stand in for the release.
func TestAReleasedProcessNeverGetsAnOrderThatItWouldMisread(t *testing.T) {
	t.Parallel()
	binary := releasedBinary(t)
	p := rig.Parts(t)
	released := func(command string) *rig.Process { return rig.ExecProgram(t, binary, p.Env, command) }
	require.Zero(t, released("setup").Wait())
	p.Order, p.Payment, p.Retry = released("order"), released("payment"), released("retry")
	p.AwaitReady()
	before := p.Place(check.FlakyOnce)
	p.AwaitResults(before)

	require.Zero(t, p.Exec("setup").Wait())
	p.Order.Stop()
	p.Order = p.Exec("order").AwaitReady()
	invoice := p.PlaceInvoice(check.FlakyOnce, "INV-1")
	hold := p.PlaceWith(check.FlakyOnce, rig.Manual) // the release would take the money at once
	requireWaiting := func() {
		p.RequirePaidOnce(p.Place(check.FlakyOnce))
		p.Order.AwaitMetric(2, "payonce_orders_waiting_for_upgrade")
		require.Empty(t, p.RecordsOf(invoice, rig.Orders))
		require.Empty(t, p.RecordsOf(hold, rig.Orders))
		require.Empty(t, p.Provider.Calls(rig.Create, invoice, hold))
	}
	requireWaiting()
	p.Payment.Stop()
	p.Payment = p.Exec("payment").AwaitReady()
	requireWaiting()

	p.Retry.Stop()
	p.Retry = p.Exec("retry")
	p.RequirePaidOnce(before, invoice)
	p.AwaitPhase(hold, "authorized")
	require.Empty(t, p.Charges()[hold.ID])
	p.Capture(hold, 0)
	p.RequirePaidOnce(hold)

	t.Log("What the release has charged can be refunded.")
	p.AwaitRefund(before, p.Refund(before, "key", 0).ID, "succeeded")
	require.Equal(t, []int64{before.Amount}, p.Refunded(before))
}
