package payment

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/txkafka"
)

// errStopping ends a wait at the gate when the process shuts down.
var errStopping = errors.New("shutting down")

// errReplaysFull turns a replay away, since live retries need the places of those that would wait.
var errReplaysFull = errors.New("too many replays are waiting for their share of the rate limit, so this one will be sent again")

// seat is what a replay takes from its topic's consumer while it waits. A load of 1 is all that replays may take.
type seat struct {
	topic string
	load  float64
}

// replaySeat gives replays an eighth of the first retry topic's places in flight and held bytes.
// They get half on the later topics, where one that is turned away would start its attempts again.
func replaySeat(tuning txkafka.Tuning, record *kgo.Record, stage int) seat {
	// More than the default in flight could fill the window of a partition's unfinished offsets.
	const mostPlaces, defaultBytes = 1024, 16 << 20
	places, bytes := min(cmp.Or(tuning.MaxInFlight, mostPlaces), mostPlaces), cmp.Or(tuning.MaxHeldBytes, defaultBytes)
	share := 1.0 / 8
	if stage > 1 {
		share = 1.0 / 2
	}
	return seat{record.Topic, max(1/float64(places), float64(kafkaclient.RecordSize(record))/float64(bytes)) / share}
}

// gate is where payments wait for a pause, the breaker and the rate limit. They
// wait before their first call, so that those already begun finish first.
type gate struct {
	now func() time.Time

	mu       sync.Mutex
	breaker  *breaker
	throttle throttle
	paused   bool
	pauseID  int64 // of the row that set paused

	live, replays list.List          // of *waiter, oldest first
	replayLoad    map[string]float64 // by topic, the sum of the loads in replays
	arrivals      uint64
	trials        uint64
	timer         *time.Timer // pending only while somebody waits
}

type waiter struct {
	orderID string
	replay  bool
	seat    seat
	arrival uint64
	in      chan admission
}

// admission is what the gate knew when it let a payment through.
type admission struct {
	trial bool
	seen  evidence
}

func newGate(rate, replayShare float64, now func() time.Time) *gate {
	return &gate{
		now: now, breaker: newBreaker(), throttle: throttle{ceiling: rate, replayShare: replayShare}, replayLoad: map[string]float64{},
	}
}

// enter blocks until the payment may make its first call.
func (g *gate) enter(ctx context.Context, stopping <-chan struct{}, orderID string, replay bool, seat seat) (admission, error) {
	w := &waiter{orderID: orderID, replay: replay, seat: seat, in: make(chan admission, 1)}
	var queued *list.Element
	g.update(func(now time.Time) {
		if replay && g.replayLoad[seat.topic] >= 1 && !math.IsInf(g.throttle.rate(now), 1) {
			return
		}
		g.arrivals++
		w.arrival = g.arrivals
		g.replayLoad[seat.topic] += seat.load
		queued = g.queueOf(w).PushBack(w)
	})
	if queued == nil {
		return admission{}, errReplaysFull
	}
	if replay {
		defer g.update(func(time.Time) { g.replayLoad[seat.topic] -= seat.load })
	}

	err := errStopping
	select {
	case admitted := <-w.in:
		return admitted, nil
	case <-stopping:
	case <-ctx.Done():
		err = ctx.Err()
	}
	g.update(func(time.Time) { g.queueOf(w).Remove(queued) })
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
