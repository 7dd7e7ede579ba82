package e2e

import (
	"bufio"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// A database that goes back in time stops the pipeline, and `payonce recover` brings it up to date.

// placeHeld has orders accepted whose calls of one kind wait at the provider until release.
func placeHeld(p *rig.Pipeline, n int, op rig.Op) (orders []*rig.Order, release func()) {
	var held []*rig.Request
	for range n {
		o := rig.NewOrder(check.Healthy)
		trap := p.Trap(op, o)
		orders, held = append(orders, p.Submit(o)), append(held, trap.Wait())
	}
	return orders, func() {
		for _, call := range held {
			call.Pass()
		}
	}
}

// requireKeysKept sends each order again, as a client that got no answer would.
func requireKeysKept(t *testing.T, p *rig.Pipeline, orders ...*rig.Order) {
	t.Helper()
	for _, o := range orders {
		require.Equal(t, o.ID, p.Submit(new(*o)).ID, "the order that a repeated request gets")
	}
}

func TestADumpTakenUnderLoadAndRestoredIsNoticedAndMended(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	early := p.PlaceMany(6, check.Healthy, check.FlakyOnce)
	// The dump catches these with a row in the ledger, and no intent yet.
	opened, release := placeHeld(p, 5, rig.Create)
	// And these still in the outbox, from where the restore would send them again.
	p.Order.Stop()
	kafka := p.KafkaLink()
	p.Order = p.Exec("order", kafka.Flag).AwaitReady()
	up := kafka.Down()
	unsent := p.PlaceMany(5, check.Healthy)
	restore := p.Dump()
	up()
	release()
	late, declined, broken := p.PlaceMany(6, check.Healthy, check.FlakyOnce), p.Place(check.Declined), p.Place(check.Broken)
	paid := slices.Concat(early, opened, unsent, late)
	p.RequirePaidOnce(paid...)
	p.RequireFailedUncharged(declined)
	p.AwaitLetter(broken)
	p.AwaitConsumed(rig.Orders, rig.Retry0, rig.DLQ)

	p.RestartUnready(restore)
	for _, service := range []*rig.Process{p.Order, p.Payment, p.Retry} {
		service.AwaitAlarm("database_restored")
	}
	refused, err := late[0].Post(p.Order.URL())
	require.NoError(t, err)
	require.Equal(t, http.StatusServiceUnavailable, refused.Status)
	require.Contains(t, refused.Body, "has gone back in time")

	planned := p.RunRecover(1, "--dry-run")
	require.False(t, p.Order.Ready(), "after a dry run")
	changes := p.Recover()
	require.Equal(t, planned, changes)
	require.ElementsMatch(t, rig.IDs(append(late, declined, broken)...), changes["order_restored"])
	require.Subset(t, changes["repeat_removed"], rig.IDs(unsent...))
	require.Equal(t, rig.IDs(broken), changes["letter_restored"])

	all := append(paid, declined, broken)
	requireKeysKept(t, p, all...)
	p.FlushResults()
	p.RequirePaidOnce(paid...)
	p.RequireFailedUncharged(declined)
	require.Len(t, p.Read(rig.Orders), len(all)+1)

	p.Provider.SetFaults(`{"healed": true}`)
	p.Replay(p.AwaitLetter(broken))
	p.Restart(func() { p.Rewind(rig.Orders) })
	p.AwaitConsumed(rig.Orders)
	p.RequirePaidOnce(append(paid, broken)...)
}

func TestAKeyThatIsSentAgainBeforeTheAlarmIsChargedOnce(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, rig.QuickTakeover()...)
	p.RequirePaidOnce(p.Place(check.Healthy))
	// An order service that cannot reach Kafka cannot notice, and goes on taking orders.
	kafka := p.KafkaLink()
	cutOff := p.Exec("order", kafka.Flag).AwaitReady()
	up := kafka.Down()
	restore := p.Dump()
	first := p.Place(check.Healthy)
	p.RequirePaidOnce(first)
	p.Stop()

	restore()
	p.Order = cutOff
	second := p.Submit(new(*first))
	require.NotEqual(t, first.ID, second.ID)
	up()
	p.Order.AwaitAlarm("database_restored")
	p.Payment, p.Retry = p.Payment.Again(), p.Retry.Again()
	require.Equal(t, rig.IDs(second), p.Recover()["duplicate_found"])

	p.RequirePaidOnce(first)
	p.RequireFailedUncharged(second)
	shown := rig.Get[check.Order](t, p.Order.URL()+"/v1/orders/"+second.ID)
	require.Equal(t, []string{"duplicate_request", first.ID}, []string{shown.FailureCode, shown.DuplicateOf})
	requireKeysKept(t, p, first)
}

func TestAnOrderDatabaseThatLosesOnlyResultsIsNoticed(t *testing.T) {
	t.Parallel()
	p, own := rig.Prepare(t), testenv.DatabaseURL(t)
	require.Zero(t, p.Exec("setup", "--database="+own).Wait())
	p.Order, p.Payment = p.Exec("order", "--database="+own), p.Exec("payment")
	orders, release := placeHeld(p, 5, rig.Confirm)
	// A restart leaves nothing for the relay to do.
	p.Order.Stop()
	restore := testenv.Dump(t, own)
	p.Order = p.Order.Again()
	release()
	p.RequirePaidOnce(orders...)

	p.Order.Stop()
	restore()
	p.Order = p.Order.Again()
	p.Order.AwaitAlarm("database_restored")
	require.True(t, p.Payment.Ready(), "the ledger has lost nothing")

	forgetful := p.Exec("recover")
	require.Equal(t, 1, forgetful.Wait())
	require.Contains(t, forgetful.Output(), "--order-database")
	require.Equal(t, rig.Changes{"status_set": rig.IDs(orders...)}, p.Recover("--order-database="+own))
	p.RequirePaidOnce(orders...)
}

func TestASnapshotOfBothStoresIsNoticedFromTheProvider(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, "PAYONCE_DEPLOYMENT=shop")
	early := p.Place(check.Healthy)
	p.RequirePaidOnce(early)
	old, letter := letterWithoutIntent(p)

	// What follows the snapshot happens on other topics, so the pipeline's own stay as they were.
	var late []*rig.Order
	p.RestartUnready(func() {
		restore := p.Dump()
		after := p.OnOtherTopics()
		after.Order, after.Payment, after.Retry = after.Exec("order"), after.Exec("payment"), after.Exec("retry")
		late = after.PlaceMany(4, check.Healthy, check.Declined)
		after.RequirePaidOnce(late[0], late[2])
		after.RequireFailedUncharged(late[1], late[3])
		// The provider's first page then shows nothing amiss: it has another user's intents, and an order that the ledger knows.
		for range 100 {
			chargeByHand(t, p, rig.Foreign(check.Healthy))
		}
		after.Retry.AwaitReady()
		after.Replay(letter)
		after.RequirePaidOnce(old)
		after.Stop()
		restore()
	})
	p.Payment.AwaitAlarm("ledger_behind_provider")
	p.Order.AwaitAlarm("ledger_behind_provider")

	require.ElementsMatch(t, rig.IDs(late...), p.Recover()["order_restored"])
	requireKeysKept(t, p, late...)
	p.RequirePaidOnce(early, old, late[0], late[2])
	p.RequireFailedUncharged(late[1], late[3])
}

func TestAPauseAfterARestoreUnderRunningServicesHolds(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	setPaused := func(paused string) {
		answer := rig.Call(t, http.MethodPut, p.Payment.URL()+"/v1/charging", `{"paused":`+paused+`}`)
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	}
	restore := p.Dump()
	// The services have seen changes of the switch that the dump lacks.
	for _, paused := range []string{"true", "false", "true", "false"} {
		setPaused(paused)
	}
	paid := p.Place(check.Healthy)
	p.RequirePaidOnce(paid)

	restore()
	setPaused("true")
	p.Payment.AwaitAlarm("database_restored")
	p.Recover()
	requirePaused(t, p)
	p.RequirePaidOnce(paid)
}

// requirePaused sees a new order wait uncharged, resumes, and sees it paid.
func requirePaused(t *testing.T, p *rig.Pipeline) {
	t.Helper()
	waiting := p.Place(check.Healthy)
	p.Payment.AwaitMetric(1, "payonce_consumer_in_flight")
	p.Retry.AwaitMetric(1, "payonce_charging_paused")
	require.Empty(t, p.Provider.Calls(rig.Create, waiting))
	require.Equal(t, http.StatusOK, rig.Call(t, http.MethodPut, p.Retry.URL()+"/v1/charging", `{"paused":false}`).Status)
	p.RequirePaidOnce(waiting)
}

func TestStartPausedPausesEveryInstance(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Order, p.Payment, p.Retry = p.Exec("order"), p.Exec("payment", "--start-paused"), p.Exec("retry")
	p.AwaitReady()
	requirePaused(t, p)
}

func TestARecoveryThatIsKilledHalfWayFinishesOnTheNextRun(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	restore := p.Dump()
	p.Payment = p.Exec("payment")
	orders := foreignOrders(1100, check.Healthy)
	p.Write(0, orders...)
	p.AwaitResults(orders...)
	p.Payment.Stop()
	restore()

	// Its output is larger than a pipe, so it cannot finish while nobody reads that.
	first := exec.CommandContext(t.Context(), rig.Binary(t), "recover", "--json")
	first.Env = append(p.Env, "TMPDIR="+t.TempDir())
	changes, err := first.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, first.Start())
	require.True(t, bufio.NewScanner(changes).Scan())
	require.NoError(t, first.Process.Kill())
	require.Error(t, first.Wait())

	p.Payment = p.Payment.Again()
	p.Payment.AwaitAlarm("database_restored")
	left := len(p.Recover()["payment_restored"])
	require.Positive(t, left)
	require.Less(t, left, len(orders))
	p.Payment.Stop()
	p.Rewind(rig.Orders)
	p.Payment = p.Payment.Again()
	p.AwaitConsumed(rig.Orders)
	p.FlushResults()
	p.RequirePaidOnce(orders...)
}

func TestASecondDatabaseIsRefusedUntilItReplacesTheFirst(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, rig.QuickTakeover()...)
	paid, declined, broken := p.PlaceMany(4, check.Healthy, check.FlakyOnce), p.Place(check.Declined), p.Place(check.Broken)
	p.RequirePaidOnce(paid...)
	p.RequireFailedUncharged(declined)
	p.AwaitLetter(broken)
	p.AwaitConsumed(rig.DLQ)

	second := p.For(t)
	second.Env = append(slices.Clone(p.Env), "PAYONCE_DATABASE="+testenv.DatabaseURL(t))
	require.Zero(t, second.Exec("setup").Wait())
	for command, reason := range map[string]string{
		"order": "another order", "payment": "another payment", "retry": "another payment",
		"recover": "add --replace-database", "recover --dry-run": "add --replace-database", "recover --replace-database": "a running service",
	} {
		refused := second.Exec(strings.Fields(command)...)
		require.Equal(t, 1, refused.Wait())
		require.Contains(t, refused.Output(), reason)
	}
	paid = append(paid, p.Place(check.Healthy))
	p.RequirePaidOnce(paid...)

	p.Stop()
	all := append(paid, declined, broken)
	require.ElementsMatch(t, rig.IDs(all...), second.RunRecover(0, "--replace-database")["order_restored"])
	former := p.Exec("payment")
	require.Equal(t, 1, former.Wait())
	require.Contains(t, former.Output(), "another payment")
	second.Order, second.Payment, second.Retry = second.Exec("order"), second.Exec("payment"), second.Exec("retry")
	second.AwaitReady()
	requireKeysKept(t, second, all...)
	require.Empty(t, second.Judge(all...).Violations)
}

func TestRecoverLooksAsFarBackAsAskedAndRefusesASlip(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, "PAYONCE_DEPLOYMENT=shop")
	p.RequirePaidOnce(p.Place(check.Healthy))
	for flag, want := range map[string]string{
		"--since= 2020-01-31":                  "since 2020-01-31T00:00:00Z",
		"--since=2020-01-31 12:00+02:00":       "since 2020-01-31T10:00:00Z",
		"--since=2020-01-31t12:00:00z":         "since 2020-01-31T12:00:00Z",
		"--since=2020-01-31 12:00:00.123+02":   "since 2020-01-31T10:00:00Z",
		"--since=2020-01-31 12:00":             "a time with its zone",
		"--since=2999-01-01":                   "lies in the future",
		"--topic-prefix=" + p.Kafka.Name("x."): "last used with other topics",
	} {
		run := p.Exec("recover", flag)
		require.Equal(t, strings.HasPrefix(want, "since"), run.Wait() == 0, run.Output())
		require.Contains(t, run.Output(), want)
	}
}
