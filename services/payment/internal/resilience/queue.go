package resilience

import "container/list"

// waiter is a payment that waits to make its first call.
type waiter struct {
	Request
	arrival  uint64
	place    *list.Element
	admitted chan admission
}

// admission is what the breaker knew when a payment was let through.
type admission struct {
	halfOpenRequest bool // the breaker was open, and this payment tests the provider
	lastResponse    LastResponse
}

// admissionQueue decides which waiting payment goes next. Like breaker, it is pure state.
type admissionQueue struct {
	live, replays    list.List // of *waiter, oldest first
	arrivals         uint64
	halfOpenRequests uint64
}

func (q *admissionQueue) len() int { return q.live.Len() + q.replays.Len() }

func (q *admissionQueue) push(w *waiter) {
	q.arrivals++
	w.arrival, w.place = q.arrivals, q.listOf(w).PushBack(w)
}

// remove does nothing for a waiter that has left already.
func (q *admissionQueue) remove(w *waiter) { q.listOf(w).Remove(w.place) }

// oldest is the payment that has waited longest. A replay that may not go yet is passed over if a live payment waits.
func (q *admissionQueue) oldest(replayMayGo bool) *waiter {
	live, replay := q.live.Front(), q.replays.Front()
	if live == nil || replay != nil && replayMayGo && replay.Value.(*waiter).arrival < live.Value.(*waiter).arrival {
		return replay.Value.(*waiter)
	}
	return live.Value.(*waiter)
}

// nextHalfOpen picks the payment that tests the provider through an open breaker. It takes turns between
// the oldest one and the newest that has not failed yet. With only the oldest, a crowd of payments that
// always fail would keep a healthy one from closing the breaker.
func (q *admissionQueue) nextHalfOpen(replayMayGo bool, hasFailed func(orderID string) bool) *waiter {
	if q.halfOpenRequests++; q.halfOpenRequests%2 == 1 {
		for place := q.live.Back(); place != nil; place = place.Prev() {
			if w := place.Value.(*waiter); !hasFailed(w.OrderID) {
				return w
			}
		}
	}
	return q.oldest(replayMayGo)
}

func (q *admissionQueue) listOf(w *waiter) *list.List {
	if w.Replay {
		return &q.replays
	}
	return &q.live
}
