package e2e

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

// One reference is paid once, whoever bills it again and whatever is lost meanwhile.

func requireTakenBy(t *testing.T, p *rig.Pipeline, reference string, holder *rig.Order) {
	t.Helper()
	answer, err := p.Bill(rig.NewOrder(check.Healthy), reference)
	require.NoError(t, err)
	require.Equal(t, http.StatusConflict, answer.Status, answer.Body)
	require.Contains(t, answer.Body, `"duplicate_of":"`+holder.ID+`"`)
}

func requireDuplicate(t *testing.T, p *rig.Pipeline, o *rig.Order) {
	t.Helper()
	p.RequireFailedUncharged(o)
	require.Equal(t, "duplicate_reference", p.FailureCode(o))
}

func TestAnInvoiceThatIsBilledAgainWhileItsOrderIsADeadLetterIsPaidOnce(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	// Each invoice is billed twice at once to begin with.
	pairs := make([][2]*rig.Order, 20)
	var shops sync.WaitGroup
	for n := range pairs {
		for i := range 2 {
			pairs[n][i] = rig.NewOrder(check.Broken)
			shops.Go(func() {
				_, err := p.Bill(pairs[n][i], fmt.Sprint("INV-", n))
				assert.NoError(t, err)
			})
		}
	}
	shops.Wait()

	var firsts, others []*rig.Order
	for n, pair := range pairs {
		require.NotEqual(t, pair[0].ID == "", pair[1].ID == "", "one of the two is accepted")
		if firsts = append(firsts, pair[0]); pair[0].ID == "" {
			firsts[n] = pair[1]
		}
		p.AwaitLetter(firsts[n])
		requireTakenBy(t, p, fmt.Sprint("INV-", n), firsts[n])
	}
	for n := range 3 {
		others = append(others, p.WriteInvoice(check.Healthy, fmt.Sprint("INV-", n)))
		requireDuplicate(t, p, others[n])
	}

	p.Discard(p.AwaitLetter(firsts[0]))
	p.RequireFailedUncharged(firsts[0])
	firsts[0] = p.PlaceInvoice(check.Healthy, "INV-0")
	p.Provider.SetFaults(`{"healed": true}`)
	for _, o := range firsts[1:] {
		p.Replay(p.AwaitLetter(o))
	}
	p.RequirePaidOnce(firsts...)
	require.Len(t, p.Charges(), len(pairs))
}

func TestARecoveryKeepsReferences(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, rig.QuickTakeover()...)
	p.RequirePaidOnce(p.PlaceInvoice(check.Healthy, "INV-0"))
	// An order service that cannot reach Kafka cannot notice the restore, and goes on taking orders.
	kafka := p.KafkaLink()
	cutOff := p.Exec("order", kafka.Flag).AwaitReady()
	up := kafka.Down()
	restore := p.Dump()
	paid, declined := p.PlaceInvoice(check.Healthy, "INV-1"), p.PlaceInvoice(check.Declined, "INV-2")
	p.RequirePaidOnce(paid)
	p.RequireFailedUncharged(declined)
	shown := func(o *rig.Order) map[string]any {
		order := rig.Get[map[string]any](t, p.Order.URL()+"/v1/orders/"+o.ID)
		delete(order, "completed_at") // which was not written down anywhere else
		return order
	}
	before := []map[string]any{shown(paid), shown(declined)}
	p.Stop()

	restore()
	p.Order = cutOff
	second := p.PlaceInvoice(check.Healthy, "INV-1")
	up()
	p.Order.AwaitAlarm("database_restored")
	p.Payment, p.Retry = p.Payment.Again(), p.Retry.Again()
	require.ElementsMatch(t, rig.IDs(paid, declined), p.Recover()["order_restored"])

	require.Equal(t, before, []map[string]any{shown(paid), shown(declined)})
	requireDuplicate(t, p, second)
	requireTakenBy(t, p, "INV-1", paid)
	p.RequirePaidOnce(paid, p.PlaceInvoice(check.Healthy, "INV-2"))
}

func TestARecoveryFromTheProviderAloneKeepsAndReportsTwoChargesForAReference(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, "PAYONCE_DEPLOYMENT=shop")
	p.RequirePaidOnce(p.Place(check.Healthy))
	// Each of two lost periods, which ran on other topics, paid the invoice.
	var twice []*rig.Order
	p.RestartUnready(func() {
		restore, lost := p.Dump(), p.OnOtherTopics()
		lost.Order, lost.Payment = lost.Exec("order"), lost.Exec("payment")
		for range 2 {
			twice = append(twice, lost.PlaceInvoice(check.Healthy, "INV-1"))
			lost.RequirePaidOnce(twice...)
			lost.SQL(`UPDATE orders SET reference = ''`)
			lost.SQL(`DELETE FROM payment_references`)
		}
		lost.Order.Stop()
		lost.Payment.Stop()
		restore()
	})
	p.Payment.AwaitAlarm("ledger_behind_provider")
	changes := p.RunRecover(1)
	require.ElementsMatch(t, rig.IDs(twice...), changes["order_restored"])
	require.Equal(t, rig.IDs(twice[1]), changes["needs_person"])

	p.AwaitReady()
	p.RequirePaidOnce(twice...)
	shown := rig.Get[struct{ Metadata map[string]string }](t, p.Order.URL()+"/v1/orders/"+twice[0].ID)
	require.Equal(t, map[string]string{"billed to": twice[0].CustomerID}, shown.Metadata)
	requireTakenBy(t, p, "INV-1", twice[0])
	requireDuplicate(t, p, p.WriteInvoice(check.Healthy, "INV-1"))
}
