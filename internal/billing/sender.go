package billing

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/backoff"
)

// rowRefusals are the answers that are about one row. Any other ends the run.
var rowRefusals = []int{http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}

// sender feeds the rows that are due through the window, and follows every pending order to its end.
type sender struct {
	cfg   Config
	api   *api
	meter *meter
	queue []*row // yet to be sent
	total int

	latestEnd  time.Time // of the orders that a poll has seen, by the API's clock
	nextSweep  time.Time
	lettersErr error // of the latest attempt to list the dead letters

	mu       sync.Mutex // guards the rest while forEach runs
	window   window
	followed map[string]*row // by the id of its pending order
	movedAt  time.Time
}

func newSender(cfg Config, api *api, rows, due []*row, meter *meter) *sender {
	s := &sender{cfg: cfg, api: api, meter: meter, queue: slices.Clone(due), followed: map[string]*row{}, movedAt: time.Now(), latestEnd: time.Unix(0, 0).UTC()}
	for _, r := range where(rows, func(r result) bool { return r.status == pending }) {
		s.followed[r.result.orderID] = r
	}
	s.total = len(s.queue) + len(s.followed)
	// A sorted file may have a long stretch of rows that all need retries, which would fill the window.
	rand.New(rand.NewPCG(0, 0)).Shuffle(len(s.queue), func(i, j int) { s.queue[i], s.queue[j] = s.queue[j], s.queue[i] })
	return s
}

// run returns nil once every row has been sent, even if some stay pending.
func (s *sender) run(ctx context.Context) error {
	for {
		began := time.Now()
		if err := s.poll(ctx); err != nil {
			return err
		}
		if err := s.sweep(ctx); err != nil {
			return err
		}
		waiting := 0
		for _, r := range s.followed {
			if r.result.note != noteDeadLetter {
				waiting++
			}
		}
		s.meter.show(s.total-len(s.queue)-waiting, s.total, "done")

		stalled := time.Since(s.movedAt) > s.cfg.StallTimeout
		switch {
		case len(s.queue) == 0 && waiting == 0:
			return nil
		case len(s.queue) == 0 && stalled:
			s.meter.say(fmt.Sprintf("No order has ended for %s (--stall-timeout), so %d are left pending.", s.cfg.StallTimeout, waiting))
			return nil
		case stalled:
			return fmt.Errorf("no order has ended for %s (--stall-timeout): charging may be paused, or the provider down", s.cfg.StallTimeout)
		}

		n, open := min(s.window.room(time.Now()), len(s.queue)), len(s.window.open)
		if err := forEach(ctx, s.queue[:n], s.send); err != nil {
			return err
		}
		s.queue = s.queue[n:]
		if len(s.window.open) < open+n { // some needed no order, as when another run is ahead, so there is room still
			s.movedAt = time.Now()
		} else if err := backoff.Sleep(ctx, pollInterval-time.Since(began)); err != nil {
			return err
		}
	}
}

func (s *sender) send(ctx context.Context, r *row) error {
	if taken, err := s.takenByRival(ctx, r); err != nil || taken {
		return err
	}
	o, err := s.api.place(ctx, r, idempotencyKey(r.Reference, r.known))
	if answer, ok := errors.AsType[*apiclient.StatusError](err); ok && slices.Contains(rowRefusals, answer.Status) {
		taken, err := s.takenByRival(ctx, r)
		if err == nil && !taken {
			r.result = result{status: refused, note: answer.Detail}
		}
		return err
	}
	if err != nil {
		r.result = result{status: unknown, note: "the API did not confirm its order: run again to find out"}
		return err
	}

	r.result = result{status: pending, orderID: o.ID} // if it has ended already, a poll or a sweep finds that
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followed[o.ID], r.createdAt = r, o.CreatedAt
	s.window.sent(o.ID, time.Now())
	return nil
}

// takenByRival reports whether a row's reference has had another order since the run began. That one is
// then the row's result, even if it has failed, so two runs at once try a card once.
func (s *sender) takenByRival(ctx context.Context, r *row) (bool, error) {
	history, err := s.api.history(ctx, r.Reference)
	if err != nil || len(history) == r.known {
		return false, err
	}
	s.record(r, history)
	return true, nil
}
