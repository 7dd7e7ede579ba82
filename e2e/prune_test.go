package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/prune"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/services/order"
	"example.com/payonce/services/payment"
)

var (
	pruneRounds = flag.Int("prune-rounds", 5, "rounds of orders in the test of steady load with pruning")
	pruneOrders = flag.Int("prune-orders", 20, "plain orders in each of those rounds")
)

func openDatabase(t *testing.T, url string) *database.DB {
	db, err := database.Open(t.Context(), database.Config{URL: url, Connections: 2})
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// pruneBefore is `payonce prune` without its least age, for which no test can wait. It tries until the consumers have caught up.
func pruneBefore(t *testing.T, p *rig.Pipeline, db *database.DB, cutoff time.Time, dryRun bool) (summary prune.Summary) {
	t.Helper()
	chain, cfg := kafka.PaymentChain([]time.Duration{0, 0}), prune.Config{Cutoff: cutoff, DryRun: dryRun}
	var err error
	cfg.Orders, err = order.NewPruning(t.Context(), order.Deps{DB: db, Kafka: p.Kafka, Chain: chain, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	cfg.Ledger, err = payment.NewPruning(t.Context(), payment.Deps{DB: db, Kafka: p.Kafka, Chain: chain})
	require.NoError(t, err)
	cfg.Letters, err = deadletter.NewPruning(t.Context(), db)
	require.NoError(t, err)
	testenv.Eventually(t, "a prune", func() bool {
		if summary, err = prune.Run(t.Context(), cfg); err != nil {
			require.Regexp(t, "is not handled yet|has not reached the payment service", err)
		}
		return err == nil
	})
	summary.Cutoff = time.Time{}
	return summary
}

// aMomentLater is after all that has happened, by clocks that count in milliseconds too.
func aMomentLater() time.Time {
	time.Sleep(5 * time.Millisecond)
	return time.Now()
}

// endWatches stands in for the 30 days in which a refund is followed.
func endWatches(t *testing.T, db *database.DB, o *rig.Order) {
	require.NoError(t, db.Exec(`DELETE FROM payment_watches WHERE order_id = ?`, o.ID).Error)
}

func awaitNoWatch(t *testing.T, db *database.DB, orders ...*rig.Order) {
	testenv.Eventually(t, "the sweep to be done with the orders", func() bool {
		var watches int64
		require.NoError(t, db.Table("payment_watches").Where("order_id IN ?", rig.IDs(orders...)).Count(&watches).Error)
		return watches == 0
	})
}

func requireStored(t *testing.T, p *rig.Pipeline, status int, orders ...*rig.Order) {
	t.Helper()
	for _, o := range orders {
		require.Equal(t, status, rig.Call(t, http.MethodGet, p.Order.URL()+"/v1/orders/"+o.ID, "").Status, "order %+v", o)
		require.Equal(t, status, rig.Call(t, http.MethodGet, p.Payment.URL()+"/v1/payments/"+o.ID, "").Status, "payment %+v", o)
	}
}

func TestAfterAPruneOldRecordsChargeNothingAndWhatIsOpenGoesOn(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	db := openDatabase(t, p.Database)
	nextMonth := rig.Terms{"not_before": time.Now().AddDate(0, 1, 0)}
	invoice, declined, flaky := p.PlaceInvoice(check.Healthy, "paid"), p.PlaceInvoice(check.Declined, "declined"), p.Place(check.FlakyTwice)
	discarded, refunded, canceled := p.Place(check.Broken), p.Place(check.Healthy), p.PlaceWith(check.Healthy, rig.Manual)
	lettered, followed, authorized := p.Place(check.Broken), p.Place(check.Healthy), p.PlaceWith(check.Healthy, rig.Manual)
	scheduled, calledOff := p.PlaceWith(check.Healthy, nextMonth), p.PlaceWith(check.Healthy, nextMonth)
	foreign := p.WriteInvoice(check.Healthy, "foreign")

	p.AwaitPhase(authorized, "authorized")
	p.AwaitPhase(canceled, "authorized")
	p.Cancel(canceled)
	p.Cancel(calledOff)
	p.Discard(p.AwaitLetter(discarded))
	letter := p.AwaitLetter(lettered)
	p.RequirePaidOnce(invoice, flaky, refunded, followed, foreign)
	p.RequireFailedUncharged(declined, discarded, canceled, calledOff)
	for _, o := range []*rig.Order{refunded, followed} {
		p.AwaitRefund(o, p.Refund(o, "refund", 500).ID, "succeeded")
	}
	endWatches(t, db, refunded)
	awaitNoWatch(t, db, canceled)
	topics := []string{rig.Orders, rig.Retry0, rig.Retry1, rig.Commands, rig.DLQ, rig.Payments, rig.Events}
	p.AwaitConsumed(topics...)

	cutoff := aMomentLater()
	pruned := []*rig.Order{invoice, declined, flaky, discarded, refunded, canceled}
	wanted := prune.Summary{Orders: 6, Payments: 7, Letters: 1, Activity: 3, Kept: 2}
	require.Equal(t, wanted, pruneBefore(t, p, db, cutoff, true))
	requireStored(t, p, http.StatusOK, pruned...)
	require.Equal(t, wanted, pruneBefore(t, p, db, cutoff, false))
	requireStored(t, p, http.StatusNotFound, pruned...)
	requireStored(t, p, http.StatusOK, lettered, followed, authorized, calledOff)
	for _, o := range append(pruned, foreign) {
		require.NotContains(t, p.DatabaseText(), o.CustomerID+"\n", "what is left of a customer")
	}

	// Every record comes again, to services that start anew, and the provider has forgotten its keys.
	pruned = append(pruned, foreign)
	calls := func() int {
		return len(p.Provider.Calls(rig.Create, pruned...)) + len(p.Provider.Calls(rig.Confirm, pruned...))
	}
	before := calls()
	p.Provider.SetFaults(`{"key_ttl_s":0.001}`)
	p.Restart(func() {
		for _, topic := range topics {
			p.Rewind(topic)
		}
	})
	p.AwaitConsumed(topics...)
	require.Equal(t, "pruned", p.AwaitLetter(foreign).Cause, "nothing proves that another producer's old record is a repeat")
	require.Len(t, p.Letters("state=all"), 2, "that letter, and the one that was open")
	p.Replay(p.AwaitLetter(foreign))
	require.Equal(t, "pruned", p.AwaitLetter(foreign).Cause)
	require.Empty(t, p.RunRecover(0, "--since=1d"), "a recovery puts nothing back")
	require.Equal(t, before, calls())
	p.FlushResults()
	results, charges := p.Results(), p.Charges()
	for _, o := range pruned {
		require.Len(t, results[o.ID], 1, "results of %+v", o)
		require.Equal(t, results[o.ID][0].Status == "paid", len(charges[o.ID]) == 1, "charges of %+v", o)
	}
	require.Equal(t, []int64{500}, p.Refunded(refunded))
	requireStored(t, p, http.StatusNotFound, pruned...)

	// A paid order's reference stays taken, and a failed one's is free. A key makes a new order.
	requireTakenBy(t, p, "paid", invoice)
	requireDuplicate(t, p, p.WriteInvoice(check.Healthy, "paid"))
	requireDuplicate(t, p, p.WriteInvoice(check.Healthy, "foreign"))
	again := p.Submit(&rig.Order{Content: flaky.Content})
	require.NotEqual(t, flaky.ID, again.ID)
	p.RequirePaidOnce(again, p.PlaceInvoice(check.Healthy, "declined"))
	require.Empty(t, p.RunRecover(0, "--since=1d"), "the key's two orders are no duplicates")

	p.Provider.SetFaults(`{"healed":true}`)
	p.Replay(letter)
	p.Capture(authorized, 0)
	p.RequirePaidOnce(lettered, authorized)
	p.AwaitRefund(followed, p.Refund(followed, "second", 500).ID, "succeeded")
	require.Equal(t, "scheduled", p.State(scheduled).Phase)
	require.Equal(t, http.StatusNotFound, p.AskToRefund(invoice, "late", 0).Status)

	export := p.Exec("export", "--from=1d", "--to=0s")
	require.Equal(t, 1, export.Wait())
	require.Contains(t, export.Output(), "the ledger is pruned, so an export can begin no earlier than")
}

func TestUnderSteadyLoadWithPruningTheTablesStopGrowing(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	db := openDatabase(t, p.Database)
	tables, err := db.Migrator().GetTables()
	require.NoError(t, err)
	rows := func() map[string]int64 {
		counts := map[string]int64{}
		for _, table := range tables {
			var count int64
			require.NoError(t, db.Table(table).Count(&count).Error)
			if !strings.HasSuffix(table, "outbox") && table != "order_clock" { // heartbeats pass through, and the clock is one row
				counts[table] = count
			}
		}
		return counts
	}
	empty := rows()

	// A round has every kind of order that writes to another table. It is finished while the next is under way.
	type round struct {
		plain                      []*rig.Order
		letter, refunded, captured *rig.Order
	}
	begin := func() round {
		return round{
			p.PlaceMany(*pruneOrders, check.Healthy, check.Healthy, check.Healthy, check.Declined, check.FlakyOnce),
			p.Place(check.Broken), p.Place(check.Healthy), p.PlaceWith(check.Healthy, rig.Manual),
		}
	}
	finish := func(r round) time.Time {
		p.Discard(p.AwaitLetter(r.letter))
		p.AwaitPhase(r.captured, "authorized")
		p.Capture(r.captured, 0)
		for _, o := range append(r.plain, r.letter, r.refunded, r.captured) {
			p.AwaitState(o, "ended", func(s rig.OrderState) bool { return s.Status != "pending" })
		}
		p.AwaitRefund(r.refunded, p.Refund(r.refunded, "refund", 0).ID, "succeeded")
		endWatches(t, db, r.refunded)
		awaitNoWatch(t, db, r.captured)
		return aMomentLater()
	}

	current, perRound := begin(), int64(*pruneOrders+3)
	for n := 1; n < *pruneRounds; n++ {
		finished := finish(current)
		current = begin()
		pruneBefore(t, p, db, finished, false)
		now := rows()
		require.LessOrEqual(t, max(now["orders"], now["payments"]), perRound, "after round %d", n)
		if db.Postgres() && n%(*pruneRounds/5) == 0 {
			var bytes int64
			require.NoError(t, db.Raw(`SELECT sum(pg_total_relation_size(CAST(name AS regclass))) FROM unnest(string_to_array(?, ',')) AS name`, strings.Join(tables, ",")).Scan(&bytes).Error)
			t.Logf("after %d orders, the tables and their indexes take %.1f MB", int64(n+1)*perRound, float64(bytes)/1e6)
		}
	}
	pruneBefore(t, p, db, finish(current), false)
	require.Equal(t, empty, rows())
}

func TestPruneDeletesOnlyAtASafeAgeAndOnlyWhatHasBeenHandled(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	own := withOwnOrderDatabase(t, p)
	orders, ledger := openDatabase(t, strings.TrimPrefix(own, "--database=")), openDatabase(t, p.Database)
	p.Order, p.Payment = p.Exec("order", own), p.Exec("payment")
	old, young := p.Place(check.Healthy), p.Place(check.Healthy)
	p.RequirePaidOnce(old, young)
	p.Payment.Stop()
	waiting := p.Place(check.Healthy)
	age := func(db *database.DB, table, column, id string, o *rig.Order, days int) {
		require.NoError(t, db.Table(table).Where(id+" = ?", o.ID).Update(column, time.Now().AddDate(0, 0, -days).UTC()).Error)
	}
	for o, days := range map[*rig.Order]int{old: 91, young: 89} {
		age(orders, "orders", "completed_at", "id", o, days)
		age(ledger, "payments", "settled_at", "order_id", o, days)
	}
	require.NoError(t, ledger.Exec(`UPDATE payments SET due_ms = 1`).Error)
	run := func(status int, says string, flags ...string) {
		t.Helper()
		command := p.Exec(append([]string{"prune"}, flags...)...)
		require.Equal(t, status, command.Wait(), command.Output())
		require.Contains(t, command.Output(), says)
	}
	both := []string{"--older-than=90 days", strings.Replace(own, "--", "--order-", 1)}

	run(2, "is not safe: give at least 30d", "--older-than=29d")
	require.Equal(t, 1, p.Exec("export", own, "--from=1d", "--to=0s").Wait(), "the order service's database has no ledger")
	run(1, "give --order-database", "--older-than=90d")
	age(orders, "orders", "created_at", "id", waiting, 100)
	run(1, "order "+waiting.ID+" is pending and has not reached the payment service", both...)
	age(orders, "orders", "created_at", "id", waiting, 0)
	p.SetTopicConfig(rig.Orders, "retention.ms", "-1")
	unread := rig.Foreign(check.Healthy)
	record := p.Records(0, unread)[0]
	record.Timestamp = time.Now().AddDate(0, 0, -100)
	p.Produce(record)
	run(1, "that is not handled yet", both...)

	p.Payment = p.Payment.Again()
	p.RequirePaidOnce(waiting, unread)
	p.AwaitConsumed(rig.Orders)
	require.NoError(t, orders.Exec(`INSERT INTO recovery_alarms VALUES ('order', 'recovering', '', 1, 0)`).Error)
	run(1, "run `payonce recover` first", both...)
	require.NoError(t, orders.Exec(`DELETE FROM recovery_alarms`).Error)

	counts := fmt.Sprintf("%10d orders\n%10d payments\n", 1, 1)
	run(0, counts, append(both, "--dry-run")...)
	run(0, counts, both...)
	requireStored(t, p, http.StatusNotFound, old)
	requireStored(t, p, http.StatusOK, young, waiting)
}

func TestRecoverMendsAnOrderDatabaseFromBeforeAPruneAndLetsAKeyBeUsedAgain(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	db := openDatabase(t, p.Database)

	// An order of last year had this key. Its row is gone, and so is the horizon, as in a database that was replaced.
	recent, lastYear := rig.NewOrder(check.Healthy), time.Now().AddDate(-1, 0, 0)
	old := rig.Foreign(check.Healthy)
	old.ID = fmt.Sprintf("%08x-%04x-7000-8000-000000000000", lastYear.UnixMilli()>>16, lastYear.UnixMilli()&0xffff)
	record := p.Records(0, old)[0]
	record.Value = rig.Avro(p.SchemaID(), slices.Replace(old.Fields(), 5, 6, any(lastYear.UnixMilli()))...)
	record.Headers = recovery.WithKeyHash(nil, recovery.HashKey("key-of-"+recent.CustomerID))
	p.Produce(record)
	p.RequirePaidOnce(old, p.Submit(recent))
	p.AwaitConsumed(rig.Orders, rig.Payments)
	require.Equal(t, rig.Changes{"order_restored": {old.ID}}, p.Recover("--since=1d"))
	require.Equal(t, recent.ID, p.Submit(&rig.Order{Content: recent.Content}).ID, "the key is the newer order's")

	p.SQL(`CREATE TABLE backup AS SELECT * FROM orders`)
	require.EqualValues(t, 2, pruneBefore(t, p, db, aMomentLater(), false).Orders)
	p.SQL(`INSERT INTO orders SELECT * FROM backup`)
	p.SQL(`UPDATE orders SET status = 'pending', completed_at = NULL WHERE id = '` + recent.ID + `'`)
	p.Refund(old, "refund", 100)
	require.Equal(t, "invalid_command", p.AwaitLetter(old).Cause)
	changes := p.RunRecover(1, "--since=1d")
	require.Equal(t, []string{old.ID}, changes["needs_person"])
	p.RequirePaidOnce(recent)
}
