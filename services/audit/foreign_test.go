package audit_test

import (
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"

	"example.com/payonce/schemas"
	"example.com/payonce/services/audit"
)

func TestOtherSystemsChargesAreNoFindingsUntilAnOrderOfOursHasTheirID(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.intents.add(&intent{Status: "succeeded", Received: 700, Currency: "eur", Created: time.Now().Add(-time.Hour).Unix()})
	w.stranger(w.newOrder(), "canceled", "")
	twice, paidLater, letterLater := w.newOrder(), w.newOrder(), w.newOrder()
	for _, o := range []apiOrder{twice, twice, paidLater, letterLater} {
		w.stranger(o, "succeeded", "")
	}
	w.stranger(w.newOrder(), "succeeded", "", "card") // as bare as the first release's
	w.stranger(w.newOrder(), "processing", "")

	// These two are ours: one bears our name, and the first release wrote a result for the other.
	named, nameless := w.newOrder(), w.newOrder()
	w.charge(named)
	w.stranger(nameless, "succeeded", "", "card")
	w.settle(nameless, schemas.StatusPaid)

	w.start()
	findings := []string{"charged_without_order charged " + named.ID, "charged_without_order charged " + nameless.ID}
	r := w.expect(findings...)
	assert.Zero(t, r.Unjudged)
	assert.EqualValues(t, 2, stageOf(r, "charged").Count)
	assert.Equal(t, map[string]int64{"USD": 2 * 1999}, stageOf(r, "charged").Sums)
	assert.Equal(t, 7, w.rowsIn("audit_orders"), "none without an order id, and none that is cancelled")
	assert.Equal(t, 2, w.rowsIn("audit_orders WHERE closed_at IS NULL OR ask_provider_at IS NOT NULL"), "the others only wait to be pruned")

	w.pay(paidLater)
	w.publish(letterLater)
	w.hop(dlq, letterLater, 2, 0)
	r = w.expect(append(findings, "duplicated charged "+paidLater.ID, "charged_elsewhere charged "+letterLater.ID)...)
	assert.EqualValues(t, 5, stageOf(r, "charged").Count)
}

func TestAChargeByHandForAPrunedOrderIsStillAFinding(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Retention = 2 * grace
	order := func() apiOrder {
		o := w.newOrder()
		o.ID = uuid.Must(uuid.NewV7()).String()
		return o
	}
	paid, failed := w.pay(order()), w.fail(order())
	w.start()
	w.judged()
	w.awaitPruned(paid)
	w.awaitPruned(failed)

	for _, o := range []apiOrder{paid, failed, order()} {
		w.stranger(o, "succeeded", "")
	}
	r := w.expect("duplicated charged "+paid.ID, "failed_but_charged charged "+failed.ID)
	assert.EqualValues(t, 2, stageOf(r, "accepted").Count)
	assert.EqualValues(t, 3, stageOf(r, "charged").Count)
	w.await("the stranger to be pruned", func(r *audit.Report) bool { return r.Unjudged == 0 && w.rowsIn("audit_orders") == 2 })
}
