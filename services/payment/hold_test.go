package payment

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/services/payment/internal/resilience"
)

// exhaust has a good card declined on the last retry topic, which holds its order.
func (r *rig) exhaust(t *testing.T, id string) *kgo.Record {
	t.Helper()
	r.failOn(resilience.Confirm, &provider.Decline{Code: "processing_error", Retryable: true})
	defer func() { r.fake.around = nil }()
	record := r.record(t, event(id, cardGood))
	last := *record
	last.Topic = kafka.RetryTopic(1)
	require.Equal(t, "retry retryable_decline", r.try(t.Context(), &last))
	return record
}

func (r *rig) replay(t *testing.T, record *kgo.Record) string {
	t.Helper()
	require.NoError(t, r.Release(r.deps.DB.DB, []string{string(record.Key)}))
	return r.try(t.Context(), record)
}

// resolve is for a person who has read the order's latest failure.
func (r *rig) resolve(t *testing.T, record *kgo.Record, outcome deadletter.Outcome, ref string) (deadletter.Outcome, error) {
	p, _, err := r.ledger.find(t.Context(), string(record.Key))
	require.NoError(t, err)
	return r.Resolve(t.Context(), record, deadletter.Resolution{Outcome: outcome, Ref: ref, Shown: p.failedAttempts().last().Answer})
}

func (r *rig) requireNeedsAPerson(t *testing.T, record *kgo.Record, cause string) {
	t.Helper()
	for _, operate := range []func(context.Context, *kgo.Record) (deadletter.Outcome, error){r.LookUp, r.Cancel} {
		_, err := operate(t.Context(), record)
		route, got := retrytopic.Classify(err)
		require.Equal(t, []any{retrytopic.RouteDeadLetter, cause}, []any{route, got}, err)
	}
	require.Empty(t, r.results(t, string(record.Key)))
}

func TestAnOrderWhoseRetriesRanOutIsChargedOnlyByAReplay(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	record := r.exhaust(t, "o1")
	r.fake.takeCalls()
	oldReplay := *record
	oldReplay.Headers = retrytopic.ReplayHeaders(nil)
	for _, rewound := range []*kgo.Record{record, &oldReplay} {
		require.Equal(t, "dead_letter retryable_decline", r.try(t.Context(), rewound))
	}
	require.Empty(t, r.fake.takeCalls())

	require.NoError(t, r.Release(r.deps.DB.DB, []string{"o1"}))
	require.NoError(t, Hold(r.deps.DB.DB, []string{"o1"}), "a late copy reaches the dead letters")
	require.Equal(t, "settled", r.try(t.Context(), record))
	r.requireResult(t, "o1", "")

	require.Equal(t, "retry retryable_decline", r.try(t.Context(), r.record(t, event("unmarked", cardBroken))))
	require.NoError(t, Hold(r.deps.DB.DB, []string{"unmarked"}))
	require.Equal(t, "dead_letter held", r.try(t.Context(), r.record(t, event("unmarked", cardBroken))))

	ended, err := r.Ended(t.Context(), []string{"o1", "unmarked", "unknown"})
	require.NoError(t, err)
	require.Equal(t, map[string]deadletter.Outcome{"o1": deadletter.Succeeded}, ended)
}

func TestAChargeMadeByHandWaitsForAPerson(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	held := func(id string) (*kgo.Record, string) {
		record := r.exhaust(t, id)
		byHand := r.plant(id, provider.IntentSucceeded)
		r.requireNeedsAPerson(t, record, deadletter.CauseChargedElsewhere)
		require.Equal(t, "dead_letter charged_elsewhere", r.replay(t, record))
		summary, err := r.Describe(t.Context(), record)
		require.NoError(t, err)
		require.True(t, summary.InDoubt)
		require.Equal(t, 1, r.fake.charges(id))
		return record, byHand
	}

	record, byHand := held("paid")
	for _, wrong := range []string{
		"", "pi_mistyped", r.plant("paid", provider.IntentOpen), r.plant("another order", provider.IntentSucceeded),
		r.plant("", provider.IntentSucceeded, func(i *provider.Intent) { i.Amount++ }),
		r.plant("", provider.IntentSucceeded, func(i *provider.Intent) { i.Deployment = "staging" }),
	} {
		_, err := r.resolve(t, record, deadletter.Succeeded, wrong)
		require.ErrorIs(t, err, deadletter.ErrContradicted, wrong)
	}
	outcome, err := r.resolve(t, record, deadletter.Succeeded, byHand)
	require.NoError(t, err)
	require.Equal(t, deadletter.Succeeded, outcome)
	r.requireResult(t, "paid", "")
	require.Equal(t, byHand, r.results(t, "paid")[0].ProviderRef)

	record, _ = held("failed")
	outcome, err = r.resolve(t, record, deadletter.Failed, "")
	require.NoError(t, err)
	require.Equal(t, deadletter.Failed, outcome)
	require.Zero(t, r.fake.count("failed", provider.IntentOpen))

	record, byHand = held("unrelated")
	_, err = r.resolve(t, record, deadletter.Unrelated, "pi_mistyped")
	require.ErrorIs(t, err, deadletter.ErrContradicted)
	outcome, err = r.resolve(t, record, deadletter.Unrelated, byHand)
	require.NoError(t, err)
	require.Equal(t, deadletter.Unsettled, outcome)
	require.Equal(t, "dead_letter charged_elsewhere", r.try(t.Context(), record), "it still takes a replay")
	require.Equal(t, "settled", r.replay(t, record))
	require.NotEqual(t, byHand, r.results(t, "unrelated")[0].ProviderRef)
}

func TestAPersonsWordCoversNoChargeThatTheyWereNotShown(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	record := r.exhaust(t, "o1")
	r.plant("o1", provider.IntentSucceeded)
	require.Equal(t, "dead_letter charged_elsewhere", r.replay(t, record))
	later := r.plant("o1", provider.IntentSucceeded)
	for _, word := range []deadletter.Outcome{deadletter.Failed, deadletter.Unrelated} {
		_, err := r.resolve(t, record, word, "")
		require.ErrorContains(t, err, later)
	}
	require.Empty(t, r.results(t, "o1"))
	require.Equal(t, "dead_letter charged_elsewhere", r.replay(t, record))
}

func TestAnOrderPaidByAnUnlabelledChargeIsNotChargedAfterALoss(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	record := r.exhaust(t, "o1")
	byHand := r.plant("", provider.IntentSucceeded)
	outcome, err := r.resolve(t, record, deadletter.Succeeded, byHand)
	require.NoError(t, err)
	require.Equal(t, deadletter.Succeeded, outcome)
	_, err = r.resolve(t, r.exhaust(t, "o2"), deadletter.Succeeded, byHand)
	require.ErrorContains(t, err, `belongs to order "o1"`)

	r.emptyLedger(t)
	require.Equal(t, "dead_letter charged_elsewhere", r.try(t.Context(), record))
	require.Zero(t, r.fake.charges("o1"))
}

func TestOnlyAPersonEndsAPaymentWhoseIntentTheProviderDoesNotKnow(t *testing.T) {
	t.Parallel()
	for _, adjust := range []func(*Deps){withFullProvider, func(*Deps) {}} {
		r := newRig(t, adjust)
		paid, failed := r.exhaust(t, "paid"), r.exhaust(t, "failed")
		p, _, err := r.ledger.find(t.Context(), "paid")
		require.NoError(t, err)
		clear(r.fake.intents)
		r.fake.forgetKeys()
		r.requireNeedsAPerson(t, failed, deadletter.CauseUnknownIntent)
		require.Equal(t, "retry unknown_intent", r.replay(t, failed))
		_, err = r.resolve(t, failed, deadletter.Unrelated, "")
		require.ErrorIs(t, err, deadletter.ErrContradicted)

		r.failOn(resilience.Retrieve, errNoAnswer)
		_, err = r.resolve(t, failed, deadletter.Failed, "")
		require.ErrorIs(t, err, errNoAnswer, "an outage is not a provider that has forgotten")
		r.fake.around = nil

		_, err = r.resolve(t, failed, deadletter.Failed, "")
		require.NoError(t, err)
		r.requireResult(t, "failed", codeDiscarded)
		outcome, err := r.resolve(t, paid, deadletter.Succeeded, p.IntentID)
		require.NoError(t, err)
		require.Equal(t, deadletter.Succeeded, outcome)
	}
}

func TestAPersonsWordDoesNotFailAChargedOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	record := r.record(t, event("o1", cardSlow))
	require.Equal(t, "waiting", r.try(t.Context(), record))
	_, err := r.resolve(t, record, deadletter.Failed, "")
	require.ErrorIs(t, err, deadletter.ErrContradicted)
	r.fake.land()
	outcome, err := r.resolve(t, record, deadletter.Failed, "")
	require.NoError(t, err)
	require.Equal(t, deadletter.Succeeded, outcome)
}

func TestAChargeThatIsDeclinedAfterProcessingFailsWithNoOperator(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	for code, after := range map[string]provider.Intent{
		"insufficient_funds": {DeclineCode: "insufficient_funds"}, "processing_error": {LastError: "processing_error"}, codeDeclined: {},
	} {
		record := r.record(t, event(code, cardSlow))
		require.Equal(t, "waiting", r.try(t.Context(), record))
		requireOutcome(t, deadletter.Unsettled, r.LookUp, record)
		for _, intent := range r.fake.intents {
			if intent.OrderID == code {
				intent.State, intent.DeclineCode, intent.LastError = provider.IntentOpen, after.DeclineCode, after.LastError
			}
		}
		requireOutcome(t, deadletter.Failed, r.LookUp, record)
		r.requireResult(t, code, code)
	}
}
