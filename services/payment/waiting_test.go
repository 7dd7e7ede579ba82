package payment

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

const day = 24 * time.Hour

func TestAWaitEndsAsItsIntentDoes(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	for _, c := range []struct {
		order             schemas.OrderCreated
		waits, then       provider.IntentState
		declineCode, want string
	}{
		{present(event("passes", cardAsks)), provider.IntentRequiresAction, provider.IntentSucceeded, "", ""},
		{present(event("fails", cardAsks)), provider.IntentRequiresAction, provider.IntentOpen, "authentication_failure", "authentication_failure"},
		{present(event("walks away", cardAsks)), provider.IntentRequiresAction, provider.IntentRequiresAction, "", codeActionTimeout},
		{event("debit", cardSlow), provider.IntentProcessing, provider.IntentSucceeded, "", ""},
		{event("returned debit", cardSlow), provider.IntentProcessing, provider.IntentOpen, "", codeDeclined},
		{manual(event("expires", cardGood)), provider.IntentAuthorized, provider.IntentCanceled, "authorization_expired", "authorization_expired"},
	} {
		id, record := c.order.OrderID, r.record(t, c.order)
		require.Equal(t, "waiting", r.try(t.Context(), record), id)
		r.sweepFor(t, 50*time.Minute)
		require.Empty(t, r.results(t, id), id)

		r.fake.move(id, c.waits, c.then, c.declineCode)
		r.fake.takeCalls()
		require.Equal(t, "waiting", r.try(t.Context(), record), id)
		require.Empty(t, r.fake.takeCalls(), "a repeated record does not confirm an intent that is open again")
		r.sweepFor(t, time.Hour)
		r.requireResult(t, id, c.want)
		require.Equal(t, []string{"phase_changed " + string(waitingPhases[c.waits])}, r.story(t, id))
		require.Zero(t, r.fake.count(id, provider.IntentOpen)+r.fake.count(id, provider.IntentRequiresAction), id)
	}
	r.pass(day)
	require.Zero(t, r.sweepOnce(t), "no watch is left")

	require.Equal(t, "settled", r.try(t.Context(), r.record(t, event("away", cardAsks))))
	r.requireResult(t, "away", codeNobodyToAuthenticate)
}

// Stripe allows 500 reads a month for each payment. These payments share nothing, so the count holds for any number of them.
func TestPaymentsThatWaitForAMonthKeepWithinTheReadAllowance(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	const payments = 3
	for i := range payments {
		require.Equal(t, "waiting", r.try(t.Context(), r.record(t, event(fmt.Sprint("o", i), cardSlow))))
	}
	r.fake.takeCalls()
	r.sweepFor(t, 30*day)
	require.InDelta(t, 142*payments, len(r.fake.takeCalls()), 2*payments)
	require.Zero(t, r.guard.Status().Waiting)
	g := r.load(t, "o0")
	require.Equal(t, []string{"", ""}, []string{g.Hold, g.FailedAttempts})

	r.fake.land()
	require.NoError(t, r.takeHint(t.Context(), provider.Hint{About: provider.AboutIntent, IntentID: g.IntentID, OrderID: "o0"}))
	r.sweepOnce(t)
	r.requireResult(t, "o0", "")
	r.sweepFor(t, longestPause)
	r.requireResult(t, "o1", "")
}

func TestAHintDuringALookIsNotLost(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	require.Equal(t, "waiting", r.try(t.Context(), r.record(t, event("o1", cardSlow))))
	r.pass(day)
	r.fake.around = func(ctx context.Context, _ resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		stale, err := do()
		r.fake.land()
		require.NoError(t, r.takeHint(ctx, provider.Hint{About: provider.AboutIntent, IntentID: stale.ID, OrderID: "o1"}))
		require.Zero(t, r.sweepOnce(t), "the lease keeps other workers off")
		return stale, err
	}
	require.Equal(t, 1, r.sweepOnce(t))
	r.fake.around = nil
	require.Equal(t, 1, r.sweepOnce(t))
	r.requireResult(t, "o1", "")
}

func TestASlowReaderDoesNotBringAnOlderPhaseBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	require.Equal(t, "waiting", r.try(t.Context(), r.record(t, manual(present(event("o1", cardAsks))))))
	before := r.load(t, "o1").payment
	r.fake.move("o1", provider.IntentRequiresAction, provider.IntentAuthorized, "")
	r.sweepFor(t, time.Minute)
	_, err := r.attemptFor(before).wait(t.Context(), before, provider.IntentProcessing)
	require.NoError(t, err)
	require.Equal(t, []string{"phase_changed requires_action", "phase_changed authorized"}, r.story(t, "o1"))
}

func TestAPauseHoldsCapturesAndRefundsButNoCancel(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	refunded, captured, canceled := r.paid(t, "refunded"), manual(event("captured", cardGood)), event("canceled", cardGood)
	require.Equal(t, "waiting", r.try(t.Context(), r.record(t, captured)))
	r.pause(t)
	r.command(t, refunded, refundOf("rf", 5))
	r.command(t, captured, captureOf(1000))
	r.command(t, captured, captureOf(1500))
	r.command(t, canceled, cancelCommand)
	r.fake.takeCalls()
	r.sweepFor(t, 20*time.Second)
	require.Equal(t, []resilience.Operation{resilience.Create, resilience.Cancel}, r.fake.takeCalls())
	r.requireResult(t, "canceled", codeCanceledByRequest)

	r.setPause(t, false)
	require.NoError(t, r.shared().Sync(t.Context())) // which sets the clock back
	r.sweepFor(t, 20*time.Second+pausedPause)
	require.Equal(t, "succeeded", r.refundState(t, "refunded", "rf"))
	require.Equal(t, int64(1000), r.results(t, "captured")[0].AmountCaptured, "the first request stands")
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, canceled)))
	require.Zero(t, r.fake.charges("canceled"))
}

func TestAnAdapterThatCannotCaptureOrRefundMovesNoMoneyForEither(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, manual(event("held", cardGood)))))
	r.requireResult(t, "held", codeCannotCapture)
	r.command(t, r.paid(t, "paid"), refundOf("rf", 5))
	require.Equal(t, "failed "+codeCannotRefund, r.refundState(t, "paid", "rf"))
}

func TestADeadLetterIsAPhaseUntilItIsReplayed(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	record := r.exhaust(t, "o1")
	for range 2 {
		require.NoError(t, r.Hold(r.deps.DB.DB, []string{"o1"}))
	}
	require.NoError(t, r.Release(r.deps.DB.DB, []string{"o1"}))
	require.Equal(t, []string{"phase_changed dead_letter", "phase_changed "}, r.story(t, "o1"))

	// An earlier release held its orders with no event.
	require.NoError(t, r.deps.DB.Exec(`UPDATE payments SET hold = 'held'`).Error)
	requireOutcome(t, deadletter.Unsettled, r.LookUp, record)
	require.Equal(t, schemas.PhaseDeadLetter, r.events(t, "o1")[2].Phase)
	r.command(t, event("o1", cardGood), cancelCommand)
	r.sweepOnce(t)
	r.requireResult(t, "o1", codeCanceledByRequest)
}

func TestAWaitingPaymentWhoseIntentIsGoneBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	record := r.record(t, event("o1", cardSlow))
	require.Equal(t, "waiting", r.try(t.Context(), record))
	clear(r.fake.intents)
	r.sweepFor(t, time.Hour)
	var resent int64
	require.NoError(t, r.deps.DB.Table("payment_outbox").Where("topic = ?", kafka.RetryTopic(0)).Count(&resent).Error)
	require.EqualValues(t, 1, resent)
	require.Equal(t, "retry unknown_intent", r.try(t.Context(), on(kafka.RetryTopic(0), record)))
}

func TestBadCommandsAndEarlyOrdersBecomeDeadLetters(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	order, other := r.paid(t, "o1"), r.paid(t, "o2")
	r.command(t, other, refundOf("taken", 5))
	dearer := order
	dearer.Amount++
	junk := r.commandRecord(t, order, cancelCommand)
	junk.Value = []byte("junk")
	for why, record := range map[string]*kgo.Record{
		"type must be":                   r.commandRecord(t, order, schemas.PaymentCommand{Type: "void"}),
		"must be positive":               r.commandRecord(t, order, refundOf("rf", -1)),
		"refund_id must be set":          r.commandRecord(t, order, refundOf("", 1)),
		"another order has the refund's": r.commandRecord(t, order, refundOf("taken", 1)),
		"above the order's":              r.commandRecord(t, order, captureOf(2000)),
		"with another customer, amount":  r.commandRecord(t, dearer, refundOf("rf", 1)),
		"has no payment":                 r.commandRecord(t, event("unseen", cardGood), refundOf("rf", 1)),
		"undecodable":                    junk,
	} {
		err := r.takeCommand(t.Context(), record)
		require.ErrorContains(t, err, why)
		route, cause := retrytopic.Classify(err)
		require.Equal(t, "dead_letter invalid_command", string(route)+" "+cause, why)
	}
	require.Empty(t, r.load(t, "o1").refunds)
	require.Equal(t, http.StatusNotFound, r.request(t, http.MethodGet, "/v1/payments/unseen", "", nil), "a row could come to be charged")

	newer := r.commandRecord(t, order, refundOf("rf", 5))
	binary.BigEndian.PutUint32(newer.Value[1:], 9999) // a schema that the registry does not have
	for age, want := range map[time.Duration]retrytopic.Route{0: retrytopic.RouteWait, time.Hour: retrytopic.RouteDeadLetter} {
		newer.Timestamp = time.Now().Add(-age)
		route, _ := retrytopic.Classify(r.takeCommand(t.Context(), newer))
		require.Equal(t, want, route)
	}

	early := event("early", cardGood)
	early.NotBefore = new(time.Now().Add(time.Hour))
	r.command(t, early, schemas.PaymentCommand{Type: schemas.CommandSchedule})
	require.Equal(t, "dead_letter invalid_order", r.try(t.Context(), r.record(t, early)))
	require.Equal(t, http.StatusNotFound, r.request(t, http.MethodGet, "/v1/payments/early", "", nil))
}

func TestAScheduledOrdersAgeCountsFromWhenItFellDue(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	r.paid(t, "first")
	order := aged(event("o1", cardGood), 30*day)
	order.NotBefore = new(time.Now())
	r.fake.takeCalls()
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, order)))
	require.Equal(t, []resilience.Operation{resilience.Create, resilience.Confirm}, r.fake.takeCalls())
}

func TestAStalledWorkerDoesNotEndTheNextWatch(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	order := event("o1", cardSlow)
	require.Equal(t, "waiting", r.try(t.Context(), r.record(t, order)))
	r.fake.land()
	r.pass(3 * time.Second)
	ws, err := r.ledger.leaseWatches(t.Context(), 1)
	require.NoError(t, err)
	w := ws[0]
	g, err := r.follow(t.Context(), &w) // serve's first half; the worker then stalls
	require.NoError(t, err)
	w.DueMs = g.nextLook(r.actionTimeout)
	r.pass(leaseLength + time.Second)
	require.Equal(t, 1, r.sweepOnce(t)) // another process ends the watch
	r.command(t, order, refundOf("rf", 500))
	_, err = r.ledger.returns.Do(t.Context(), w) // serve's second half
	require.NoError(t, err)
	r.sweepFor(t, time.Second)
	require.Equal(t, "succeeded", r.refundState(t, "o1", "rf"))
}

func TestOnlyTheHolderOfALeaseRenewsOrEndsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	r.command(t, r.paid(t, "o1"), refundOf("r1", 600))
	lease := func() []watch {
		watches, err := r.ledger.leaseWatches(t.Context(), 1)
		require.NoError(t, err)
		return watches
	}
	stalled := lease()
	r.pass(leaseLength + time.Second)
	holder := lease()

	renewed, err := r.ledger.renewLeases(t.Context(), stalled)
	require.NoError(t, err)
	require.Empty(t, renewed)
	_, err = r.ledger.returns.Do(t.Context(), stalled[0])
	require.NoError(t, err)
	require.Empty(t, lease(), "a third worker could send the refund beside the holder")

	r.pass(leaseLength / 2)
	renewed, err = r.ledger.renewLeases(t.Context(), holder)
	require.NoError(t, err)
	require.Equal(t, []string{"o1"}, renewed)
	r.pass(leaseLength/2 + time.Second)
	require.Empty(t, lease())
}

func TestALeaseWhoseCommitFailedIsNotWorkedOn(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	r.command(t, r.paid(t, "o1"), refundOf("r1", 600))
	for _, statement := range []string{ // a deferred constraint lets the update answer, and refuses its commit
		`CREATE TABLE no_leases (id bigint PRIMARY KEY)`,
		`ALTER TABLE payment_watches DROP COLUMN lease_id`,
		`ALTER TABLE payment_watches ADD COLUMN lease_id bigint REFERENCES no_leases DEFERRABLE INITIALLY DEFERRED`,
	} {
		require.NoError(t, r.deps.DB.Exec(statement).Error)
	}
	watches, err := r.ledger.leaseWatches(t.Context(), 1)
	require.Error(t, err)
	require.Empty(t, watches)
}

func TestAnAttemptThatWaitedThroughACancelDoesNotConfirm(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	order := event("o1", cardGood)
	r.failOn(resilience.Confirm, &provider.Decline{Code: "processing_error", Retryable: true})
	require.Equal(t, "retry retryable_decline", r.try(t.Context(), r.record(t, order)))
	r.fake.around = func(context.Context, resilience.Operation, string, func() (provider.Intent, error)) (provider.Intent, error) {
		return provider.Intent{}, errNoAnswer
	}
	r.pause(t) // or an open breaker
	done := make(chan string)
	go func() { done <- r.try(t.Context(), on(kafka.RetryTopic(0), r.record(t, order))) }()
	testenv.Eventually(t, "the attempt to wait", func() bool { return r.guard.Status().Waiting == 1 })
	r.command(t, order, cancelCommand)
	r.sweepOnce(t)
	r.fake.around = nil
	r.setPause(t, false)
	require.NoError(t, r.shared().Sync(t.Context()))
	<-done
	r.requireResult(t, "o1", codeCanceledByRequest)
}

func TestAnAuthorizationDoesNotHideAChargeByHand(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	record := r.record(t, manual(event("o1", cardGood)))
	r.fake.loseReplies(resilience.Confirm)
	require.Equal(t, "wait provider_error", r.try(t.Context(), record))
	r.fake.around = nil
	require.NoError(t, r.Hold(r.deps.DB.DB, []string{"o1"}))
	byHand := r.plant("o1", provider.IntentSucceeded)
	r.requireNeedsAPerson(t, record, deadletter.CauseChargedElsewhere)
	require.Equal(t, "dead_letter charged_elsewhere", r.replay(t, record))

	_, err := r.resolve(t, record, deadletter.Succeeded, byHand)
	require.NoError(t, err)
	r.requireResult(t, "o1", "")
	require.Zero(t, r.fake.count("o1", provider.IntentAuthorized))
}

func TestTwoSweepsServeEveryRefundOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	instances := []*rig{r, start(t, r.deps)}
	ctx, stop := context.WithCancel(t.Context())
	var sweeps, shops sync.WaitGroup
	defer sweeps.Wait()
	defer stop()
	for _, instance := range instances {
		sweeps.Go(func() { instance.sweep(ctx) })
	}
	const orders = 10
	for i := range orders {
		order := r.paid(t, fmt.Sprint("o", i))
		for j := range 4 { // three of them fit
			record := r.commandRecord(t, order, refundOf(fmt.Sprint(i, "-", j), 600))
			shops.Go(func() { assert.NoError(t, instances[j%2].takeCommand(ctx, record)) })
		}
	}
	shops.Wait()
	testenv.Eventually(t, "every refund to end", func() bool {
		open, err := r.ledger.openRefunds(ctx, "", "", 1)
		return err == nil && len(open) == 0
	})
	stop()
	sweeps.Wait()
	require.Len(t, r.operations().refunds, 3*orders)
}

func TestASweepThatCouldNotRenewItsLeaseLooksAgainBeforeItSends(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	r.command(t, r.paid(t, "o1"), refundOf("r1", 600))
	var lists, listsBeforeSend atomic.Int64
	r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op == resilience.Refund {
			listsBeforeSend.CompareAndSwap(0, lists.Load())
		}
		if op == resilience.ListRefunds && lists.Add(1) == 1 { // another process could send the refund meanwhile
			assert.NoError(t, r.deps.DB.Exec(`ALTER TABLE payment_watches RENAME TO away`).Error)
			time.Sleep(leaseLength)
			assert.NoError(t, r.deps.DB.Exec(`ALTER TABLE away RENAME TO payment_watches`).Error)
		}
		return do()
	}
	ctx, stop := context.WithCancel(t.Context())
	var sweep sync.WaitGroup
	defer sweep.Wait()
	defer stop()
	sweep.Go(func() { r.sweep(ctx) })
	testenv.Eventually(t, "the refund to be sent", func() bool { return listsBeforeSend.Load() > 0 })
	require.EqualValues(t, 2, listsBeforeSend.Load())
}
