package payment

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

// stallCharges lets every charge time out. It returns the first, which is still on its way.
func (r *rig) stallCharges() (first *func() (provider.Intent, error)) {
	first = new(func() (provider.Intent, error))
	r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op != resilience.Confirm {
			return do()
		}
		if *first == nil {
			*first = do
		}
		return provider.Intent{}, context.DeadlineExceeded
	}
	return first
}

func TestASlowChargeInOneCallIsNeverFailedAndThenCharged(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]time.Duration{"no keys": 0, "keys": day} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, withOneCall(keys))
			order := event("o1", cardGood)
			record, slow := r.record(t, order), r.stallCharges()
			require.Equal(t, "wait provider_timeout", r.try(t.Context(), record))
			r.pass(keys / 2)
			require.Equal(t, "retry unknown_charge", r.try(t.Context(), on(kafka.RetryTopic(1), record)))
			require.True(t, r.doubted(t, record))

			r.requireNeedsAPerson(t, record, deadletter.CauseUnknownCharge)
			r.command(t, order, cancelCommand)
			r.sweepFor(t, 30*time.Second)
			require.Empty(t, r.results(t, "o1"))

			_, _ = (*slow)()
			requireOutcome(t, deadletter.Succeeded, r.Cancel, record)
			r.requireResult(t, "o1", "")
			require.NotNil(t, r.fake.intents[r.results(t, "o1")[0].ProviderRef], "the charge's id is the provider_ref")
		})
	}
}

func TestOnlyAPersonFailsAnUnansweredCharge(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOneCall(0))
	record := r.record(t, event("o1", cardGood))
	r.stallCharges()
	require.Equal(t, "wait provider_timeout", r.try(t.Context(), record))
	r.fake.around = nil
	require.Equal(t, "retry unknown_charge", r.try(t.Context(), record), "with no keys, it is never sent again")
	_, err := r.resolve(t, record, deadletter.Failed, "")
	require.NoError(t, err)
	r.requireResult(t, "o1", codeDiscarded)
}

func TestAChargeInOneCallTakesANewKeyAfterADecline(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOneCall(day))
	record := r.record(t, event("o1", cardBroken))
	require.Equal(t, "retry retryable_decline", r.try(t.Context(), record))
	r.deps.Provider.(*oneCallProvider).healed = true
	r.fake.takeCalls()
	require.Equal(t, "settled", r.try(t.Context(), on(kafka.RetryTopic(0), record)))
	require.Equal(t, []resilience.Operation{resilience.Search, resilience.Confirm}, r.fake.takeCalls())
	r.requireResult(t, "o1", "")

	require.Equal(t, "settled", r.try(t.Context(), r.record(t, event("declined", cardDeclined))))
	r.requireResult(t, "declined", "insufficient_funds")
	r.plant("by hand", provider.IntentSucceeded)
	require.Equal(t, "dead_letter charged_elsewhere", r.try(t.Context(), r.record(t, event("by hand", cardGood))))

	r.emptyLedger(t)
	clear(r.deps.Provider.(*oneCallProvider).answers)
	require.Equal(t, "settled", r.try(t.Context(), record))
	require.Equal(t, 1, r.fake.charges("o1"))
}

func TestAnAuthorizerLeavesNoFundsHeld(t *testing.T) {
	t.Parallel()
	r := newRig(t, withAuthorizer)
	r.deps.Provider.(*authorizingProvider).declines = 1
	record := r.record(t, event("declined once", cardGood))
	require.Equal(t, "retry retryable_decline", r.try(t.Context(), record))
	require.Equal(t, "settled", r.try(t.Context(), on(kafka.RetryTopic(0), record)))
	r.requireResult(t, "declined once", "")

	r.fake.takeCalls()
	requireOutcome(t, deadletter.Failed, r.Cancel, r.record(t, event("never tried", cardGood)))
	require.NotContains(t, r.fake.takeCalls(), resilience.Create)

	r.fake.keys = nil
	for id, end := range map[string]string{"tried again": "", "discarded": codeDiscarded} {
		record = r.record(t, event(id, cardGood))
		r.fake.loseReplies(resilience.Create)
		require.Equal(t, "wait provider_error", r.try(t.Context(), record))
		if r.fake.around = nil; end == "" {
			require.Equal(t, "settled", r.try(t.Context(), record))
		} else {
			requireOutcome(t, deadletter.Failed, r.Cancel, record)
		}
		r.requireResult(t, id, end)
		require.Zero(t, r.fake.count(id, provider.IntentOpen), id)
	}

	// The order is discarded while its authorization is on its way.
	record = r.record(t, event("overtaken", cardGood))
	r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op == resilience.Create {
			requireOutcome(t, deadletter.Failed, r.Cancel, record)
		}
		return do()
	}
	require.Equal(t, "settled", r.try(t.Context(), record))
	require.Equal(t, 1, r.fake.count("overtaken", provider.IntentCanceled))
}

func TestAnAuthorizationThatACancelOvertookIsVoidedAfterItsLostReply(t *testing.T) {
	t.Parallel()
	r := newRig(t, withAuthorizer)
	r.paid(t, "first")
	order := event("o1", cardGood)
	r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op != resilience.Create {
			return do()
		}
		r.command(t, order, cancelCommand)
		r.sweepOnce(t)
		_, _ = do()
		return provider.Intent{}, errNoAnswer
	}
	r.try(t.Context(), r.record(t, order))
	r.fake.around = nil
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, order)))
	r.sweepFor(t, day)
	r.requireResult(t, "o1", codeCanceledByRequest)
	require.Zero(t, r.fake.count("o1", provider.IntentOpen))
}

func TestAnAuthorizationIsUsedIfItLeavesNoFundsForAnother(t *testing.T) {
	t.Parallel()
	r := newRig(t, withAuthorizer)
	r.paid(t, "first")
	r.fake.keys = nil
	record := r.record(t, event("o1", cardGood))
	r.fake.loseReplies(resilience.Create)
	require.Equal(t, "wait provider_error", r.try(t.Context(), record))
	r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op == resilience.Create { // the first hold has used the funds up
			return provider.Intent{}, &provider.Decline{Code: "insufficient_funds"}
		}
		return do()
	}
	require.Equal(t, "settled", r.try(t.Context(), record))
	r.requireResult(t, "o1", "")
}

// plainAuthorizer is no Finder.
type plainAuthorizer struct{ *fakeProvider }

func (plainAuthorizer) CreateAuthorizes() {}

func TestAnAuthorizationThatCannotBeSearchedForIsVoidedByItsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(d *Deps) { d.Provider = plainAuthorizer{&fakeProvider{keys: map[string]fakeKey{}}} })
	order := event("o1", cardGood)
	r.fake.loseReplies(resilience.Create)
	require.Equal(t, "wait provider_error", r.try(t.Context(), r.record(t, order)))
	r.fake.around = nil
	r.command(t, order, cancelCommand)
	r.sweepFor(t, day)
	r.requireResult(t, "o1", codeCanceledByRequest)
	require.Zero(t, r.fake.count("o1", provider.IntentOpen))
}

func TestAnOrderThatARecoveryCannotFailEndsAsALetter(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOneCall(day))
	duplicate, canceled := event("duplicate", cardGood), event("canceled", cardGood)
	require.NoError(t, r.Recovery().Restore(t.Context(), []recovery.Repair{
		{Order: recovery.Order{OrderCreated: duplicate}, Amendment: &recovery.Amendment{ChargeSent: time.Now()}},
		{Order: recovery.Order{OrderCreated: canceled}, Amendment: &recovery.Amendment{ChargeSent: time.Now(), Cancel: true}},
	}))
	_, err := r.Recovery().FailDuplicate(t.Context(), recovery.Order{OrderCreated: duplicate})
	require.ErrorIs(t, err, recovery.ErrUndecided)

	r.sweepOnce(t)
	var resent []string
	require.NoError(t, r.deps.DB.Raw(`SELECT key FROM payment_outbox WHERE topic = ?`, kafka.RetryTopic(0)).Scan(&resent).Error)
	require.Equal(t, []string{"canceled"}, resent)
	for _, order := range []schemas.OrderCreated{duplicate, canceled} {
		require.Equal(t, "retry unknown_charge", r.try(t.Context(), r.record(t, order)))
		require.Zero(t, r.fake.charges(order.OrderID))
	}
}
