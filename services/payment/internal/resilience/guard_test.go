package resilience

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/provider"
)

const (
	cardGood   = "good"
	cardBroken = "broken" // a retryable decline, every time
)

var errNoAnswer = errors.New("no answer")

// world runs payments through a real Guard on synctest's clock. It stands in for
// the provider and the topics, so that minutes of an outage take no time.
type world struct {
	ctx   context.Context
	guard *Guard
	began time.Time

	latency time.Duration // of every answer, a 429 too

	mu    sync.Mutex
	fault func(op Operation, orderID string) error
	calls []call
	spent map[string]int
	paid  map[string]time.Duration
}

type call struct {
	at      time.Duration
	orderID string
}

const allAttempts = 3 // orders and two retry topics

func simulate(t *testing.T, rate float64, scenario func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{ctx: t.Context(), began: time.Now(), latency: 50 * time.Millisecond, spent: map[string]int{}, paid: map[string]time.Duration{}}
		w.guard = NewGuard(Config{Timeout: 5 * time.Second, Rate: rate, ReplayShare: 0.25, Now: time.Now, Observe: func(Operation, time.Duration) {}})
		scenario(t, w)
	})
}

func (w *world) answer(ctx context.Context, op Operation, orderID string) error {
	w.mu.Lock()
	w.calls = append(w.calls, call{time.Since(w.began), orderID})
	var err error
	if w.fault != nil {
		err = w.fault(op, orderID)
	}
	w.mu.Unlock()

	latency := w.latency
	if errors.Is(err, context.DeadlineExceeded) {
		latency = time.Hour
	}
	return cmp.Or(backoff.Sleep(ctx, latency), err)
}

func (w *world) setFault(fault func(op Operation, orderID string) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fault = fault
}

// send starts n payments named prefix0, prefix1... Those named replay* are replays.
func (w *world) send(prefix string, n int, card string) {
	for i := range n {
		go w.pay(provider.Order{ID: fmt.Sprint(prefix, i), PaymentMethod: card})
	}
}

func (w *world) pay(order provider.Order) {
	first := Create // and Retrieve once there is an intent
	for failures, spent := 1, 0; spent < allAttempts && w.ctx.Err() == nil; failures++ {
		caller := w.guard.NewCaller(Request{OrderID: order.ID, Replay: strings.HasPrefix(order.ID, "replay")})
		call := func(op Operation) error {
			_, err := Call(w.ctx, caller, op, func(ctx context.Context) (any, error) {
				if op == Retrieve { // it names an intent, and no order
					return nil, w.answer(ctx, op, "")
				}
				err := w.answer(ctx, op, order.ID)
				if err == nil && op == Confirm && order.PaymentMethod == cardBroken {
					err = &provider.Decline{Retryable: true}
				}
				return nil, err
			})
			return err
		}
		err := call(first)
		if err == nil {
			first, err = Retrieve, call(Confirm)
		}
		if err == nil {
			caller.Done()
			w.mu.Lock()
			w.paid[order.ID] = time.Since(w.began)
			w.mu.Unlock()
			return
		}
		_, declined := errors.AsType[*provider.Decline](err)
		inconclusive, ok := errors.AsType[*InconclusiveError](err)
		if declined || ok && caller.RecordFailure(w.ctx, inconclusive, func(ctx context.Context) error { return w.answer(ctx, Probe, "") }) {
			caller.Done()
			spent++
			w.mu.Lock()
			w.spent[order.ID] = spent
			w.mu.Unlock()
		}
		_ = backoff.Sleep(w.ctx, backoff.Delay(failures))
	}
}

// after lets time pass and returns the attempts spent and the payments made so far.
func (w *world) after(d time.Duration) (spent map[string]int, paid map[string]time.Duration) {
	time.Sleep(d)
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.spent), maps.Clone(w.paid)
}

// callsBetween counts the calls for orders with a prefix, and lists those orders.
func (w *world) callsBetween(from, to time.Duration, prefix string) (total int, orders map[string]bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	orders = map[string]bool{}
	for _, c := range w.calls {
		if c.at >= from && c.at < to && strings.HasPrefix(c.orderID, prefix) {
			total, orders[c.orderID] = total+1, true
		}
	}
	return total, orders
}

func failing(err error, ops ...Operation) func(Operation, string) error {
	return func(op Operation, _ string) error {
		if len(ops) == 0 || slices.Contains(ops, op) {
			return err
		}
		return nil
	}
}

func poison(op Operation, orderID string) error {
	if op == Confirm && strings.HasPrefix(orderID, "poison") {
		return errNoAnswer
	}
	return nil
}

func TestAnOutageSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(Operation, string) error{
		"whole":                 failing(errNoAnswer),
		"confirms only":         failing(errNoAnswer, Confirm),
		"creates only":          failing(errNoAnswer, Create),
		"confirms hang":         failing(context.DeadlineExceeded, Confirm),
		"key refused":           failing(provider.ErrKeyRefused),
		"all confirms rejected": failing(provider.ErrRejected, Confirm),
		"all 429":               failing(provider.ErrRateLimited),
	} {
		for _, n := range []int{1, 2, 200} {
			t.Run(fmt.Sprint(name, " ", n), func(t *testing.T) {
				simulate(t, 0, func(t *testing.T, w *world) {
					w.send("before", 3, cardGood)
					time.Sleep(75 * time.Millisecond) // their confirms are in flight
					w.setFault(fault)
					w.send("during", n, cardGood)
					time.Sleep(5 * time.Minute)
					w.setFault(nil)
					w.send("after", 3, cardGood)
					spent, paid := w.after(time.Minute)
					require.Empty(t, spent)
					require.Len(t, paid, n+6)
				})
			})
		}
	}
}

func TestHalfOpenRequestsRotateAndRecoveryRampsUp(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.setFault(failing(errNoAnswer, Confirm))
		w.send("o", 1000, cardGood)
		time.Sleep(time.Minute)
		require.Equal(t, BreakerOpen, w.guard.Status().Breaker)
		calls, orders := w.callsBetween(10*time.Second, time.Minute, "o")
		require.InDelta(t, 50, calls, 2, "one request a second")
		require.Len(t, orders, calls, "each to another payment")

		w.setFault(nil)
		_, paid := w.after(2 * time.Second)
		require.NotEmpty(t, paid)
		require.Less(t, len(paid), 250)
		_, paid = w.after(5 * time.Second)
		require.Len(t, paid, 1000)
		require.Equal(t, BreakerClosed, w.guard.Status().Breaker)
	})
}

func TestAPaymentThatFailsWhileOthersSucceedSpendsItsAttempts(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.setFault(func(op Operation, id string) error {
			if op == Confirm && id == "rejected0" {
				return provider.ErrRejected
			}
			return poison(op, id)
		})
		w.send("poison", 1, cardGood)
		w.send("rejected", 1, cardGood)
		for i := range 20 {
			w.send(fmt.Sprint("healthy", i), 1, cardGood)
			time.Sleep(time.Second)
		}
		spent, paid := w.after(0)
		require.Equal(t, map[string]int{"poison0": allAttempts, "rejected0": allAttempts}, spent)
		require.Len(t, paid, 20)
	})
}

func TestAFailedProbeSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.setFault(func(op Operation, id string) error {
			return cmp.Or(poison(op, id), failing(errNoAnswer, Probe)(op, id))
		})
		w.send("poison", 1, cardGood)
		for i := range 20 {
			w.send(fmt.Sprint("healthy", i), 1, cardGood)
			time.Sleep(time.Second)
		}
		spent, _ := w.after(0)
		require.Empty(t, spent)
	})
}

func TestSuccessAtOtherInstancesCounts(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.setFault(poison)
		w.send("poison", 10, cardGood)
		spent, _ := w.after(time.Minute)
		require.Empty(t, spent)
		for range 60 {
			guard := w.guard
			guard.update(func(now time.Time) { guard.breaker.learn(now, LastResponse{now, now}) })
			spent, _ = w.after(syncInterval)
		}
		for i := range 10 {
			require.Equal(t, allAttempts, spent[fmt.Sprint("poison", i)])
		}
	})
}

func TestDeclinesNeverOpenTheBreaker(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.send("broken", 100, cardBroken)
		spent, _ := w.after(time.Second)
		require.Len(t, spent, 100)
		require.Equal(t, allAttempts, spent["broken99"])
		require.Equal(t, BreakerClosed, w.guard.Status().Breaker)
	})
}

func TestACrowdOfFailingPaymentsDoesNotLockAHealthyOneOut(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.setFault(poison)
		w.send("poison", 200, cardGood)
		time.Sleep(5 * time.Second)
		w.send("poison-untried", 200, cardGood)
		time.Sleep(time.Second)
		require.Equal(t, BreakerOpen, w.guard.Status().Breaker)
		w.send("healthy", 1, cardGood)
		_, paid := w.after(3 * time.Second)
		require.Contains(t, paid, "healthy0")
	})
}

func TestReplaysKeepToTheirShareOfTheRate(t *testing.T) {
	t.Parallel()
	simulate(t, 100, func(t *testing.T, w *world) {
		w.send("replay", 500, cardGood)
		time.Sleep(time.Second)
		w.send("live", 500, cardGood)
		time.Sleep(10 * time.Second)
		all, _ := w.callsBetween(time.Second, 11*time.Second, "")
		replays, _ := w.callsBetween(time.Second, 11*time.Second, "replay")
		require.InDelta(t, 1000, all, 5)
		require.InDelta(t, 240, replays, 12)
	})
}

func TestTheRateAdaptsTo429sAndRecovers(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		limiter, refused := rate.NewLimiter(100, 10), 0
		w.setFault(func(Operation, string) error {
			if limiter.Allow() {
				return nil
			}
			if time.Since(w.began) > 5*time.Second {
				refused++
			}
			return provider.ErrRateLimited
		})
		w.send("o", 1000, cardGood)
		spent, paid := w.after(35 * time.Second) // at best it takes 20 s
		require.Empty(t, spent)
		require.Len(t, paid, 1000)
		require.Less(t, refused, 200)
		time.Sleep(cutMemory)
		require.True(t, math.IsInf(w.guard.Status().Rate, 1))
	})
}

func TestShutdownEndsAWaitInTheQueue(t *testing.T) {
	t.Parallel()
	g := NewGuard(Config{Now: time.Now})
	g.paused = true
	stopping := make(chan struct{})
	close(stopping)
	_, err := g.enter(t.Context(), Request{OrderID: "o1", Stopping: stopping})
	require.ErrorIs(t, err, ErrStopping)
	require.Zero(t, g.Status().Waiting)
}

func TestAPauseStopsAConfirmThatWaitsForTheRateLimit(t *testing.T) {
	t.Parallel()
	simulate(t, 0.1, func(t *testing.T, w *world) {
		w.send("o", 1, cardGood)
		time.Sleep(time.Second)
		guard := w.guard
		guard.update(func(time.Time) { guard.paused = true })
		_, paid := w.after(time.Minute)
		require.Empty(t, paid)
		guard.update(func(time.Time) { guard.paused = false })
		_, paid = w.after(time.Minute)
		require.Len(t, paid, 1)
	})
}
