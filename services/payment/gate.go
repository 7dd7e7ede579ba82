package payment

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// errStopping ends a wait at the gate when the process shuts down.
var errStopping = errors.New("shutting down")

// gate is where payments wait for a pause, the breaker and the rate limit. They
// wait before their first call, so that those already begun finish first.
type gate struct {
	now func() time.Time

	mu       sync.Mutex
	breaker  *breaker
	throttle throttle
	paused   bool
	pauseID  int64 // of the row that set paused

	live, replays list.List // of *waiter, oldest first
	arrivals      uint64
	trials        uint64
	timer         *time.Timer // pending only while somebody waits
}

type waiter struct {
	orderID string
	replay  bool
	arrival uint64
	in      chan admission
}

// admission is what the gate knew when it let a payment through.
type admission struct {
	trial bool
	seen  evidence
}

func newGate(rate, replayShare float64, now func() time.Time) *gate {
	return &gate{now: now, breaker: newBreaker(), throttle: throttle{ceiling: rate, replayShare: replayShare}}
}

// enter blocks until the payment may make its first call.
func (g *gate) enter(ctx context.Context, stopping <-chan struct{}, orderID string, replay bool) (admission, error) {
	w := &waiter{orderID: orderID, replay: replay, in: make(chan admission, 1)}
	var place *list.Element
	g.update(func(time.Time) {
		g.arrivals++
		w.arrival = g.arrivals
		place = g.queueOf(w).PushBack(w)
	})

	err := errStopping
	select {
	case admitted := <-w.in:
		return admitted, nil
	case <-stopping:
	case <-ctx.Done():
		err = ctx.Err()
	}
	g.update(func(time.Time) { g.queueOf(w).Remove(place) })
	return admission{}, err
}

// update changes or reads the gate's state, then lets through whoever may go.
func (g *gate) update(change func(now time.Time)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.now()
	change(now)

	for !g.paused && g.live.Len()+g.replays.Len() > 0 {
		wait := max(g.breaker.wait(now), g.throttle.calls.wait(now))
		replayWait := g.throttle.replays.wait(now)
		if g.live.Len() == 0 {
			wait = max(wait, replayWait)
		}
		if wait > 0 {
			g.wakeIn(wait)
			return
		}

		trial := g.breaker.state(now) == breakerOpen
		place := g.next(trial, replayWait == 0)
		w := place.Value.(*waiter)
		g.queueOf(w).Remove(place)
		g.breaker.admit(now)
		g.throttle.take(now, w.replay)
		w.in <- admission{trial: trial, seen: g.breaker.evidence}
	}
}

// next picks the payment that has waited longest. Every other trial goes instead
// to the newest one that has not failed yet, so that a crowd of payments which
// always fail cannot keep a healthy one from closing the breaker.
func (g *gate) next(trial, replayMayGo bool) *list.Element {
	if trial {
		g.trials++
		for place := g.live.Back(); place != nil && g.trials%2 == 1; place = place.Prev() {
			if !g.breaker.suspect(place.Value.(*waiter).orderID) {
				return place
			}
		}
	}
	live, replay := g.live.Front(), g.replays.Front()
	if live == nil || replay != nil && replayMayGo && replay.Value.(*waiter).arrival < live.Value.(*waiter).arrival {
		return replay
	}
	return live
}

func (g *gate) queueOf(w *waiter) *list.List {
	if w.replay {
		return &g.replays
	}
	return &g.live
}

func (g *gate) wakeIn(wait time.Duration) {
	if g.timer == nil {
		g.timer = time.AfterFunc(wait, func() { g.update(func(time.Time) {}) })
		return
	}
	g.timer.Reset(wait)
}

// gateStatus is the gate at one moment, for operators and metrics.
type gateStatus struct {
	breaker  breakerState
	paused   bool
	waiting  int
	rate     float64
	evidence evidence
}

func (g *gate) status() (s gateStatus) {
	g.update(func(now time.Time) {
		s = gateStatus{
			breaker: g.breaker.state(now), paused: g.paused, waiting: g.live.Len() + g.replays.Len(),
			rate: g.throttle.rate(now), evidence: g.breaker.evidence,
		}
	})
	return s
}
