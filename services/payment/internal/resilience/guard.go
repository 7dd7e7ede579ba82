package resilience

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

var (
	// ErrStopping ends a wait when the process shuts down.
	ErrStopping = errors.New("shutting down")
	// ErrPaused stops a payment before its confirm, if a pause has begun since it was let through.
	ErrPaused = errors.New("charging is paused")
	// ErrReplaysFull turns a replay away. A waiting replay keeps its place in the consumer, and live retries need those places.
	ErrReplaysFull = errors.New("too many replays are waiting for their share of the rate limit, so this one will be sent again")
)

// Config sets up a Guard.
type Config struct {
	Timeout     time.Duration // of one call
	Rate        float64       // calls a second, or 0 for no limit
	ReplayShare float64       // of the rate, for dead letters

	Now     func() time.Time
	Observe func(op Operation, took time.Duration) // hears of each call that the provider was asked
}

// Guard is where payments wait for a pause, the breaker and the rate limit. They wait
// before their first call, so that those already begun finish first. It is safe for concurrent use.
type Guard struct {
	cfg Config

	mu      sync.Mutex
	breaker *breaker
	health  health
	limiter limiter
	queue   admissionQueue
	paused  bool
	// pause is the row that set paused, and pauseRead the number of the reading that found it. readings counts them.
	pause               Pause
	pauseRead, readings int64

	replayLoad map[string]float64 // by topic, the sum of the Loads of the replays that wait
	timer      *time.Timer        // pending only while somebody waits
}

// NewGuard starts with the breaker closed and no pause.
func NewGuard(cfg Config) *Guard {
	return &Guard{
		cfg: cfg, breaker: newBreaker(), limiter: limiter{ceiling: cfg.Rate, replayShare: cfg.ReplayShare}, replayLoad: map[string]float64{},
	}
}

// Status is a Guard at one moment, for operators and metrics.
type Status struct {
	Breaker      BreakerState
	Paused       bool
	Waiting      int
	Rate         float64 // infinite when there is no limit
	LastResponse LastResponse
}

// Status reads the Guard's state.
func (g *Guard) Status() (s Status) {
	g.update(func(now time.Time) {
		s = Status{
			Breaker: g.breaker.state(now), Paused: g.paused, Waiting: g.queue.len(),
			Rate: g.limiter.rate(now), LastResponse: g.breaker.lastResponse,
		}
	})
	return s
}

// enter blocks until the payment may make its first call.
func (g *Guard) enter(ctx context.Context, request Request) (admission, error) {
	w := &waiter{Request: request, admitted: make(chan admission, 1)}
	var full bool
	g.update(func(now time.Time) {
		if full = w.Replay && g.replayLoad[w.Topic] >= 1 && !math.IsInf(g.limiter.rate(now), 1); !full {
			g.replayLoad[w.Topic] += w.Load
			g.queue.push(w)
		}
	})
	if full {
		return admission{}, ErrReplaysFull
	}
	if w.Replay {
		defer g.update(func(time.Time) { g.replayLoad[w.Topic] -= w.Load })
	}

	err := ErrStopping
	select {
	case admitted := <-w.admitted:
		return admitted, nil
	case <-w.Stopping:
	case <-ctx.Done():
		err = ctx.Err()
	}
	g.update(func(time.Time) { g.queue.remove(w) })
	return admission{}, err
}

// update changes or reads the state under the lock, then lets through whoever may go.
func (g *Guard) update(change func(now time.Time)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.cfg.Now()
	change(now)

	for !g.paused && g.queue.len() > 0 {
		wait := max(g.breaker.wait(now), g.limiter.calls.wait(now), g.limiter.startWait(now))
		replayWait := g.limiter.replays.wait(now)
		if g.queue.live.Len() == 0 {
			wait = max(wait, replayWait)
		}
		if wait > 0 {
			g.wakeIn(wait)
			return
		}

		halfOpen := g.breaker.state(now) == BreakerOpen
		w := g.queue.oldest(replayWait == 0)
		if halfOpen {
			w = g.queue.nextHalfOpen(replayWait == 0, g.breaker.hasFailed)
		}
		g.queue.remove(w)
		g.breaker.admit(now)
		g.limiter.take(now, w.Replay)
		w.admitted <- admission{halfOpenRequest: halfOpen, lastResponse: g.breaker.lastResponse}
	}
}

func (g *Guard) wakeIn(wait time.Duration) {
	if g.timer == nil {
		g.timer = time.AfterFunc(wait, func() { g.update(func(time.Time) {}) })
		return
	}
	g.timer.Reset(wait)
}
