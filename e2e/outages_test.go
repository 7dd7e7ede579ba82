package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// An outage is nobody's fault: payments wait where they are, and spend no attempt.

const setbacks = "payonce_payment_setbacks_total"

func TestWhileTheRegistryIsDownNothingIsRetriedOrDeadLettered(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	registry := p.RegistryLink()
	p.Payment = p.Exec("payment", registry.Flag).AwaitReady()

	up := registry.Down()
	o := rig.Foreign(check.Healthy)
	record := p.Records(0, o)[0]
	record.Value = rig.Avro(p.RegisterSchema(newerSchema), newerFields(o)...) // not in any cache
	p.Produce(record)
	p.Payment.AwaitMetric(4, setbacks, `cause="registry"`) // more tries than a payment has attempts
	require.Empty(t, p.Charges())

	up()
	p.RequirePaidOnce(o)
	p.RequireNoDetours()
}

func TestWhileTheDatabaseIsDownNothingIsRetriedOrDeadLettered(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	flag, down := p.DatabaseSwitch()
	p.Payment = p.Exec("payment", flag).AwaitReady()
	charged, unstarted := rig.Foreign(check.Healthy), rig.Foreign(check.Healthy)
	trap := p.Trap(rig.Confirm, charged)
	p.Write(0, charged)
	confirm := trap.Wait()

	up := down()
	confirm.Pass()
	p.Write(0, unstarted)
	p.Payment.AwaitMetric(1, setbacks, `cause="database"`)
	require.Empty(t, p.Charges()[unstarted.ID], "no charge without a ledger")
	if testenv.RealDatabase() { // a locked SQLite file can still be read
		testenv.Eventually(t, "the service to say that it is not ready", func() bool { return !p.Payment.Ready() })
	}

	up()
	p.RequirePaidOnce(charged, unstarted)
	p.RequireNoDetours()
	p.Payment.AwaitReady()
}

func TestAfterAProviderOutageAllIsPaidWithNoDeadLetterAndNoStampede(t *testing.T) {
	t.Parallel()
	for name, switches := range map[string]string{"wholly": `{"outage": true}`, "for confirms only": `{"confirm_outage": true}`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := rig.Prepare(t)
			p.Payment = p.Exec("payment")
			p.Provider.SetFaults(switches)
			orders := foreignOrders(60, check.Healthy)
			p.Write(0, orders...)
			p.Payment.AwaitMetric(1, "payonce_breaker_open") // before that, payments also wait for slow start
			p.Payment.AwaitMetric(len(orders)-2, "payonce_payments_waiting")

			// From here on, the rest of an outage of any length is one trial call after another.
			since, before := time.Now(), p.Payment.Metric(setbacks)
			p.Payment.AwaitMetric(int(before)+3, setbacks)
			require.LessOrEqual(t, p.Payment.Metric(setbacks)-before, time.Since(since).Seconds()+3, "calls to a provider that is down")

			healed := time.Now()
			p.Provider.SetFaults(`{}`)
			p.RequirePaidOnce(orders...)
			p.RequireNoDetours()
			confirms := slices.DeleteFunc(p.Provider.Calls(rig.Confirm), healed.After)
			require.Greater(t, confirms[len(confirms)-1].Sub(confirms[0]), 500*time.Millisecond, "the backlog came all at once")
		})
	}
}

func TestWhenOnlyBrokenPaymentsArriveTheyReachTheDLQAndHealthyOnesStillGetIn(t *testing.T) {
	t.Parallel()

	t.Run("declined again and again", func(t *testing.T) {
		t.Parallel()
		p := rig.Start(t)
		for _, o := range p.PlaceMany(20, check.Broken) {
			require.Equal(t, "retryable_decline", p.AwaitLetter(o).Cause)
		}
		require.Zero(t, p.Payment.Metric("payonce_breaker_open"))
		p.RequirePaidOnce(p.Place(check.Healthy))
	})

	t.Run("answered with 500, which looks like an outage", func(t *testing.T) {
		t.Parallel()
		p := rig.Prepare(t, "PAYONCE_RETRY_DELAYS=50ms,50ms")
		p.Payment, p.Retry = p.Exec("payment"), p.Exec("retry")
		broken := foreignOrders(6, check.Healthy)
		for _, o := range broken {
			p.Provider.FailEveryConfirm(o)
		}
		p.Write(0, broken...)
		p.Payment.AwaitMetric(1, "payonce_breaker_open")

		// Only payments that work can show that the fault lies with the others.
		testenv.Eventually(t, "the broken payments to become dead letters", func() bool {
			p.FlushResults()
			return len(p.Seen(rig.DLQ)) == len(broken)
		})
		for _, o := range broken {
			require.Equal(t, "provider_error", p.AwaitLetter(o).Cause)
		}
	})
}

func foreignOrders(n int, paymentMethod string) []*rig.Order {
	orders := make([]*rig.Order, n)
	for i := range orders {
		orders[i] = rig.Foreign(paymentMethod)
	}
	return orders
}
