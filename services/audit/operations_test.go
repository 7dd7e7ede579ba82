package audit_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/audit"
)

// update publishes an order's next record on payment-events.
func (w *world) update(o apiOrder, e schemas.PaymentEvent) {
	w.serial++
	e.OrderID, e.Sequence, e.Amount, e.Currency, e.Reference = o.ID, int64(w.serial), o.Amount, o.Currency, o.Reference
	if e.OccurredAt.IsZero() {
		e.OccurredAt = time.Now()
	}
	value, err := w.updates.Encode(e)
	require.NoError(w.t, err)
	w.produce(&kgo.Record{Topic: w.deps.Kafka.Name(kafka.EventsTopic), Key: []byte(o.ID), Value: value})
}

// refunded has payment-events and the order API agree on a total.
func (w *world) refunded(o apiOrder, total int64) {
	w.update(o, schemas.PaymentEvent{AmountRefunded: total})
	o.AmountRefunded = total
	w.accept(o, "paid")
}

// waitIn gives an order an intent in a state, and the phase that goes with it.
func (w *world) waitIn(o apiOrder, phase schemas.Phase) *intent {
	o.Phase = phase
	w.accept(o, "pending")
	return w.intents.add(&intent{
		Status: strings.Replace(string(phase), "authorized", "requires_capture", 1), Amount: o.Amount, Currency: "usd",
		Created: o.CreatedAt.Unix(), Metadata: metadata(o.ID, deployment),
	})
}

// capture ends an authorized order, with what each witness says was taken.
func (w *world) capture(o apiOrder, in *intent, atProvider, inResult, atAPI int64) {
	w.intents.mu.Lock()
	in.Status, in.Received = "succeeded", atProvider
	w.intents.mu.Unlock()
	o.AmountCaptured = inResult
	w.settle(o, schemas.StatusPaid)
	o.AmountCaptured = atAPI
	w.accept(o, "paid")
}

// expectInTheEnd is expect, once even the provider's refunds have had their time.
func (w *world) expectInTheEnd(findings ...string) *audit.Report {
	w.t.Helper()
	due := time.Now().Add(11 * grace)
	w.await("the longer grace", func(r *audit.Report) bool { return r.JudgedThrough.After(due) })
	return w.expect(findings...)
}

func TestScheduledAndCancelledOrdersAreNotLost(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	schedule := func(due time.Duration) apiOrder {
		o := w.orderAt(time.Now().Add(-time.Hour))
		o.NotBefore, o.Phase = new(time.Now().Add(due)), schemas.PhaseScheduled
		w.accept(o, "pending")
		return o
	}
	schedule(time.Hour)
	overdue := schedule(-time.Minute)
	w.pay(schedule(0))
	overtaken := w.newOrder()
	for _, o := range []apiOrder{schedule(time.Hour), schedule(-time.Minute), overtaken} {
		o.FailureCode = "canceled_by_request"
		w.settle(o, schemas.StatusFailed)
		w.accept(o, "failed")
	}
	// A refused command is no step of the order that it names, even if its value is that order.
	letter := w.orderRecord(dlq, overdue)
	letter.Headers = []kgo.RecordHeader{{Key: "payonce-cause", Value: []byte("invalid_command")}}
	w.produce(letter)

	w.start()
	r := w.expect("lost accepted " + overdue.ID)
	assert.Equal(t, map[string]int64{"scheduled": 1, "accepted": 0, "orders": 0, retry0: 0, dlq: 0}, r.Waiting)
	assert.EqualValues(t, 1, stageOf(r, dlq).Undecodable)
	assert.Less(t, stageOf(r, "orders").Delays.P99, (30 * time.Minute).Milliseconds(), "delays count from the due time")
	w.publish(overtaken)
	w.expect("lost accepted " + overdue.ID)
}

func TestAnOrderWaitsInAPhaseForDaysAndIsThenCapturedInPart(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	// Only the order API is left to tell this one's phase.
	old := w.orderAt(time.Now().Add(-200 * time.Hour))
	held := w.waitIn(old, schemas.PhaseAuthorized)
	w.publish(old)
	w.expire(kafka.OrdersTopic)
	var last apiOrder
	for _, phase := range []schemas.Phase{schemas.PhaseRequiresAction, schemas.PhaseAuthorized, schemas.PhaseProcessing} {
		last = w.newOrder()
		w.publish(last)
		w.waitIn(last, phase)
		w.accept(last, "pending") // the order API is behind
		w.update(last, schemas.PaymentEvent{Phase: phase})
	}
	w.consume(kafka.OrdersTopic)

	w.start()
	r := w.expect()
	assert.Zero(t, r.Unjudged)
	assert.Zero(t, stageOf(r, "charged").Count)
	assert.Subset(t, r.Waiting, map[string]int64{"authorized": 2, "requires_action": 1, "processing": 1, "orders": 0, "accepted": 0})
	assert.Zero(t, w.rowsIn("audit_orders WHERE ask_provider_at IS NOT NULL OR ask_orders_at IS NOT NULL"), "none is read again while it waits")

	w.capture(old, held, 500, 500, 500)
	r = w.expect()
	assert.Zero(t, r.Unjudged)
	assert.Equal(t, map[string]int64{"USD": 1999}, stageOf(r, "payments").Sums)
	assert.Equal(t, map[string]int64{"USD": 500}, stageOf(r, "charged").Sums)
}

func TestEachFaultOfAnOperationIsNamed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var findings []string
	plant := func(finding string, o apiOrder) apiOrder {
		findings = append(findings, finding+" "+o.ID)
		return o
	}
	authorize := func(o apiOrder) *intent {
		w.publish(o)
		return w.waitIn(o, schemas.PhaseAuthorized)
	}

	o := plant("capture_mismatched charged", w.newOrder())
	w.capture(o, authorize(o), 1999, 500, 500)
	o = plant("capture_mismatched accepted", w.newOrder())
	w.capture(o, authorize(o), 500, 500, 600)

	o = plant("failed_but_held charged", w.newOrder())
	authorize(o)
	w.settle(o, schemas.StatusFailed)
	w.accept(o, "failed")

	o = plant("refund_mismatched accepted", w.pay(w.newOrder()))
	w.intents.refund(o.ID, "rf_1", 100)
	w.update(o, schemas.PaymentEvent{AmountRefunded: 100})
	w.refunded(plant("refund_mismatched refunded", w.pay(w.newOrder())), 100)
	byHand := plant("refund_mismatched refunded", w.pay(w.newOrder()))
	w.intents.refund(byHand.ID, "", 100)

	o = plant("refund_duplicated refunded", w.pay(w.newOrder()))
	w.intents.refund(o.ID, "rf_2", 100)
	w.intents.refund(o.ID, "rf_2", 100)
	w.refunded(o, 200)

	o = plant("refunded_above_capture refunded", w.newOrder())
	w.capture(o, authorize(o), 500, 500, 500)
	w.intents.refund(o.ID, "rf_3", 600)
	o.AmountCaptured = 500
	w.refunded(o, 600)

	stuck := plant("refund_stuck payment-events", w.pay(w.newOrder()))
	w.update(stuck, schemas.PaymentEvent{RefundID: "rf_4", RefundAmount: 100, RefundStatus: schemas.RefundUnknown, OccurredAt: time.Now().Add(-2 * time.Hour)})

	w.start()
	r := w.expectInTheEnd(findings...)
	assert.Contains(t, r.RefundStuck[0].Detail, "Refund rf_4 has been unknown since")
	assert.Contains(t, w.get("/metrics").Body.String(), `payonce_audit_findings{kind="refund_mismatched"} 3`)

	w.refunded(byHand, 100)
	w.update(stuck, schemas.PaymentEvent{RefundID: "rf_4", RefundAmount: 100, RefundStatus: schemas.RefundFailed})
	w.await("two findings to clear", func(r *audit.Report) bool { return len(r.RefundMismatched) == 2 && len(r.RefundStuck) == 0 })
}

func TestRefundsThatAllAgreeOnAreSummedAndAreNoFindings(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Retention = 2 * grace
	twice, returned, open := w.pay(w.newOrder()), w.pay(w.newOrder()), w.pay(w.newOrder())
	w.intents.refund(twice.ID, "rf_1", 100)
	w.intents.refund(twice.ID, "", 100)
	w.refunded(twice, 200)
	bounces := w.intents.refund(returned.ID, "rf_2", 30)
	bounces.Created -= 3600 // the list of new refunds will not show it again
	w.refunded(returned, 30)
	w.intents.refund(open.ID, "rf_3", 4)
	w.update(open, schemas.PaymentEvent{RefundID: "rf_3", RefundAmount: 4, RefundStatus: schemas.RefundPending})
	for _, name := range []string{"west", ""} {
		other := w.newOrder()
		w.stranger(other, "succeeded", name)
		w.intents.refund(other.ID, "", 1000)
	}
	pruned := w.newOrder()
	pruned.ID = uuid.Must(uuid.NewV7()).String()
	w.pay(pruned)

	w.start()
	w.await("the first refunds", func(r *audit.Report) bool { return r.Refunded["USD"] == 234 })
	w.expectInTheEnd()
	w.awaitPruned(pruned)

	w.intents.mu.Lock()
	bounces.Status = "failed"
	w.intents.mu.Unlock()
	w.refunded(returned, 0)
	w.intents.refund(pruned.ID, "", 1000)
	w.refunded(pruned, 1000)
	w.await("the later refunds", func(r *audit.Report) bool { return r.Refunded["USD"] == 1204 })
	r := w.expectInTheEnd()
	assert.Zero(t, r.Unjudged)
	assert.Equal(t, map[string]int64{"USD": 1204}, r.Refunded)
	assert.EqualValues(t, 4, stageOf(r, "charged").Count)
	var table strings.Builder
	require.NoError(t, r.WriteTable(&table))
	assert.Regexp(t, `refunded .* 12\.04 USD`, table.String())
}

func TestAFullRefundFreesAReference(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	payAndRefund := func(o apiOrder, amount int64) apiOrder {
		w.intents.refund(w.pay(o).ID, "rf_"+o.ID, amount)
		w.refunded(o, amount)
		return o
	}
	// A first run meets these in any order.
	payAndRefund(w.orderFor("again"), 1999)
	payAndRefund(w.orderFor("again"), 1999)
	third := w.pay(w.orderFor("again"))
	partly := payAndRefund(w.orderFor("partly"), 1998)
	w.start()
	w.expect()

	fourth, second := w.pay(w.orderFor("again")), w.pay(w.orderFor("partly"))
	w.expect("duplicated reference "+fourth.ID, "duplicated reference "+second.ID)
	w.intents.refund(partly.ID, "", 1)
	w.refunded(partly, 1999)
	assert.Equal(t, third.ID, w.expect("duplicated reference " + fourth.ID).Duplicated[0].OtherOrderID)
}

func TestAnAdapterThatCannotListRefundsIsNamedInTheReport(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.deps.Provider = struct {
		provider.Provider
		provider.Lister
	}{w.deps.Provider, w.deps.Provider.(provider.Lister)}
	w.refunded(w.pay(w.newOrder()), 100)
	w.start()
	r := w.expectInTheEnd()
	assert.Empty(t, r.Unread())
	var table strings.Builder
	require.NoError(t, r.WriteTable(&table))
	assert.Contains(t, table.String(), "cannot list refunds")
}
