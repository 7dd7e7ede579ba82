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
	"example.com/payonce/retrytopic"
)

func (r *rig) confirms() int {
	return len(slices.DeleteFunc(r.fake.takeCalls(), func(op operation) bool { return op != opConfirm }))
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
	for range 2 * runLength {
		require.Equal(t, "dead_letter retryable_decline", r.try(t.Context(), record))
	}
	replayed := *record
	replayed.Headers = retrytopic.ReplayHeaders(nil)
	require.Equal(t, "settled", r.replay(t, &replayed))
	testenv.Eventually(t, "the copies see it too", func() bool { return r.try(t.Context(), record) == "settled" })
	require.Equal(t, "dead_letter conflict", r.try(t.Context(), on(record.Topic, r.record(t, event("o1", cardBroken)))))
	r.requireResult(t, "o1", "")
}

func TestEvidenceFromAClockThatWasAheadSpendsNoAttemptInAnOutage(t *testing.T) {
	t.Parallel()
	first := newRig(t)
	ahead := time.Now().Add(time.Hour).UnixMilli()
	require.NoError(t, first.deps.DB.Exec(`UPDATE payment_evidence SET create_ms = ?, confirm_ms = ?`, ahead, ahead).Error)
	r := start(t, first.deps)
	r.failOn(opConfirm, errNoAnswer)
	record := r.record(t, event("o1", cardGood))
	for range 3 {
		require.Equal(t, "wait provider_error", r.try(t.Context(), record))
		require.NoError(t, r.syncControl(t.Context()))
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
		other.gate.now = func() time.Time { return time.Now().Add(skew) }
		payElsewhere := func(id string) {
			r.fake.around = nil
			require.Equal(t, "settled", other.try(t.Context(), r.record(t, event(id, cardGood))))
			require.NoError(t, other.syncControl(t.Context()))
			require.NoError(t, r.syncControl(t.Context()))
			r.failOn(opConfirm, errNoAnswer)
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
		limit       func(*throttle, time.Time)
		size, waits int
	}{
		"a set limit":     {func(t *throttle, _ time.Time) { t.ceiling = 20 }, 0, 2},
		"a learned limit": {func(t *throttle, now time.Time) { t.limited(now, now) }, 0, 2},
		"large records":   {func(t *throttle, _ time.Time) { t.ceiling = 20 }, 1 << 17, 1},
		"no limit":        {func(*throttle, time.Time) {}, 0, 5},
	} {
		r := newRig(t, func(deps *Deps) { deps.Tuning.MaxInFlight, deps.Tuning.MaxHeldBytes = 16, 1<<20 })
		r.gate.update(func(now time.Time) {
			r.gate.paused = true
			c.limit(&r.gate.throttle, now)
		})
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
		testenv.Eventually(t, "each replay waits or is deferred", func() bool { return r.gate.status().waiting+int(deferred.Load()) == 5 })
		require.Equal(t, c.waits, r.gate.status().waiting, name)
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
