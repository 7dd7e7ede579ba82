package payment

import (
	"context"
	"crypto/rand"
	"slices"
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
	"example.com/payonce/services/payment/internal/resilience"
)

func (r *rig) confirms() int {
	return len(slices.DeleteFunc(r.fake.takeCalls(), func(op resilience.Operation) bool { return op != resilience.Confirm }))
}

func TestCopiesOfAnOrderShareItsAttempts(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	record := r.record(t, event("o1", cardBroken))
	record.Key = nil // so nothing in Kafka keeps the copies apart
	tryCopies := func(topic string, want ...string) {
		var copies sync.WaitGroup
		for range 10 {
			copies.Go(func() { assert.Contains(t, want, r.try(t.Context(), on(topic, record))) })
		}
		copies.Wait()
		require.Equal(t, 1, r.confirms(), topic)
	}
	const retried, held = "retry retryable_decline", "dead_letter retryable_decline"
	tryCopies(kafka.OrdersTopic, retried)
	tryCopies(kafka.RetryTopic(0), retried)
	require.Equal(t, retried, r.try(t.Context(), record), "a late copy")
	tryCopies(kafka.RetryTopic(1), retried, held)

	// A replay gets its attempts afresh, whichever copy its letter was made from.
	for range 2 {
		require.NoError(t, r.Release(r.deps.DB.DB, []string{"o1"}))
		record.Headers = retrytopic.ReplayHeaders(nil)
		tryCopies(kafka.RetryTopic(0), retried)
		tryCopies(kafka.RetryTopic(1), retried, held)
	}
}

func TestALongRunOfCopiesHidesNoConflictAndNoReplay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	record := on(kafka.RetryTopic(0), r.exhaust(t, "o1"))
	for range 2 * cacheAfter {
		require.Equal(t, "dead_letter retryable_decline", r.try(t.Context(), record))
	}
	replayed := *record
	replayed.Headers = retrytopic.ReplayHeaders(nil)
	require.Equal(t, "settled", r.replay(t, &replayed))
	testenv.Eventually(t, "the copies see it too", func() bool { return r.try(t.Context(), record) == "settled" })
	require.Equal(t, "dead_letter conflict", r.try(t.Context(), on(record.Topic, r.record(t, event("o1", cardBroken)))))
	r.requireResult(t, "o1", "")
}

func TestAResponseTimeFromAClockThatWasAheadSpendsNoAttemptInAnOutage(t *testing.T) {
	t.Parallel()
	first := newRig(t)
	ahead := time.Now().Add(time.Hour).UnixMilli()
	require.NoError(t, first.deps.DB.Exec(`UPDATE payment_evidence SET create_ms = ?, confirm_ms = ?`, ahead, ahead).Error)
	r := start(t, first.deps)
	r.failOn(resilience.Confirm, errNoAnswer)
	record := r.record(t, event("o1", cardGood))
	for range 3 {
		require.Equal(t, "wait provider_error", r.try(t.Context(), record))
		require.NoError(t, r.shared().Sync(t.Context()))
	}
	var stored int64
	require.NoError(t, r.deps.DB.Raw(`SELECT confirm_ms FROM payment_evidence`).Scan(&stored).Error)
	require.Less(t, stored, ahead, "it would count once its time had come")
}

func TestInstancesWhoseClocksDifferTellAnOutageFromAPaymentsOwnFault(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		r := newRig(t)
		other := start(t, r.deps)
		other.setGuard(resilience.Config{Now: func() time.Time { return time.Now().Add(skew) }})
		payElsewhere := func(id string) {
			r.fake.around = nil
			require.Equal(t, "settled", other.try(t.Context(), r.record(t, event(id, cardGood))))
			require.NoError(t, other.shared().Sync(t.Context()))
			require.NoError(t, r.shared().Sync(t.Context()))
			r.failOn(resilience.Confirm, errNoAnswer)
		}
		payElsewhere("before")
		record := r.record(t, event("o1", cardGood))
		for range 3 {
			require.Equal(t, "wait provider_error", r.try(t.Context(), record), skew)
		}
		testenv.Eventually(t, "other payments show that the fault is this one's", func() bool {
			payElsewhere(rand.Text())
			return r.try(t.Context(), record) == "retry provider_error"
		})
	}
}

func TestReplaysThatWouldCrowdOutLiveRetriesAreTurnedAway(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rate        float64
		got429      bool
		size, waits int
	}{
		"a set limit":     {20, false, 0, 2},
		"a learned limit": {0, true, 0, 2},
		"large records":   {20, false, 1 << 17, 1},
		"no limit":        {0, false, 0, 5},
	} {
		r := newRig(t, func(deps *Deps) { deps.Tuning.MaxInFlight, deps.Tuning.MaxHeldBytes = 16, 1<<20 })
		r.setGuard(resilience.Config{Rate: c.rate})
		if c.got429 {
			r.failOn(resilience.Retrieve, provider.ErrRateLimited)
			_, err := r.guardedProvider(resilience.Request{}).Retrieve(t.Context(), "pi_1")
			require.ErrorIs(t, err, provider.ErrRateLimited)
		}
		r.pause(t)
		ctx, stop := context.WithCancel(t.Context())
		var deferred atomic.Int64
		var replays sync.WaitGroup
		for range 5 {
			record := on(kafka.RetryTopic(0), r.record(t, event(rand.Text(), cardGood)))
			record.Headers = retrytopic.ReplayHeaders([]kgo.RecordHeader{{Key: "padding", Value: make([]byte, c.size)}})
			replays.Go(func() {
				if r.try(ctx, record) == "dead_letter replay_deferred" {
					deferred.Add(1)
				}
			})
		}
		testenv.Eventually(t, "each replay waits or is deferred", func() bool { return r.guard.Status().Waiting+int(deferred.Load()) == 5 })
		require.Equal(t, c.waits, r.guard.Status().Waiting, name)
		stop()
		replays.Wait()
		var marked int64
		require.NoError(t, r.deps.DB.Raw(`SELECT count(*) FROM payments WHERE hold <> '' OR setbacks <> ''`).Scan(&marked).Error)
		require.Zero(t, marked, name)
	}
}

// A hold with that cause would send each resend back as deferred, to be sent again without end.
func TestADeferredReplayWhoseLetterIsCutDownIsNotHeld(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	record := on(kafka.RetryTopic(0), r.exhaust(t, "o1"))
	record.Headers = retrytopic.ReplayHeaders(nil)
	require.NoError(t, r.Release(r.deps.DB.DB, []string{"o1"}))

	var err error
	record.Key, record.Value, err = r.Salvage(t.Context(), record, deadletter.CauseDeferred)
	require.NoError(t, err)
	require.Equal(t, "settled", r.try(t.Context(), record))
}
