package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

// `payonce recover` brings back schedules, cancels, captures, refunds and disputes, and none is made twice.

// A loss is what goes back in time. The order service has a database of its own.
type loss struct {
	orders, ledger, kafka bool
	emptied               bool // both databases are new
	paymentStopped        bool // by the test, beforehand
}

var losses = map[string]loss{
	"the order database":       {orders: true},
	"both databases":           {orders: true, ledger: true},
	"all of both databases":    {emptied: true},
	"Kafka":                    {kafka: true},
	"the ledger and Kafka":     {ledger: true, kafka: true},
	"both databases and Kafka": {orders: true, ledger: true, kafka: true},
}

// apart is a pipeline whose two databases can be restored one by one.
type apart struct {
	*rig.Pipeline
	orderDatabase, ledger string
}

func startApart(t *testing.T) *apart {
	t.Helper()
	p := &apart{Pipeline: rig.Prepare(t), orderDatabase: testenv.DatabaseURL(t)}
	p.ledger = p.Database
	require.Zero(t, p.Exec("setup", "--database="+p.orderDatabase).Wait())
	p.start()
	return p
}

func (p *apart) start() {
	p.Order, p.Payment = p.Exec("order", "--database="+p.orderDatabase), p.Exec("payment", "--database="+p.ledger)
	p.AwaitReady()
}

func (p *apart) recover(status int, flags ...string) rig.Changes {
	return p.RunRecover(status, append(flags, "--database="+p.ledger, "--order-database="+p.orderDatabase)...)
}

// backUp returns a function that stops the services, suffers the loss, recovers, and starts them again.
func (p *apart) backUp(t *testing.T) func(loss) rig.Changes {
	t.Helper()
	restoreOrders, restoreLedger := testenv.Dump(t, p.orderDatabase), p.Dump()
	return func(lost loss) rig.Changes {
		t.Helper()
		p.Order.Stop()
		if !lost.paymentStopped {
			p.Payment.Stop()
		}
		if lost.orders {
			restoreOrders()
		}
		if lost.ledger {
			restoreLedger()
		}
		if lost.kafka {
			p.DeleteTopics()
			require.Zero(t, p.Exec("setup").Wait())
		}
		var flags []string
		if lost.emptied {
			p.orderDatabase, p.ledger, flags = testenv.DatabaseURL(t), testenv.DatabaseURL(t), []string{"--replace-database"}
			require.Zero(t, p.Exec("setup", "--database="+p.orderDatabase).Wait())
			require.Zero(t, p.Exec("setup", "--database="+p.ledger).Wait())
		}
		// If the dry run changed anything, the real one would find less.
		foreseen, changes := p.recover(1, append(flags, "--dry-run")...), p.recover(0, flags...)
		for kind, ids := range foreseen {
			require.Subset(t, changes[kind], ids, kind)
		}
		require.Empty(t, p.recover(0), "the changes of a second run")
		if lost.kafka { // a run that is killed at its very end leaves its alarm
			p.SQL(`INSERT INTO recovery_alarms (service, cause, detail, raised_ms, since_ms) VALUES ('payment', 'kafka_lost', '', 1, 0), ('payment', 'recovering', '', 2, 0)`)
			require.Empty(t, p.recover(0), "the changes of a run that takes over")
		}
		p.start()
		return changes
	}
}

func (p *apart) refund(o *rig.Order, key string, amount int64, status string) rig.RefundState {
	return p.AwaitRefund(o, p.Refund(o, key, amount).ID, status)
}

func dueIn(wait time.Duration) rig.Terms {
	return rig.Terms{"not_before": time.Now().Add(wait).UTC().Format(time.RFC3339Nano)}
}

func TestCapturesRefundsAndDisputesComeBackWithNoneMadeTwice(t *testing.T) {
	t.Parallel()
	for name, lost := range losses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startApart(t)
			p.Provider.SetFaults(`{"key_ttl_s": 0, "search_lag_ms": 0}`)
			invoice := rig.Terms{"reference": "invoice-1"}
			old, full := p.Place(check.Healthy), p.PlaceWith(check.Healthy, invoice)
			p.RequirePaidOnce(old, full)
			suffer := p.backUp(t)

			captured, held, disputed := p.PlaceWith(check.Healthy, rig.Manual), p.PlaceWith(check.Healthy, rig.Manual), p.Place("pm_card_createDispute")
			challenged := p.PlaceWith("pm_card_authenticationRequired", rig.CustomerPresent)
			p.AwaitPhase(challenged, "requires_action")
			p.AwaitPhase(captured, "authorized")
			p.Capture(captured, 700)
			p.AwaitPhase(held, "authorized")
			first := p.refund(old, "first", 300, "succeeded")
			byHand := p.RefundByHand(old, 200)
			p.refund(full, "all", 0, "succeeded")
			successor := p.PlaceWith(check.Healthy, invoice)
			p.RequirePaidOnce(successor, disputed)
			p.AwaitState(captured, "to be paid", func(s rig.OrderState) bool { return s.Status == "paid" })
			require.Empty(t, p.recover(0, "--dry-run"), "differences in a healthy system")

			suffer(lost)
			require.Equal(t, first, p.Refund(old, "first", 300), "the answer to a key that is sent again")
			p.AwaitRefund(old, byHand, "succeeded")
			require.EqualValues(t, 500, p.State(old).AmountRefunded)
			require.EqualValues(t, 700, p.State(captured).AmountCaptured)
			require.EqualValues(t, 700, p.ResultOf(captured).AmountCaptured)
			require.Equal(t, "needs_response", p.State(disputed).DisputeStatus)
			require.Equal(t, "authorized", p.State(held).Phase)
			require.Empty(t, p.Charges()[held.ID])
			if lost.orders && lost.kafka { // the provider does not give its return_url back
				p.RequireFailedUncharged(challenged)
			} else {
				require.True(t, p.Authenticate(p.NextAction(challenged), "pass"))
				p.RequirePaidOnce(challenged)
			}

			// The reference is the successor's in both services.
			rival := p.WriteInvoice(check.Healthy, "invoice-1")
			p.RequireFailedUncharged(rival)
			p.refund(successor, "all", 0, "succeeded")
			p.RequirePaidOnce(p.PlaceWith(check.Healthy, invoice))

			// Every command comes again, to a provider that has forgotten its keys.
			p.Payment.Stop()
			p.Rewind(rig.Commands)
			p.Payment = p.Payment.Again()
			p.Capture(held, 0)
			p.RequirePaidOnce(held)
			p.refund(old, "last", 100, "succeeded")
			require.Equal(t, []int64{300, 200, 100}, p.Refunded(old))
			require.Equal(t, []int64{full.Amount}, p.Refunded(full))
			require.Len(t, p.Charges()[captured.ID], 1)

			// Kafka has each event that a webhook stands for, once.
			for o, wanted := range map[*rig.Order]func(schemas.PaymentEvent) bool{
				old: func(e schemas.PaymentEvent) bool {
					return e.Type == schemas.EventRefundChanged && e.RefundID == first.ID && e.RefundStatus == schemas.RefundSucceeded
				},
				held:     func(e schemas.PaymentEvent) bool { return e.Type == schemas.EventPhaseChanged },
				disputed: func(e schemas.PaymentEvent) bool { return e.Type == schemas.EventDisputeOpened },
			} {
				events := p.EventsOf(o)
				require.Len(t, slices.DeleteFunc(slices.Clone(events), func(e schemas.PaymentEvent) bool { return !wanted(e) }), 1, "%+v", events)
			}
		})
	}
}

func TestARefundThatHadFailedIsNotSentAfterARestore(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"both databases", "the ledger and Kafka"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startApart(t)
			o := p.Place(check.Healthy)
			p.RequirePaidOnce(o)
			trap := p.Trap(rig.Refund, o)
			refused := p.Refund(o, "refused", 300)
			call := trap.Wait()
			suffer := p.backUp(t) // with the refund pending
			call.Reply(rig.Answer{Status: http.StatusBadRequest, Body: `{"error":{"type":"invalid_request_error","message":"No."}}`})
			refused = p.AwaitRefund(o, refused.ID, "failed")
			again := p.refund(o, "again", 300, "succeeded")

			require.Contains(t, suffer(losses[name])["refund_restored"], o.ID)
			last := p.refund(o, "last", 100, "succeeded")
			require.ElementsMatch(t, []rig.RefundState{refused, again, last}, p.Refunds(o))
			require.Equal(t, []int64{300, 100}, p.Refunded(o))
		})
	}
}

func TestEventsAndCommandsThatABackupHadYetToSendDoNoHarm(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	o := p.Place(check.Healthy)
	p.RequirePaidOnce(o)
	restore := p.Dump()
	refund := p.AwaitRefund(o, p.Refund(o, "key", 300).ID, "succeeded")
	unsent := map[string]rig.Record{"order_outbox": p.AwaitRecord(o, rig.Commands), "payment_outbox": p.AwaitRecord(o, rig.Events)}
	topics := map[string]string{"order_outbox": rig.Commands, "payment_outbox": rig.Events}

	p.Stop()
	restore()
	blob := map[bool]string{true: `'\x%x'`, false: `x'%x'`}[testenv.RealDatabase()]
	for table, record := range unsent {
		p.SQL(`DELETE FROM ` + table) // the backup may have caught a sent row just before its relay deleted it
		p.SQL(fmt.Sprintf(`INSERT INTO %s (created_at, topic, key, value) VALUES (CURRENT_TIMESTAMP, '%s', `+blob+`, `+blob+`)`, table, p.Kafka.Name(topics[table]), o.ID, record.Value))
	}
	require.Equal(t, rig.Changes{"refund_restored": rig.IDs(o), "repeat_removed": rig.IDs(o)}, p.RunRecover(0))
	p.Order, p.Payment = p.Order.Again().AwaitReady(), p.Payment.Again()
	last := p.AwaitRefund(o, p.Refund(o, "last", 100).ID, "succeeded")
	require.Equal(t, []rig.RefundState{refund, last}, p.Refunds(o))
	require.Equal(t, []int64{300, 100}, p.Refunded(o))
}

func TestARefundWhoseFateNoWitnessKnowsIsSentOnlyWithin12Hours(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	o := p.Place(check.Healthy)
	p.RequirePaidOnce(o)
	p.Payment.Stop()
	young, old := p.Refund(o, "young", 100), p.Refund(o, "old", 200)
	p.SQL(fmt.Sprintf(`UPDATE order_refunds SET created_at = '%s' WHERE id = '%s'`, time.Now().Add(-13*time.Hour).UTC().Format("2006-01-02 15:04:05+00:00"), old.ID))
	testenv.Eventually(t, "both commands", func() bool { return len(p.Seen(rig.Commands)) == 2 })

	p.DeleteTopics()
	require.Equal(t, rig.IDs(o, o), p.RunRecover(0)["refund_restored"])
	p.Payment = p.Payment.Again()
	p.AwaitRefund(o, young.ID, "succeeded")
	p.AwaitRefund(o, old.ID, "unknown")
	require.Equal(t, []int64{100}, p.Refunded(o))
}

func TestACancelThatKafkaLostStillStopsTheCharge(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	held := p.PlaceWith(check.Healthy, rig.Manual)
	p.AwaitPhase(held, "authorized")
	p.Payment.Stop()
	cancelled, kept := p.Place(check.Healthy), p.Place(check.Healthy)
	p.Cancel(cancelled)
	p.Capture(held, 700)
	awaitRecords(t, p, rig.Commands, cancelled, held)

	p.DeleteTopics()
	changes := p.RunRecover(0)
	require.Equal(t, rig.IDs(kept), changes["order_resent"])
	require.Equal(t, rig.IDs(held, cancelled), changes["request_restored"])
	require.Empty(t, p.RunRecover(0), "the changes of a second run")
	p.Payment = p.Payment.Again()
	p.RequirePaidOnce(kept)
	p.RequireFailedUncharged(cancelled)
	require.Equal(t, "canceled_by_request", p.State(cancelled).FailureCode)
	require.EqualValues(t, 700, p.ResultOf(held).AmountCaptured)
}

func TestScheduledOrdersComeBackAndACancelledOneIsNeverCharged(t *testing.T) {
	t.Parallel()
	const month = 30 * 24 * time.Hour
	for _, name := range []string{"the order database", "all of both databases", "Kafka"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startApart(t)
			early, cancelled, cancelledUnread := p.PlaceWith(check.Healthy, dueIn(month)), p.PlaceWith(check.Healthy, dueIn(month)), p.PlaceWith(check.Healthy, dueIn(month))
			released := p.PlaceWith(check.Healthy, dueIn(2*time.Second))
			suffer := p.backUp(t)
			late := p.PlaceWith(check.Healthy, dueIn(month), rig.Manual)
			p.Cancel(cancelled)
			p.RequireFailedUncharged(cancelled)
			p.RequirePaidOnce(released)
			require.Empty(t, p.recover(0), "differences in a healthy system")
			p.Payment.Stop()
			p.Cancel(cancelledUnread)
			awaitRecords(t, p.Pipeline, rig.Commands, late)
			testenv.Eventually(t, "the second cancel", func() bool { return len(p.RecordsOf(cancelledUnread, rig.Commands)) == 2 })
			before := rig.Call(t, http.MethodGet, p.Order.URL()+"/v1/orders/"+late.ID, "").Body

			lost := losses[name]
			lost.paymentStopped = true
			changes := suffer(lost)
			require.Empty(t, changes["order_resent"])
			p.RequireFailedUncharged(cancelled, cancelledUnread)
			p.RequirePaidOnce(released, p.Place(check.Healthy))
			require.Equal(t, "scheduled", p.State(early).Phase)
			require.JSONEq(t, before, rig.Call(t, http.MethodGet, p.Order.URL()+"/v1/orders/"+late.ID, "").Body)
			require.LessOrEqual(t, len(p.RecordsOf(released, rig.Orders)), 1)
			for _, o := range []*rig.Order{early, late, cancelled, cancelledUnread} {
				require.Empty(t, p.RecordsOf(o, rig.Orders))
				require.NotEmpty(t, p.RecordsOf(o, rig.Commands), "Kafka's copy")
			}
			require.Len(t, p.Charges(), 2)
		})
	}
}

func TestRecoverFindsNothingWhileOperationsFlow(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	for range 4 {
		run := p.Exec("recover", "--dry-run")
		for range 3 {
			held, soon, cancelled := p.PlaceWith(check.Healthy, rig.Manual), p.PlaceWith(check.Healthy, dueIn(100*time.Millisecond)), p.PlaceWith(check.Healthy, dueIn(time.Hour))
			p.Cancel(cancelled)
			p.AwaitPhase(held, "authorized")
			p.Capture(held, 0)
			p.AwaitState(soon, "to be paid", func(s rig.OrderState) bool { return s.Status == "paid" })
			p.Refund(soon, "key", 0)
		}
		require.Zero(t, run.Wait(), run.Output())
	}
}
