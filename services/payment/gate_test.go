package payment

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

// world runs payments through a real gate on synctest's clock. It stands in for
// the ledger and the topics, so that minutes of an outage take no time.
type world struct {
	ctx     context.Context
	service *Service
	fake    *fakeProvider
	began   time.Time

	mu    sync.Mutex
	fault func(op operation, orderID string) error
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
		w := &world{ctx: t.Context(), fake: &fakeProvider{}, began: time.Now(), spent: map[string]int{}, paid: map[string]time.Duration{}}
		w.fake.around = w.answer
		w.service = &Service{cfg: Config{ProviderTimeout: 5 * time.Second}, provider: w.fake, gate: newGate(rate, 0.25, time.Now)}
		w.service.metrics, _ = newMetrics(nil, nil)
		scenario(t, w)
	})
}

func (w *world) answer(ctx context.Context, op operation, orderID string, do func() (provider.Intent, error)) (provider.Intent, error) {
	w.mu.Lock()
	w.calls = append(w.calls, call{time.Since(w.began), orderID})
	var err error
	if w.fault != nil {
		err = w.fault(op, orderID)
	}
	w.mu.Unlock()

	latency := 50 * time.Millisecond
	if errors.Is(err, context.DeadlineExceeded) {
		latency = time.Hour
	}
	if err := cmp.Or(backoff.Sleep(ctx, latency), err); err != nil {
		return provider.Intent{}, err
	}
	return do()
}

func (w *world) setFault(fault func(op operation, orderID string) error) {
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
	var intent provider.Intent
	for failures, spent := 1, 0; spent < allAttempts && w.ctx.Err() == nil; failures++ {
		p := &pass{service: w.service, orderID: order.ID, replay: strings.HasPrefix(order.ID, "replay")}
		var err error
		if intent.ID == "" {
			intent, err = p.Create(w.ctx, order)
		} else {
			_, err = p.Retrieve(w.ctx, intent.ID)
		}
		if err == nil {
			_, err = p.Confirm(w.ctx, intent.ID, order)
		}
		if err == nil {
			p.leave()
			w.mu.Lock()
			w.paid[order.ID] = time.Since(w.began)
			w.mu.Unlock()
			return
		}
		if route, _ := p.judge(w.ctx, err); route == routeRetry {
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

func failing(err error, ops ...operation) func(operation, string) error {
	return func(op operation, _ string) error {
		if len(ops) == 0 || slices.Contains(ops, op) {
			return err
		}
		return nil
	}
}

func poison(op operation, orderID string) error {
	if op == opConfirm && strings.HasPrefix(orderID, "poison") {
		return errNoAnswer
	}
	return nil
}

func TestAnOutageSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(operation, string) error{
		"whole":                 failing(errNoAnswer),
		"confirms only":         failing(errNoAnswer, opConfirm),
		"creates only":          failing(errNoAnswer, opCreate),
		"confirms hang":         failing(context.DeadlineExceeded, opConfirm),
		"key refused":           failing(provider.ErrKeyRefused),
		"all confirms rejected": failing(provider.ErrRejected, opConfirm),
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

func TestTrialsRotateAndRecoveryRampsUp(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.setFault(failing(errNoAnswer, opConfirm))
		w.send("o", 1000, cardGood)
		time.Sleep(time.Minute)
		require.Equal(t, breakerOpen, w.service.gate.status().breaker)
		calls, orders := w.callsBetween(10*time.Second, time.Minute, "o")
		require.InDelta(t, 50, calls, 2, "one trial a second")
		require.Len(t, orders, calls, "each to another payment")

		w.setFault(nil)
		_, paid := w.after(2 * time.Second)
		require.NotEmpty(t, paid)
		require.Less(t, len(paid), 250)
		_, paid = w.after(5 * time.Second)
		require.Len(t, paid, 1000)
		require.Equal(t, breakerClosed, w.service.gate.status().breaker)
	})
}

func TestAPaymentThatFailsWhileOthersSucceedSpendsItsAttempts(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.setFault(func(op operation, id string) error {
			if op == opConfirm && id == "rejected0" {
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
		w.setFault(func(op operation, id string) error {
			return cmp.Or(poison(op, id), failing(errNoAnswer, opProbe)(op, id))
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
			gate := w.service.gate
			gate.update(func(now time.Time) { gate.breaker.learn(now, evidence{now, now}) })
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
		require.Equal(t, breakerClosed, w.service.gate.status().breaker)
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
		require.Equal(t, breakerOpen, w.service.gate.status().breaker)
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
		w.setFault(func(operation, string) error {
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
		require.True(t, math.IsInf(w.service.gate.status().rate, 1))
	})
}

func TestShutdownEndsAWaitAtTheGate(t *testing.T) {
	t.Parallel()
	g := newGate(0, 1, time.Now)
	g.paused = true
	stopping := make(chan struct{})
	close(stopping)
	_, err := g.enter(t.Context(), stopping, "o1", false, seat{})
	require.ErrorIs(t, err, errStopping)
	require.Zero(t, g.status().waiting)
}

func TestAPauseStopsAConfirmThatWaitsForTheRateLimit(t *testing.T) {
	t.Parallel()
	simulate(t, 0.1, func(t *testing.T, w *world) {
		w.send("o", 1, cardGood)
		time.Sleep(time.Second)
		gate := w.service.gate
		gate.update(func(time.Time) { gate.paused = true })
		_, paid := w.after(time.Minute)
		require.Empty(t, paid)
		gate.update(func(time.Time) { gate.paused = false })
		_, paid = w.after(time.Minute)
		require.Len(t, paid, 1)
	})
}
