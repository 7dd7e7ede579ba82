package audit_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/schemas"
	"example.com/payonce/services/audit"
)

func (w *world) orderFor(reference string) apiOrder {
	o := w.newOrder()
	o.Reference = reference
	return o
}

func (w *world) chargeFor(o apiOrder, reference, deployment string) {
	labels := metadata(o.ID, deployment)
	labels["reference"] = reference
	w.intents.add(&intent{Status: "succeeded", Amount: o.Amount, Received: o.Amount, Currency: "usd", Created: time.Now().Unix(), Metadata: labels})
}

func (w *world) fail(o apiOrder) apiOrder {
	w.publish(o)
	w.settle(o, schemas.StatusFailed)
	w.accept(o, "failed")
	return o
}

func TestAReferenceThatIsPaidTwiceIsAFindingByAnyWitness(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	witnesses := []string{"api", "event", "result", "intent"}
	payBy := func(witness string) apiOrder {
		o := w.newOrder()
		as := func(seenBy string) apiOrder {
			shown := o
			if seenBy == witness {
				shown.Reference = " by " + witness
			}
			return shown
		}
		w.publish(as("event"))
		w.chargeFor(o, as("intent").Reference, deployment)
		w.settle(as("result"), schemas.StatusPaid)
		w.accept(as("api"), "paid")
		return o
	}
	first := map[string]apiOrder{}
	for _, witness := range witnesses {
		first[witness] = payBy(witness)
	}
	failedButCharged := w.fail(w.orderFor("no result says paid"))
	w.charge(failedButCharged)

	// None of these is a finding: a failure before a payment, one after it as for duplicate_reference,
	// a dead letter, and intents that are not ours.
	w.fail(w.orderFor("once"))
	once := w.pay(w.orderFor("once"))
	w.fail(w.orderFor("once"))
	letter := w.orderFor("once")
	w.publish(letter)
	w.hop(dlq, letter, 2, 0)
	w.chargeFor(w.newOrder(), "once", "west")
	w.chargeFor(once, "once", "west")
	w.chargeFor(w.newOrder(), "once", "")

	w.start()
	findings := []string{"failed_but_charged charged " + failedButCharged.ID}
	assert.Equal(t, "no result says paid", w.expect(findings...).FailedButCharged[0].Reference)

	second := map[string]apiOrder{}
	for _, witness := range witnesses {
		second[witness] = payBy(witness)
		findings = append(findings, "duplicated reference "+second[witness].ID)
	}
	r := w.expect(append(findings, "duplicated reference "+w.pay(w.orderFor(failedButCharged.Reference)).ID)...)
	for _, witness := range witnesses {
		f := r.Duplicated[slices.IndexFunc(r.Duplicated, func(f audit.Finding) bool { return f.OrderID == second[witness].ID })]
		assert.Equal(t, "by "+witness, f.Reference)
		assert.Equal(t, first[witness].ID, f.OtherOrderID)
		assert.Equal(t, `Reference "by `+witness+`" was paid twice: by order `+first[witness].ID+" and by order "+f.OrderID+".", f.Detail)
	}
	var table strings.Builder
	require.NoError(t, r.WriteTable(&table))
	assert.Regexp(t, failedButCharged.ID+" +charged +no result says paid", table.String())
}

func TestAReferenceOutlastsItsOrderAndARestart(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Retention = 2 * grace
	first := w.pay(w.orderFor("INV-1"))
	w.pay(w.newOrder())
	stop := w.start()
	w.judged()
	w.awaitPruned(first)
	stop()

	w.start()
	second := w.pay(w.orderFor("INV-1"))
	assert.Equal(t, first.ID, w.expect("duplicated reference " + second.ID).Duplicated[0].OtherOrderID)
	assert.Equal(t, 1, w.rowsIn("audit_references"), "an order without a reference leaves nothing")

	// Two at once are read in one batch.
	fresh := newWorld(t)
	fresh.pay(fresh.orderFor("INV-2"))
	fresh.pay(fresh.orderFor("INV-2"))
	r, err := audit.Check(t.Context(), fresh.cfg, fresh.deps)
	require.NoError(t, err)
	require.Len(t, r.Findings(), 1)
	assert.Equal(t, "INV-2", r.Duplicated[0].Reference)
}

func (w *world) awaitPruned(o apiOrder) {
	w.await("pruning", func(*audit.Report) bool { return w.get("/v1/audit/orders/"+o.ID).Code == http.StatusNotFound })
}

func (w *world) rowsIn(table string) (n int) {
	require.NoError(w.t, w.deps.DB.Raw(`SELECT count(*) FROM `+table).Scan(&n).Error)
	return n
}
