package payment

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/services/payment/internal/resilience"
)

func requireOutcome(
	t *testing.T, want deadletter.Outcome, operate func(context.Context, *kgo.Record) (deadletter.Outcome, error), record *kgo.Record,
) {
	t.Helper()
	outcome, err := operate(t.Context(), record)
	require.NoError(t, err)
	require.Equal(t, want, outcome)
}

func TestDeadLettersAreSettledDuringAPauseWithTheBreakerOpen(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	unseen, broken := r.record(t, event("unseen", cardGood)), r.record(t, event("broken", cardBroken))
	slow, lost := r.record(t, event("slow", cardSlow)), r.record(t, event("lost", cardGood))
	require.Equal(t, "retry retryable_decline", r.try(t.Context(), broken))
	require.Equal(t, "waiting", r.try(t.Context(), slow))
	r.fake.loseReplies(resilience.Confirm)
	require.Equal(t, "wait provider_error", r.try(t.Context(), lost))
	inDoubt := func(record *kgo.Record) bool {
		summary, err := r.Describe(t.Context(), record)
		require.NoError(t, err)
		return summary.InDoubt
	}
	require.Equal(t, []bool{false, false, false, true}, []bool{inDoubt(unseen), inDoubt(broken), inDoubt(slow), inDoubt(lost)})

	r.failOn(resilience.Create, errNoAnswer)
	for _, id := range []string{"a", "b", "c", "d", "e"} {
		require.Equal(t, "wait provider_error", r.try(t.Context(), r.record(t, event(id, cardGood))))
	}
	r.pause(t)
	testenv.Eventually(t, "the breaker to open", func() bool { return r.guard.Status().Breaker == resilience.BreakerOpen })
	r.fake.loseReplies(resilience.Confirm)
	r.fake.takeCalls()

	requireOutcome(t, deadletter.Unsettled, r.LookUp, unseen)
	requireOutcome(t, deadletter.Failed, r.Cancel, unseen)
	requireOutcome(t, deadletter.Unsettled, r.LookUp, broken)
	requireOutcome(t, deadletter.Failed, r.Cancel, broken)
	requireOutcome(t, deadletter.Unsettled, r.Cancel, slow)
	r.fake.land()
	requireOutcome(t, deadletter.Succeeded, r.Cancel, slow)
	requireOutcome(t, deadletter.Succeeded, r.LookUp, lost)

	require.Equal(t, []resilience.Operation{resilience.Create, resilience.Cancel, resilience.Retrieve, resilience.Retrieve, resilience.Cancel, resilience.Retrieve, resilience.Retrieve, resilience.Retrieve}, r.fake.takeCalls())
	for id, code := range map[string]string{"unseen": codeDiscarded, "broken": codeDiscarded, "slow": "", "lost": ""} {
		r.requireResult(t, id, code)
	}
	require.False(t, inDoubt(lost))
}

func TestAChargeThatLeftNoTraceStaysInDoubtWhileItsIntentCannotBeRead(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		declinedBefore bool
		failure        error
		want           string
	}{
		"in an outage":   {false, errNoAnswer, "wait provider_error"},
		"as it moves on": {true, provider.ErrBusy, "retry provider_busy"},
	} {
		r := newRig(t)
		record := r.record(t, event("o1", cardGood))
		interceptWith := func(intercepted resilience.Operation, instead func(do func() (provider.Intent, error)) error) {
			r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
				if op == intercepted {
					return provider.Intent{}, instead(do)
				}
				return do()
			}
		}
		if c.declinedBefore {
			interceptWith(resilience.Confirm, func(func() (provider.Intent, error)) error {
				return &provider.Decline{Code: "processing_error", Retryable: true}
			})
			require.Equal(t, "retry retryable_decline", r.try(t.Context(), record))
			record.Topic = "payment-retry-0"
		}
		alive, die := context.WithCancel(t.Context())
		interceptWith(resilience.Confirm, func(do func() (provider.Intent, error)) error {
			_, _ = do()
			die()
			return errNoAnswer
		})
		require.Equal(t, "wait interrupted", r.try(alive, record))
		require.Equal(t, 1, r.fake.charges("o1"))

		interceptWith(resilience.Retrieve, func(func() (provider.Intent, error)) error { return c.failure })
		require.Equal(t, c.want, r.try(t.Context(), record))
		summary, err := r.Describe(t.Context(), record)
		require.NoError(t, err)
		require.True(t, summary.InDoubt, name)
	}
}

func TestADiscardWaitsForItsShareOfTheRateLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	record := r.record(t, event("o1", cardBroken))
	require.Equal(t, "retry retryable_decline", r.try(t.Context(), record))
	// The discard's second call is due after 2.5 s, which is further ahead than a call may be booked.
	r.setGuard(resilience.Config{Rate: 100, ReplayShare: 0.004})
	requireOutcome(t, deadletter.Failed, r.Cancel, record)
}

func TestAPauseHoldsEveryInstanceUntilItIsLifted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	running := start(t, r.deps)
	var state charging
	require.Equal(t, http.StatusOK, r.request(t, "GET", "/v1/charging", "", &state))
	require.Equal(t, charging{Version: "0", Provider: resilience.ProviderHealth{State: resilience.ProviderUnknown}, Breaker: resilience.BreakerClosed}, state)

	require.Equal(t, http.StatusOK, r.request(t, "PUT", "/v1/charging", `{"paused":true,"by":"on-call","reason":"wrong prices"}`, &state))
	require.NotNil(t, state.Since)
	require.Equal(t, charging{
		Paused: true, By: "on-call", Reason: "wrong prices", Since: state.Since, Version: state.Version,
		Provider: resilience.ProviderHealth{State: resilience.ProviderUnknown}, Breaker: resilience.BreakerClosed,
	}, state)
	require.NoError(t, running.shared().Sync(t.Context()))

	instances := map[string]*rig{"same": r, "running": running, "started later": start(t, r.deps)}
	done := make(chan string, len(instances))
	for id, instance := range instances {
		record := r.record(t, event(id, cardGood))
		go func() { done <- instance.try(t.Context(), record) }()
		testenv.Eventually(t, "the payment waits", func() bool { return instance.guard.Status().Waiting == 1 })
	}
	require.Empty(t, r.fake.takeCalls())

	require.Equal(t, http.StatusOK, r.request(t, "PUT", "/v1/charging", `{"paused":false}`, nil))
	for _, instance := range instances {
		require.NoError(t, instance.shared().Sync(t.Context()))
		require.Equal(t, "settled", <-done)
	}
}

func TestABadPauseRequestNamesItsField(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for field, body := range map[string]string{
		"paused":     `{"by":"on-call"}`,
		"if_version": `{"paused":true,"if_version":" "}`,
		"by":         `{"paused":true,"by":"` + strings.Repeat("x", 256) + `"}`,
		"reason":     `{"paused":true,"reason":"` + strings.Repeat("x", 1001) + `"}`,
	} {
		var problem httpserve.Problem
		require.Equal(t, http.StatusUnprocessableEntity, r.request(t, "PUT", "/v1/charging", body, &problem))
		require.Equal(t, field, problem.Field)
	}
	require.False(t, r.guard.Status().Paused)
}

func TestInstancesShareTheProvidersLastResponse(t *testing.T) {
	t.Parallel()
	busy := newRig(t)
	idle := start(t, busy.deps)
	require.Equal(t, "settled", busy.try(t.Context(), busy.record(t, event("o1", cardGood))))
	require.NoError(t, busy.shared().Sync(t.Context()))
	require.NoError(t, idle.shared().Sync(t.Context()))
	seen, learned := busy.guard.Status().LastResponse.Confirm, idle.guard.Status().LastResponse.Confirm
	require.WithinRange(t, learned, seen.Add(-time.Minute), seen)
}

func TestAPaymentsDetailTellsEachAttemptAndStaysBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tell := func(id string) (s paymentDetail, lines []string) {
		require.Equal(t, http.StatusOK, r.request(t, "GET", "/v1/payments/"+id, "", &s))
		for _, attempt := range s.Attempts {
			require.False(t, attempt.At.IsZero())
			lines = append(lines, string(attempt.Kind)+" on "+attempt.Topic+": "+attempt.Answer)
		}
		return s, lines
	}

	r.try(t.Context(), r.record(t, event("clean", cardGood)))
	s, lines := tell("clean")
	require.Equal(t, []string{"try on orders: succeeded"}, lines)
	require.Equal(t, statusPaid, s.Status)
	require.Equal(t, r.results(t, "clean")[0].ProviderRef, s.IntentID)

	broken := r.record(t, event("broken", cardBroken))
	for range maxFailedAttempts + 5 {
		r.try(t.Context(), broken)
		broken.Topic, broken.Headers = "payment-retry-0", retrytopic.ReplayHeaders(broken.Headers)
	}
	requireOutcome(t, deadletter.Failed, r.Cancel, broken)
	s, lines = tell("broken")
	require.Len(t, lines, maxFailedAttempts+1)
	require.Equal(t, 5, s.Omitted)
	require.Equal(t, "try on orders: confirm: declined: processing_error", lines[0])
	require.Equal(t, "try on payment-retry-0: confirm: declined: processing_error", lines[1])
	require.Equal(t, "discard on payment-dlq: discarded", lines[maxFailedAttempts])

	r.fake.loseReplies(resilience.Create)
	for range 3 {
		r.try(t.Context(), r.record(t, event("outage", cardGood)))
	}
	_, lines = tell("outage")
	require.Equal(t, []string{"try on orders: create: no answer"}, lines)

	for _, id := range []string{"nobody", "%00", "%ff"} {
		require.Equal(t, http.StatusNotFound, r.request(t, "GET", "/v1/payments/"+id, "", nil))
	}
}
