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
)

// A ledger that goes back in time charges nobody again, and gives no order a status that its money contradicts.

// requireEndedAs is for orders that the ledger has settled twice, and so may have two results.
func requireEndedAs(t *testing.T, p *rig.Pipeline, status string, orders ...*rig.Order) {
	t.Helper()
	for _, o := range orders {
		var shown string
		testenv.Eventually(t, "the ledger to settle "+o.ID, func() bool {
			answer := rig.Call(t, http.MethodGet, p.Payment.URL()+"/v1/payments/"+o.ID, "")
			if answer.Status == http.StatusOK {
				shown = rig.Decode[struct{ Status string }](t, answer).Status
			}
			return shown != "" && shown != "pending"
		})
		require.Equal(t, status, shown, "status of %+v", o)
	}
	p.FlushResults()
	results, charges := p.Results(), p.Charges()
	for _, o := range orders {
		require.Len(t, charges[o.ID], map[string]int{"paid": 1, "failed": 0}[status], "charges of %+v", o)
		for _, result := range results[o.ID] {
			require.Equal(t, status, result.Status, "a result of %+v", o)
		}
	}
}

// writeAged writes an order to Kafka that was placed some time ago.
func writeAged(p *rig.Pipeline, o *rig.Order, age time.Duration) {
	record, fields := p.Records(0, o)[0], o.Fields()
	fields[5] = time.Now().Add(-age).UnixMilli() // created_at
	record.Value = rig.Avro(p.SchemaID(), fields...)
	p.Produce(record)
}

func TestARestoreWhileSlowChargesWaitInARetryTopicChargesNoneTwice(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Provider.SetFaults(`{"slow_ms": 500}`)
	restore := p.Dump()
	p.Payment = p.Exec("payment")
	var orders []*rig.Order
	var confirms []*rig.Trap
	for range 10 {
		o := rig.Foreign(check.Slow)
		orders, confirms = append(orders, o), append(confirms, p.Trap(rig.Confirm, o))
	}
	p.Write(0, orders...)
	for _, trap := range confirms {
		confirm := trap.Wait()
		confirm.Reply(rig.Busy)
		go confirm.Deliver()
	}
	p.AwaitConsumed(rig.Orders)
	require.Len(t, p.Read(rig.Retry0), len(orders))
	p.Payment.Stop()
	testenv.Eventually(t, "the slow charges to land", func() bool { return len(p.Charges()) == len(orders) })

	restore()
	p.Payment, p.Retry = p.Payment.Again(), p.Exec("retry")
	p.Retry.AwaitAlarm("database_restored")
	p.Recover()
	p.RequirePaidOnce(orders...)
}

func TestTheLedgerIsEmptiedAtEachStepOfACharge(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		age    time.Duration
		faults string
	}{
		"fresh keys":                       {0, `{}`},
		"expired keys":                     {13 * time.Hour, `{"key_ttl_s": 0, "search_lag_ms": 0}`},
		"expired keys and a search behind": {13 * time.Hour, `{"key_ttl_s": 0, "search_lag_ms": 3600000}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := rig.Prepare(t)
			// The ledger is older than every order, so only an order's age can make it look.
			if c.age > 0 {
				p.SQL(`UPDATE payment_binding SET keyed_since_ms = 0`)
			}
			p.Provider.SetFaults(c.faults)
			p.Payment, p.Retry = p.Exec("payment"), p.Exec("retry")
			p.AwaitReady() // a process that started after a deletion would rightly raise the alarm

			for card, status := range map[string]string{check.Healthy: "paid", check.Declined: "failed"} {
				for _, op := range []rig.Op{rig.Create, rig.Confirm, rig.Cancel} {
					for _, delivered := range []bool{false, true} {
						if op == rig.Cancel && status == "paid" {
							continue
						}
						o := rig.Foreign(card)
						trap := p.Trap(op, o)
						writeAged(p, o, c.age)
						call := trap.Wait()
						if delivered {
							call.Deliver()
						}
						p.SQL(`DELETE FROM payments`)
						call.Pass()
						requireEndedAs(t, p, status, o)

						// Its row is deleted after the end too, and its record comes again.
						p.SQL(fmt.Sprintf(`DELETE FROM payments WHERE order_id = '%s'`, o.ID))
						writeAged(p, o, c.age)
						requireEndedAs(t, p, status, o)
					}
				}
			}
		})
	}
}

// letterWithoutIntent spends an order's attempts on calls to create that never reach the provider.
func letterWithoutIntent(p *rig.Pipeline) (*rig.Order, rig.Letter) {
	o := rig.NewOrder(check.Healthy)
	traps := []*rig.Trap{p.Trap(rig.Create, o), p.Trap(rig.Create, o), p.Trap(rig.Create, o)}
	p.Submit(o)
	for _, trap := range traps {
		trap.Wait().Reply(rig.RetryableDecline)
	}
	return o, p.AwaitLetter(o)
}

func TestADeadLetterThatARestoreBringsBackKeepsItsOutcome(t *testing.T) {
	t.Parallel()
	for name, faults := range map[string]string{"fresh keys": `{}`, "expired keys": `{"key_ttl_s": 0}`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := rig.Start(t)
			p.Provider.SetFaults(faults)
			charged, chargedLetter := letterWithoutIntent(p)
			discarded, discardedLetter := letterWithoutIntent(p)
			restore := p.Dump()
			p.Replay(chargedLetter)
			p.Discard(discardedLetter)
			p.RequirePaidOnce(charged)
			p.RequireFailedUncharged(discarded)
			p.AwaitConsumed(rig.Retry0)

			p.RestartUnready(restore)
			p.Retry.AwaitAlarm("database_restored")
			requireRefused := func(status int) {
				for _, action := range []string{chargedLetter.ID + "/discard", discardedLetter.ID + "/replay"} {
					answer := rig.Call(t, http.MethodPost, p.Retry.URL()+"/v1/dead-letters/"+action, "")
					require.Equal(t, status, answer.Status, answer.Body)
				}
			}
			requireRefused(http.StatusServiceUnavailable)
			p.Recover()
			requireRefused(http.StatusConflict)
			p.FlushResults()
			p.RequirePaidOnce(charged)
			p.RequireFailedUncharged(discarded)
		})
	}
}

func TestAnotherIntegrationsIntentIsLeftAlone(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	type intent struct{ ID, Status string }
	call := func(method, path, form string) intent {
		answer := rig.Call(t, method, p.Provider.URL+"/v1/payment_intents"+path, form,
			"Authorization: Bearer sk_test_e2e", "Content-Type: application/x-www-form-urlencoded")
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		return rig.Decode[intent](t, answer)
	}
	theirs := func(o *rig.Order, more string) intent {
		return call(http.MethodPost, "", fmt.Sprintf(
			"amount=%d&currency=usd&payment_method=pm_card_visa&payment_method_types[0]=card&metadata[order_id]=%s%s", o.Amount, o.ID, more))
	}

	paid, failed, held := rig.Foreign(check.Healthy), rig.Foreign(check.Declined), rig.Foreign(check.Healthy)
	before := []intent{theirs(paid, "&description=theirs"), theirs(failed, "&metadata[shop]=theirs"), theirs(held, "&confirm=true&description=theirs")}
	for _, o := range []*rig.Order{paid, failed, held} {
		writeAged(p, o, 13*time.Hour)
	}
	p.RequirePaidOnce(paid)
	p.RequireFailedUncharged(failed)
	letter := p.AwaitLetter(held)
	require.Equal(t, "charged_elsewhere", letter.Cause)
	require.Len(t, p.Charges()[held.ID], 1)
	require.Empty(t, p.Results()[held.ID])
	require.False(t, slices.ContainsFunc(before, func(i intent) bool { return call(http.MethodGet, "/"+i.ID, "") != i }))
}

func TestAChargeMadeByHandStopsAReplayAndADiscard(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	p.Provider.SetFaults(`{"search_lag_ms": 3600000}`)
	replayed, discarded, resolved := p.Place(check.Broken), p.Place(check.Broken), p.Place(check.Broken)
	replayedLetter, discardedLetter, resolvedLetter := p.AwaitLetter(replayed), p.AwaitLetter(discarded), p.AwaitLetter(resolved)
	p.Provider.SetFaults(`{"search_lag_ms": 3600000, "healed": true}`)
	chargeByHand(t, p, replayed)
	chargeByHand(t, p, discarded)

	p.Replay(replayedLetter)
	answer := rig.Call(t, http.MethodPost, p.Retry.URL()+"/v1/dead-letters/"+discardedLetter.ID+"/discard", "")
	require.Equal(t, http.StatusConflict, answer.Status, answer.Body)
	require.Contains(t, answer.Body, "dlq resolve")
	for _, o := range []*rig.Order{replayed, discarded} {
		require.Equal(t, "charged_elsewhere", p.AwaitLetter(o).Cause)
		require.Len(t, p.Charges()[o.ID], 1)
		require.Equal(t, "pending", p.Status(o))
	}

	// A resolution stops too, until the letter has shown the charge.
	chargeByHand(t, p, resolved)
	resolve := func() rig.Answer {
		return rig.Call(t, http.MethodPost, p.Retry.URL()+"/v1/dead-letters/"+resolvedLetter.ID+"/resolve", `{"outcome":"unrelated"}`)
	}
	require.Equal(t, http.StatusUnprocessableEntity, resolve().Status)
	require.Equal(t, "charged_elsewhere", p.AwaitLetter(resolved).Cause)
	require.Equal(t, http.StatusOK, resolve().Status)
}
