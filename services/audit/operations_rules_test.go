package audit

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

func TestAnOperationInFlightIsNoFindingUntilItsTimeIsUp(t *testing.T) {
	t.Parallel()
	const grace = time.Minute
	made := func(amount int64, state provider.RefundState) providerRefund {
		return providerRefund{id: "re_1", intent: "charged", requestID: "rf_1", amount: amount, state: state, created: 1000}
	}
	asked := func(o *orderRecord, status schemas.RefundStatus) {
		o.observeEvent(&schemas.PaymentEvent{Sequence: 1, RefundID: "rf_1", RefundAmount: 2, RefundStatus: status}, 1000)
	}
	for name, c := range map[string]struct {
		kind     string
		patience time.Duration
		plant    func(*orderRecord)
	}{
		"the API's capture": {captureMismatched, 0, func(o *orderRecord) { o.first(accepted).captured = 2 }},
		"the API's refunds": {refundMismatched, 0, func(o *orderRecord) { o.refundedAtAPI = 2 }},
		"the provider's refunds": {refundMismatched, providerGraces * grace, func(o *orderRecord) {
			o.observeRefund(made(2, provider.RefundSucceeded), 1000)
		}},
		"too much": {refundedAboveCapture, providerGraces * grace, func(o *orderRecord) {
			o.observeRefund(made(6, provider.RefundSucceeded), 1000)
			o.refundedAtAPI, o.refundedOnTopic = 6, 6
		}},
		"unknown": {refundStuck, maxUnknown, func(o *orderRecord) { asked(o, schemas.RefundUnknown) }},
		"pending": {refundStuck, maxPending, func(o *orderRecord) { asked(o, schemas.RefundPending) }},
		"pending at the provider": {refundStuck, maxPendingAtProvider, func(o *orderRecord) {
			asked(o, schemas.RefundPending)
			o.observeRefund(made(2, provider.RefundPending), 1000)
		}},
		"a hold": {failedButHeld, 0, func(o *orderRecord) {
			o.events = o.events[:3]
			o.first(accepted).status, o.first(completed).status = failed, failed
			o.intents = []openIntent{{id: "pi_1", waiting: provider.IntentAuthorized}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := seenAt(accepted, ordered, completed, charged)
			c.plant(o)
			at := func(now millis.Time) schedule {
				return (&judge{now: now, watermark: now, grace: grace, confirmAfter: time.Second, listsRefunds: true}).evaluate(o)
			}
			due := millis.Time(1000).Add(grace + c.patience)
			assert.Zero(t, at(due-1).closed, "it must not be pruned meanwhile")
			assert.Empty(t, o.suspicions)
			at(due)
			if at(due + 1000); c.kind != refundStuck {
				assert.Empty(t, o.findings, "the witness has not been asked again")
			}
			o.statusChecked, o.listed = due, due
			for i := range o.intents {
				o.intents[i].checked = due
			}
			at(due + 1000)
			require.Len(t, o.findings, 1)
			assert.Equal(t, c.kind, o.findings[0].Kind)

			read, err := decodeOrderRecord(o.id, o.encode())
			require.NoError(t, err)
			assert.Equal(t, o, read)
		})
	}
}

func TestOldEventsChangeNothingAndRefundsAreBounded(t *testing.T) {
	t.Parallel()
	o := seenAt(accepted, ordered, completed, charged)
	assert.EqualValues(t, 2, o.encode()[0], "an earlier release can still read a plain order")
	o.observeEvent(&schemas.PaymentEvent{Sequence: 9, AmountRefunded: 2, RefundID: "rf_1", RefundStatus: schemas.RefundSucceeded}, 1000)
	o.observeEvent(&schemas.PaymentEvent{Sequence: 8, RefundID: "rf_1", RefundAmount: 2, RefundStatus: schemas.RefundPending}, 1000)
	assert.EqualValues(t, 2, o.refundedOnTopic)
	assert.Zero(t, o.openRefunds())

	for i := range 2 * maxRefunds {
		o.observeEvent(&schemas.PaymentEvent{RefundID: fmt.Sprint(i)}, 1000)
		o.observeRefund(providerRefund{id: fmt.Sprint(i)}, 1000)
	}
	assert.Len(t, o.requests, maxRefunds)
	assert.Len(t, o.refunds, maxRefunds)
}

func TestASecondStuckRefundMakesTheFindingWorse(t *testing.T) {
	t.Parallel()
	o := seenAt(accepted, ordered, completed, charged)
	o.observeEvent(&schemas.PaymentEvent{Sequence: 1, RefundID: "rf_1", RefundAmount: 2, RefundStatus: schemas.RefundUnknown}, 1000)
	o.observeEvent(&schemas.PaymentEvent{Sequence: 2, RefundID: "rf_2", RefundAmount: 1, RefundStatus: schemas.RefundUnknown}, 9000)
	at := func(now millis.Time) (schedule, []Finding) {
		j := &judge{now: now, watermark: now, grace: time.Second, confirmAfter: time.Second}
		return j.evaluate(o), j.assess(o)
	}
	at(millis.Time(2000).Add(maxUnknown))
	next, one := at(millis.Time(3000).Add(maxUnknown))
	require.Len(t, one, 1)
	assert.EqualValues(t, 2, one[0].Amount)
	require.Equal(t, millis.Time(10_000).Add(maxUnknown), next.judge)

	before := o.encode()
	next, both := at(next.judge)
	require.Len(t, both, 1)
	assert.EqualValues(t, 3, both[0].Amount)
	assert.NotEqual(t, before, o.encode(), "only a record that changes has its findings stored")
	assert.Zero(t, next.judge)
}
