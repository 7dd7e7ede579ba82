package payment

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

func (r *rig) kinds(t *testing.T, orderID string) (kinds []attemptKind) {
	for _, attempt := range r.load(t, orderID).detail().Attempts {
		kinds = append(kinds, attempt.Kind)
	}
	return kinds
}

func TestOnlyAnAttemptToChargeIsATry(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	charged := func(id string) { r.fake.move(id, provider.IntentOpen, provider.IntentSucceeded, "") }

	letter := r.exhaust(t, "too late")
	charged("too late")
	requireOutcome(t, deadletter.Succeeded, r.Cancel, letter)
	require.Equal(t, []attemptKind{kindTry, kindDiscard}, r.kinds(t, "too late"))

	letter = r.exhaust(t, "found")
	charged("found")
	requireOutcome(t, deadletter.Succeeded, r.LookUp, letter)
	require.Equal(t, []attemptKind{kindTry, kindReconcile}, r.kinds(t, "found"))

	_, err := r.resolve(t, r.exhaust(t, "resolved"), deadletter.Failed, "")
	require.NoError(t, err)
	require.Equal(t, []attemptKind{kindTry, kindResolve}, r.kinds(t, "resolved"))

	require.Equal(t, "waiting", r.try(t.Context(), r.record(t, event("debit", cardSlow))))
	r.fake.land()
	r.sweepFor(t, 3*time.Second)
	require.Equal(t, []attemptKind{kindSweep}, r.kinds(t, "debit"))

	order := event("canceled", cardGood)
	r.command(t, order, cancelCommand)
	r.failOn(resilience.Cancel, errNoAnswer)
	r.try(t.Context(), r.record(t, order))
	r.fake.around = nil
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, order)))
	require.Equal(t, []attemptKind{kindCancel, kindCancel}, r.kinds(t, "canceled"))
}

func TestOnlyTriesCountAsOmitted(t *testing.T) {
	t.Parallel()
	var failed failedAttempts
	for _, kind := range []attemptKind{"", "", kindCancel} {
		failed.add(attemptEntry{Kind: kind}, false, true)
	}
	for range maxFailedAttempts {
		failed.add(attemptEntry{Kind: kindCancel}, false, true)
	}
	require.Equal(t, 1, failed.Omitted)
}

func TestAReplayThatFailsAsTheLastTryDidIsATryOfItsOwn(t *testing.T) {
	t.Parallel()
	var failed failedAttempts
	entry := attemptEntry{Topic: kafka.RetryTopic(0), Cause: causeProviderError}
	require.True(t, failed.add(entry, false, false))
	require.False(t, failed.add(entry, false, false), "a try in place")
	failed.Held = true
	require.True(t, failed.add(entry, false, false))
}
