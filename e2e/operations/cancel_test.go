package operations

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

const canceled = "canceled_by_request"

func TestACancelOvertakesItsOrder(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	for _, ended := range []bool{true, false} {
		o := rig.Foreign(check.Healthy)
		trap := p.Trap(rig.Cancel, o)
		p.WriteCommand(o, schemas.PaymentCommand{Type: schemas.CommandCancel})
		cancel := trap.Wait()
		if ended {
			cancel.Pass()
			p.AwaitResults(o)
		}
		p.Write(0, o)
		p.AwaitResults(o) // if the first cancel is still held, the order's own record ends it
		if !ended {
			cancel.Pass()
		}
		p.AwaitConsumed(rig.Orders)
		p.FlushResults()
		requireFailed(t, p, o, canceled)
		require.Empty(t, p.Provider.Calls(rig.Confirm, o))
	}
}

func TestAPauseHoldsCapturesAndRefundsButNoCancel(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	toRefund, toCapture, toRelease := paid(p, check.Healthy), authorized(p), authorized(p)
	setPaused := func(body string) {
		require.Equal(t, http.StatusOK, rig.Call(t, http.MethodPut, p.Payment.URL()+"/v1/charging", body).Status)
	}
	setPaused(`{"paused":true}`)
	p.Payment.AwaitMetric(1, "payonce_charging_paused")
	p.Retry.AwaitMetric(1, "payonce_charging_paused")

	p.Refund(toRefund, "key", 500)
	p.Capture(toCapture, 0)
	p.AwaitRecord(toRefund, rig.Commands)
	p.AwaitRecord(toCapture, rig.Commands)
	p.AwaitConsumed(rig.Commands)
	waiting := p.Place(check.Healthy)
	p.Payment.AwaitMetric(1, "payonce_payments_waiting")
	for _, o := range []*rig.Order{waiting, toRelease} {
		p.Cancel(o)
		requireFailed(t, p, o, canceled)
	}
	require.Empty(t, p.Provider.Calls(rig.Refund))
	require.Empty(t, p.Provider.Calls(rig.Capture))

	setPaused(`{"paused":false}`)
	requireRefunded(t, p, toRefund, 500)
	p.RequirePaidOnce(toCapture)
	p.AwaitConsumed(rig.Orders)
	requireFailed(t, p, waiting, canceled)
	p.RequireNoDetours()
}

func TestACancelDoesNotWaitForARetry(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, "PAYONCE_RETRY_DELAYS=1h,1h")
	o, kept := p.Place(check.FlakyOnce), p.Place(check.FlakyOnce)
	p.AwaitRecord(o, rig.Retry0)
	p.AwaitRecord(kept, rig.Retry0)
	p.Cancel(o)
	requireFailed(t, p, o, canceled)

	t.Log("The retry falls due, and would have been paid.")
	p.Retry.Stop()
	p.Retry = p.Exec("retry", "--retry-delays=50ms,100ms")
	p.RequirePaidOnce(kept)
	p.AwaitConsumed(rig.Retry0)
	p.FlushResults()
	requireFailed(t, p, o, canceled)
	require.Len(t, p.Provider.Calls(rig.Confirm, o), 1)
}

func TestACancelRacesASlowConfirm(t *testing.T) {
	t.Parallel()
	holdConfirm := func(p *rig.Pipeline, paymentMethod string) (*rig.Order, *rig.Request) {
		o := rig.NewOrder(paymentMethod)
		trap := p.Trap(rig.Confirm, o)
		p.Submit(o)
		return o, trap.Wait()
	}

	parallel(t, "the cancel arrives first", func(t *testing.T, p *rig.Pipeline) {
		o, confirm := holdConfirm(p, check.Healthy)
		p.Cancel(o)
		requireFailed(t, p, o, canceled)
		require.Equal(t, http.StatusBadRequest, confirm.Deliver())
		confirm.Pass()
		p.Cancel(o) // it is safe to repeat
		p.FlushResults()
		requireFailed(t, p, o, canceled)
	})

	parallel(t, "the confirm slips in just before the cancel", func(t *testing.T, p *rig.Pipeline) {
		o, confirm := holdConfirm(p, check.Healthy)
		trap := p.Trap(rig.Cancel, o)
		p.Cancel(o)
		cancel := trap.Wait()
		require.Equal(t, http.StatusOK, confirm.Deliver())
		cancel.Pass()
		p.RequirePaidOnce(o)
		confirm.Pass()
		p.FlushResults()
		p.RequirePaidOnce(o)
		require.Empty(t, p.State(o).FailureCode)
		requireRefusal(t, p.AskToCancel(o), http.StatusConflict, "refund it instead")
	})

	parallel(t, "the provider is still at work on the confirm", func(t *testing.T, p *rig.Pipeline) {
		o, confirm := holdConfirm(p, check.Slow)
		trap := p.Trap(rig.Cancel, o)
		p.Cancel(o)
		cancel := trap.Wait()
		go confirm.Pass()
		intent := intentOf(t, p, o)
		testenv.Eventually(t, "the confirm to begin", func() bool { return p.Intent(intent).Status != "requires_confirmation" })
		cancel.Pass()
		p.RequirePaidOnce(o)
	})
}

func TestAScheduledOrderIsCancelledAsItFallsDue(t *testing.T) {
	t.Parallel()
	at := func(due time.Time) rig.Terms { return rig.Terms{"not_before": due.Format(time.RFC3339Nano)} }

	parallel(t, "just before, and the cancel ends only afterwards", func(t *testing.T, p *rig.Pipeline) {
		o, due := rig.NewOrder(check.Healthy), time.Now().Add(2*time.Second)
		trap := p.Trap(rig.Create, o)
		cancelAndAwaitLedger(t, p, p.SubmitWith(o, at(due)))
		inTime := time.Now().Before(due) // it may not be, on a busy machine
		create := trap.Wait()
		twin := paid(p, check.Healthy, at(due))
		require.False(t, p.Provider.Calls(rig.Create, twin)[0].Before(due), "it was charged early")
		create.Pass()
		requireFailed(t, p, o, canceled)
		if inTime {
			require.Empty(t, p.RecordsOf(o, rig.Orders))
		}
	})

	parallel(t, "just after", func(t *testing.T, p *rig.Pipeline) {
		o := rig.NewOrder(check.Healthy)
		trap := p.Trap(rig.Create, o)
		p.SubmitWith(o, at(time.Now().Add(time.Second)))
		create := trap.Wait()
		cancelAndAwaitLedger(t, p, o)
		create.Pass()
		requireFailed(t, p, o, canceled)
		require.Empty(t, p.Provider.Calls(rig.Confirm, o))
	})

	parallel(t, "at the same moment", func(t *testing.T, p *rig.Pipeline) {
		orders, due := make([]*rig.Order, 12), time.Now().Add(2*time.Second)
		for i := range orders {
			orders[i] = p.PlaceWith(check.Healthy, at(due))
		}
		for i, o := range orders { // no trap reaches between the scheduler and its database, so the cancels straddle that time
			time.Sleep(time.Until(due.Add(time.Duration(i-3) * 10 * time.Millisecond)))
			require.Contains(t, []int{http.StatusAccepted, http.StatusConflict}, p.AskToCancel(o).Status)
		}
		p.AwaitResults(orders...)
		p.FlushResults()
		for _, o := range orders {
			if awaitEnd(p, o).Status == "paid" {
				p.RequirePaidOnce(o)
			} else {
				requireFailed(t, p, o, canceled)
			}
		}
	})
}
