package recovery

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

var paidInFull = Outcome{Status: schemas.StatusPaid, IntentID: "pi_1", At: placed}

func TestARefundOfAPaymentFromBeforeTheLostPeriodComesBack(t *testing.T) {
	in := lostPeriod
	in.ledger = placed.AddDate(1, 0, 0)
	in.results, in.scanned = in.ledger, in.ledger
	e := &evidence{id: testOrder.OrderID, payment: &Row{Order: testOrder, Outcome: paidInFull}, order: &Row{Order: testOrder, Outcome: paidInFull}}
	refund := provider.Refund{ID: "re_1", IntentID: "pi_1", RequestID: "rf_1", Amount: 1999, State: provider.RefundSucceeded}
	e.add(fact{Refund: &refund})
	e.add(fact{Refund: &provider.Refund{ID: "re_2", IntentID: "pi_spare", Amount: 1999, State: provider.RefundSucceeded}})

	repair := e.plan(in).payment
	require.Equal(t, []provider.Refund{refund}, repair.Amendment.Listed)
	require.True(t, repair.Freed)
	require.False(t, repair.Publish)
}

func TestAnOlderEventDoesNotUndoWhatTheLedgerKnows(t *testing.T) {
	e := evidenceAt(paidInFull, shown, shown, shown, shown)
	e.payment.Sequence, e.payment.Refunds = 20, []Refund{{ID: "rf_1", Amount: 100, Status: schemas.RefundFailed, ProviderRef: "re_1"}}
	e.add(fact{Update: &schemas.PaymentEvent{Sequence: 10, RefundID: "rf_1", RefundAmount: 100, RefundStatus: schemas.RefundSucceeded, RefundProviderRef: "re_1"}})
	e.add(fact{Requests: []request{{PaymentCommand: schemas.PaymentCommand{Type: schemas.CommandRefund, RefundID: "rf_1", Amount: 100}}}})
	require.Zero(t, e.plan(lostPeriod))
}

func TestACommandAboutAConflictingOrderCountsForNothing(t *testing.T) {
	e, other := evidenceAt(paidInFull, shown, shown, shown, shown), testOrder
	other.CustomerID = "c2"
	e.add(fact{Commanded: &other, Requests: []request{{schemas.PaymentCommand{Type: schemas.CommandRefund, RefundID: "rf_1", Amount: 100}, payerOf(other)}}})
	require.Zero(t, e.plan(lostPeriod))
}

func TestAnOrderThatOnlyTheProviderKnowsKeepsItsManualCapture(t *testing.T) {
	manual := intentOf(testOrder, "pi_1", provider.IntentOpen)
	manual.Terms.CaptureMethod = provider.CaptureManual
	for _, intent := range []provider.Intent{manual, intentOf(testOrder, "pi_1", provider.IntentAuthorized)} {
		e := &evidence{id: testOrder.OrderID}
		e.add(fact{Intent: &intent})
		p := e.plan(lostPeriod)
		require.Equal(t, []string{"manual", "manual"}, []string{p.order.CaptureMethod, p.payment.CaptureMethod})
		require.Equal(t, intent.State == provider.IntentOpen, p.payment.Resend)
	}
}

func TestAChargeInOneCallCountsAsSentOnceItsOrderWasDue(t *testing.T) {
	in := lostPeriod
	in.now, in.kafkaLost, in.chargesLost = placed.Add(time.Hour), true, true
	for wait, due := range map[time.Duration]bool{time.Minute: true, 2 * time.Hour: false} {
		row := Row{Order: testOrder, Operations: Operations{Phase: schemas.PhaseScheduled}}
		row.NotBefore = new(placed.Add(wait))
		repair := (&evidence{id: row.OrderID, order: &row}).plan(in).payment
		if require.Equal(t, due, repair != nil); due {
			require.Equal(t, *row.NotBefore, repair.Amendment.ChargeSent)
			require.True(t, repair.Resend)
		}
	}
}

func TestAStrayCommandOpensNoPaymentForAScheduledOrder(t *testing.T) {
	in, order := lostPeriod, testOrder
	in.now, order.NotBefore = placed.Add(time.Hour), new(placed.Add(720*time.Hour))
	e := &evidence{id: order.OrderID, order: &Row{Order: order, Operations: Operations{Phase: schemas.PhaseScheduled}}, anyLetter: true}
	e.add(fact{Commanded: &order, Requests: []request{{schemas.PaymentCommand{Type: schemas.CommandRefund, RefundID: "x", Amount: 1}, payerOf(order)}}})
	require.Nil(t, e.plan(in).payment)
	require.Empty(t, e.plan(in).changes)
}

func TestAnOrderThatWasCancelledWhileScheduledGetsTheResultThatItMissed(t *testing.T) {
	since, order := placed.Add(47*time.Hour), testOrder
	order.NotBefore = new(placed.Add(720 * time.Hour))
	e := &evidence{
		id: order.OrderID, marks: wasScheduled,
		order: &Row{Order: order, Operations: Operations{CancelRequested: true, Phase: schemas.PhaseScheduled}},
		payment: &Row{
			Order: testOrder, Operations: Operations{CancelRequested: true},
			Outcome: Outcome{Status: schemas.StatusFailed, FailureCode: "canceled_by_request", At: placed},
		},
	}
	changes := e.plan(period{now: since.Add(time.Hour), ledger: since, orders: since, scanned: since, results: since}).changes
	require.Equal(t, []Change{{StatusSet, order.OrderID, "failed with canceled_by_request"}}, changes)
}
