package resilience

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"example.com/payonce/provider"
)

// limitTo has the provider take that many calls a second, and counts its 429s.
func (w *world) limitTo(perSecond int) (refused func() int) {
	limiter, count := rate.NewLimiter(rate.Limit(perSecond), perSecond), 0
	w.setFault(func(Operation, string) error {
		if limiter.Allow() {
			return nil
		}
		count++
		return provider.ErrRateLimited
	})
	return func() int {
		w.mu.Lock()
		defer w.mu.Unlock()
		return count
	}
}

// resumeBacklog lets 3,000 payments loose on a provider that takes 25 calls a second.
func (w *world) resumeBacklog() (refused func() int) {
	refused = w.limitTo(25)
	w.guard.update(func(time.Time) { w.guard.paused = true })
	w.send("o", 3000, cardGood)
	time.Sleep(time.Minute)
	w.guard.update(func(time.Time) { w.guard.paused = false })
	return refused
}

func TestABacklogFindsAnUnknownRateLimitWithFew429s(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		refused := w.resumeBacklog()
		_, paid := w.after(260 * time.Second) // at best it takes 240 s
		t.Log(refused(), "calls were refused")
		require.Len(t, paid, 3000)
		require.Less(t, refused(), 100)
	})
}

// A whole round of calls goes out before the first 429 is back. They must not pass for calls that the provider took.
func TestSlow429sLowerTheFirstGuessAtTheLimit(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.latency = 400 * time.Millisecond
		refused := w.resumeBacklog()
		time.Sleep(10 * time.Second)
		t.Log(refused(), "calls were refused")
		require.Less(t, refused(), 250)
		_, paid := w.after(250 * time.Second)
		require.Len(t, paid, 3000)
	})
}

func TestAConfiguredRateDrawsNo429s(t *testing.T) {
	t.Parallel()
	simulate(t, 25, func(t *testing.T, w *world) {
		refused := w.limitTo(25)
		w.send("o", 1000, cardGood)
		_, paid := w.after(81 * time.Second)
		require.Len(t, paid, 1000)
		require.Zero(t, refused())
	})
}

func TestSlowStartSoonLetsABurstThrough(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.send("o", 1000, cardGood)
		_, paid := w.after(500 * time.Millisecond)
		require.Len(t, paid, 1000)
	})
}

func TestARetryAfterIsHeededUpToABound(t *testing.T) {
	t.Parallel()
	for asked, kept := range map[time.Duration]time.Duration{7 * time.Second: 7 * time.Second, 24 * time.Hour: provider.MaxRetryAfter} {
		simulate(t, 10, func(t *testing.T, w *world) {
			w.send("o", 50, cardGood)
			time.Sleep(time.Second)
			w.setFault(failing(&provider.RetryAfterError{Wait: asked, Err: provider.ErrRateLimited}))
			time.Sleep(200 * time.Millisecond)
			w.setFault(nil)
			_, paid := w.after(kept + 20*time.Second)
			calls, _ := w.callsBetween(1200*time.Millisecond, time.Second+kept, "")
			require.Zero(t, calls)
			require.Len(t, paid, 50)
		})
	}
}

func TestOnePaymentsRetryAfterHoldsNoOther(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.setFault(func(_ Operation, orderID string) error {
			if strings.HasPrefix(orderID, "poison") {
				return &provider.RetryAfterError{Wait: 30 * time.Second, Err: errNoAnswer}
			}
			return nil
		})
		w.send("poison", 1, cardGood)
		time.Sleep(time.Second)
		w.send("o", 10, cardGood)
		_, paid := w.after(time.Second)
		require.Len(t, paid, 10)
		time.Sleep(28 * time.Second)
		calls, _ := w.callsBetween(0, 30*time.Second, "poison")
		require.Equal(t, 1, calls)
	})
}

func TestInAnOutageARetryAfterHoldsEveryPayment(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.setFault(failing(&provider.RetryAfterError{Wait: 10 * time.Second, Err: errNoAnswer}))
		w.send("o", 1000, cardGood)
		time.Sleep(2 * time.Minute)
		calls, _ := w.callsBetween(0, 2*time.Minute, "")
		require.Less(t, calls, 100)
		w.setFault(nil)
		spent, paid := w.after(30 * time.Second)
		require.Empty(t, spent)
		require.Len(t, paid, 1000)
	})
}

func TestTheChecksAtStartUpDoNotWaitForTheReplaysShare(t *testing.T) {
	t.Parallel()
	simulate(t, 4, func(t *testing.T, w *world) {
		threeCalls := func(request Request) time.Duration {
			began := time.Now()
			for range 3 {
				_, err := Call(t.Context(), w.guard.NewCaller(request), List, func(context.Context) (struct{}, error) { return struct{}{}, nil })
				require.NoError(t, err)
			}
			return time.Since(began)
		}
		require.Less(t, threeCalls(Request{Operator: true, StartUp: true}), time.Second)
		require.Greater(t, threeCalls(Request{Operator: true}), time.Second)
	})
}
