package e2e

import (
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

// Whatever becomes of a call to the provider, the status agrees with the money.

func TestAChargeWhoseReplyIsLostIsPaidOnce(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	p.RequirePaidOnce(p.Place(check.LostReply))
}

func TestAChargeRightBeforeACrashIsPaidOnce(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, rig.QuickTakeover()...)
	p.Payment = p.Exec("payment")
	o := rig.Foreign(check.Healthy)
	confirm := p.Trap(rig.Confirm, o)
	p.Write(0, o)

	require.Equal(t, http.StatusOK, confirm.Wait().Deliver())
	p.Payment.Kill()
	require.Len(t, p.Charges()[o.ID], 1)
	require.Empty(t, p.Results())

	p.Payment.Again()
	p.RequirePaidOnce(o)
}

func TestAReplayAfterTheProviderForgotItsKeysIsPaidOnce(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	o := rig.NewOrder(check.Healthy)
	confirm, letter := deadLetterInDoubt(p, o, func() { p.Submit(o) })
	require.Equal(t, http.StatusOK, confirm.Deliver())
	require.Equal(t, "pending", p.Status(o))

	p.Provider.SetFaults(`{"key_ttl_s": 0}`)
	p.Replay(letter)
	p.RequirePaidOnce(o)
}

// deadLetterInDoubt spends an order's three attempts on confirms that settle nothing.
// It returns the last of them, which can still reach the provider.
func deadLetterInDoubt(p *rig.Pipeline, o *rig.Order, send func()) (last *rig.Request, _ rig.Letter) {
	traps := []*rig.Trap{p.Trap(rig.Confirm, o), p.Trap(rig.Confirm, o), p.Trap(rig.Confirm, o)}
	send()
	for _, trap := range traps {
		last = trap.Wait()
		last.Reply(rig.Busy)
	}
	return last, p.AwaitLetter(o)
}

func TestA500CachedUnderItsKeyDoesNotStopALaterAttempt(t *testing.T) {
	t.Parallel()
	for _, op := range []rig.Op{rig.Create, rig.Confirm} {
		t.Run("on "+string(op), func(t *testing.T) {
			p := rig.Shared(t)
			o := rig.NewOrder(check.Healthy)
			trap := p.Trap(op, o)
			p.Submit(o)
			trap.Wait().FailForGood()
			p.RequirePaidOnce(o)
		})
	}
}

func TestAConfirmThatTimesOutAndNeverArrivedIsRetried(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, "PAYONCE_PROVIDER_TIMEOUT=1s")
	p.Exec("payment")
	p.Exec("retry")
	o := rig.Foreign(check.Healthy)
	confirm := p.Trap(rig.Confirm, o)
	p.Write(0, o)

	confirm.Wait() // and is held for ever
	p.RequirePaidOnce(o)
}

func TestASlowConfirmThatLandsDuringARetryChargesOnce(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o := rig.NewOrder(check.Healthy)
	first, second := p.Trap(rig.Confirm, o), p.Trap(rig.Confirm, o)
	p.Submit(o)
	slow := first.Wait()
	slow.Reply(rig.Busy)

	retry := second.Wait()
	require.Equal(t, http.StatusOK, slow.Deliver())
	retry.Pass()
	p.RequirePaidOnce(o)
}

func TestASlowConfirmThatLandsDuringADiscardLeavesStatusAndMoneyInAgreement(t *testing.T) {
	t.Parallel()
	// race returns once the discard's cancel and the slow confirm are both on their way.
	race := func(t *testing.T) (p *rig.Pipeline, o *rig.Order, confirm, cancel *rig.Request) {
		p, o = rig.Shared(t), rig.NewOrder(check.Healthy)
		confirm, letter := deadLetterInDoubt(p, o, func() { p.Submit(o) })
		trap, url := p.Trap(rig.Cancel, o), p.Retry.URL()+"/v1/dead-letters/"+letter.ID+"/discard"
		var discarding sync.WaitGroup
		t.Cleanup(discarding.Wait)
		discarding.Go(func() {
			answer, err := rig.Try(http.MethodPost, url, "")
			assert.NoError(t, err)
			assert.Equal(t, http.StatusOK, answer.Status, answer.Body)
		})
		return p, o, confirm, trap.Wait()
	}

	t.Run("before the cancel, it is paid", func(t *testing.T) {
		p, o, confirm, cancel := race(t)
		confirm.Deliver()
		cancel.Pass()
		p.RequirePaidOnce(o)
	})
	t.Run("after the cancel, it has failed", func(t *testing.T) {
		p, o, confirm, cancel := race(t)
		cancel.Deliver()
		confirm.Deliver()
		cancel.Pass()
		p.RequireFailedUncharged(o)
	})
}

func TestAFailureReportedAfterSuccessLeavesTheOrderPaid(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]rig.Answer{"retryable": rig.RetryableDecline, "final": rig.FinalDecline} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := rig.Shared(t)
			o := rig.NewOrder(check.Healthy)
			trap := p.Trap(rig.Confirm, o)
			p.Submit(o)
			late := trap.Wait()
			p.Write(otherPartition(p, o), o)
			p.RequirePaidOnce(o)

			late.Reply(failure)
			p.AwaitConsumed(rig.Orders, rig.Retry0)
			p.FlushResults()
			p.RequirePaidOnce(o)
		})
	}
}

// otherPartition is where a copy of the order does not wait behind the original.
func otherPartition(p *rig.Pipeline, o *rig.Order) int32 {
	return (p.AwaitRecord(o, rig.Orders).Partition + 1) % rig.Partitions
}

func TestSuccessAfterRetryableFailuresIsPaid(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	once, twice := p.Place(check.FlakyOnce), p.Place(check.FlakyTwice)
	p.RequirePaidOnce(once, twice)

	require.Len(t, p.RecordsOf(once, rig.Retry0), 1)
	require.Empty(t, p.RecordsOf(once, rig.Retry1))
	require.Len(t, p.RecordsOf(twice, rig.Retry1), 1)
	require.Empty(t, p.RecordsOf(twice, rig.DLQ))
}

func TestOneOrderOnTwoPartitionsAtOnceGetsOneChargeAndOneResult(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o := rig.Foreign(check.Healthy)
	steps := [][2]*rig.Trap{
		{p.Trap(rig.Create, o), p.Trap(rig.Create, o)},
		{p.Trap(rig.Confirm, o), p.Trap(rig.Confirm, o)},
	}
	p.Write(0, o)
	p.Write(1, o)

	for _, step := range steps { // neither handler gets ahead of the other
		one, other := step[0].Wait(), step[1].Wait()
		one.Pass()
		other.Pass()
	}
	p.AwaitConsumed(rig.Orders)
	p.FlushResults()
	p.RequirePaidOnce(o)
}

func TestAnAmountReachesTheProviderExactlyOrNotAtAll(t *testing.T) {
	t.Parallel()
	priced := func(o *rig.Order, amount int64, currency string) *rig.Order {
		o.Amount, o.Currency = amount, currency
		return o
	}

	t.Run("JPY 80 is sent as 80, and UGX 5000 as 500000", func(t *testing.T) {
		p := rig.Shared(t)
		yen := p.Submit(priced(rig.NewOrder(check.Healthy), 80, "JPY"))
		shillings := p.Submit(priced(rig.NewOrder(check.Healthy), 5000, "UGX"))
		p.RequirePaidOnce(yen, shillings)
		require.EqualValues(t, 80, p.Charges()[yen.ID][0].Amount)
		require.EqualValues(t, 500_000, p.Charges()[shillings.ID][0].Amount)
	})
	t.Run("KWD 1.234 is refused by the API", func(t *testing.T) {
		answer, err := priced(rig.NewOrder(check.Healthy), 1234, "KWD").Post(rig.Shared(t).Order.URL())
		require.NoError(t, err)
		require.Equal(t, http.StatusUnprocessableEntity, answer.Status)
		require.Contains(t, answer.Body, "amount")
	})
	t.Run("KWD 1.234 from another producer fails", func(t *testing.T) {
		p := rig.Shared(t)
		o := priced(rig.Foreign(check.Healthy), 1234, "KWD")
		p.Write(0, o)
		p.RequireFailedUncharged(o)
	})
}

func TestAPausedHandlerThatWakesAfterADiscardChargesNothing(t *testing.T) {
	t.Parallel()
	for _, op := range []rig.Op{rig.Create, rig.Confirm} {
		t.Run("paused at "+string(op), func(t *testing.T) {
			t.Parallel()
			p := rig.Shared(t)
			o := rig.NewOrder(check.Healthy)
			trap := p.Trap(op, o)
			p.Submit(o)
			paused := trap.Wait()

			_, letter := deadLetterInDoubt(p, o, func() { p.Write(otherPartition(p, o), o) })
			p.Discard(letter)
			p.RequireFailedUncharged(o)

			paused.Pass()
			p.AwaitConsumed(rig.Orders)
			p.FlushResults()
			p.RequireFailedUncharged(o)
		})
	}
}

func TestTwoHundredClientsWithOneKeyMakeOneOrder(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o, url := rig.NewOrder(check.Healthy), p.Order.URL()

	answers, start := make([]rig.Answer, 200), make(chan struct{})
	var clients sync.WaitGroup
	for i := range answers {
		clients.Go(func() {
			<-start
			var err error
			answers[i], err = o.Post(url)
			assert.NoError(t, err)
		})
	}
	close(start)
	clients.Wait()

	stored := rig.List[check.Order](t, url+"/v1/orders?customer_id="+o.CustomerID)
	require.Len(t, stored, 1)
	o.ID = stored[0].ID
	for _, answer := range answers {
		if answer.Status != http.StatusConflict { // which means "still running, ask again"
			require.Equal(t, http.StatusAccepted, answer.Status, answer.Body)
			require.Equal(t, o.ID, rig.Decode[check.Order](t, answer).ID)
		}
	}
	p.RequirePaidOnce(o)
	require.Len(t, p.RecordsOf(o, rig.Orders), 1)
}
