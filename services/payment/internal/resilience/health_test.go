package resilience

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
)

func (w *world) health() (h ProviderHealth) {
	w.guard.update(func(now time.Time) {
		h = sharedHealth{}.merge(w.guard.health, snapshot{NowMs: now.UnixMilli(), asked: now, answered: now}).at(now.UnixMilli())
	})
	return h
}

// requireHealth looks ten times a second.
func (w *world) requireHealth(t *testing.T, want ProviderState, period time.Duration) {
	t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		require.Equal(t, want, w.health().State, "after %s", time.Since(w.began))
	}
}

func TestAnOutageShowsThoughTooFewPaymentsWaitToOpenTheBreaker(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		payments int
		err      error
		ops      []Operation
	}{
		{1, errNoAnswer, nil},
		{3, context.DeadlineExceeded, nil},
		{3, errNoAnswer, []Operation{Confirm}},
		{3, provider.ErrRejected, []Operation{Create}},
		{1, provider.ErrKeyRefused, []Operation{Confirm}},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			simulate(t, 0, func(t *testing.T, w *world) {
				require.Equal(t, ProviderHealth{State: ProviderUnknown}, w.health())
				w.send("before", 1, cardGood)
				time.Sleep(time.Second)
				require.Equal(t, ProviderAnswering, w.health().State)

				w.setFault(failing(c.err, c.ops...))
				began := time.Now()
				w.send("o", c.payments, cardGood)
				time.Sleep(8 * time.Second)
				w.requireHealth(t, ProviderFailing, 3*time.Minute)
				require.Equal(t, BreakerClosed, w.guard.Status().Breaker)
				require.Equal(t, c.err.Error(), w.health().Error)
				require.WithinDuration(t, began, *w.health().Since, 5*time.Second)

				w.setFault(nil)
				healed := time.Now()
				time.Sleep(8 * time.Second)
				w.requireHealth(t, ProviderAnswering, time.Minute)
				time.Sleep(lately)
				require.Equal(t, ProviderHealth{State: ProviderUnknown, Since: w.health().Since}, w.health())
				require.WithinRange(t, *w.health().Since, healed, healed.Add(8*time.Second))
			})
		})
	}
}

func TestOnePoisonPaymentIsNoOutage(t *testing.T) {
	t.Parallel()
	for op, gap := range map[Operation]time.Duration{Confirm: 20 * time.Second, Create: time.Second} {
		simulate(t, 0, func(t *testing.T, w *world) {
			w.setFault(func(called Operation, id string) error {
				if called == op && strings.HasPrefix(id, "poison") {
					return errNoAnswer
				}
				return nil
			})
			w.send("poison", 1, cardGood)
			for i := range 10 {
				w.send(fmt.Sprint("healthy", i), 1, cardGood)
				time.Sleep(100 * time.Millisecond)
				w.requireHealth(t, ProviderAnswering, gap)
			}
		})
	}
}

func TestFailuresThatNobodyRepeatsLeaveTheProviderUnknown(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		for range 2 {
			_, _ = Call(w.ctx, w.guard.NewCaller(Request{Operator: true}), Retrieve, func(context.Context) (any, error) { return nil, errNoAnswer })
		}
		time.Sleep(failingAfter)
		require.Equal(t, ProviderFailing, w.health().State)
		time.Sleep(lately)
		require.Equal(t, ProviderHealth{State: ProviderUnknown}, w.health())
	})
}
