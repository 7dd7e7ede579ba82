package billing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/backoff"
)

const (
	pollInterval  = 100 * time.Millisecond // for the orders in the window
	sweepInterval = time.Second            // for those outside it, and the dead letters

	noteDeadLetter = "a dead letter: see payonce dlq list"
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

	nextSweep  time.Time
	lettersErr error // of the latest attempt to list the dead letters

	mu       sync.Mutex // guards the rest while forEach runs
	window   window
	followed map[string]*row // by the id of its pending order
	movedAt  time.Time
}

func newSender(cfg Config, api *api, rows, due []*row, meter *meter) *sender {
	s := &sender{cfg: cfg, api: api, meter: meter, queue: slices.Clone(due), followed: map[string]*row{}, movedAt: time.Now()}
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

// send places a row's order, unless its reference has had another since the run began. That one is then the
// row's result, even if it has failed, so two runs at once try a card once.
func (s *sender) send(ctx context.Context, r *row) error {
	if changed, err := s.refresh(ctx, r); err != nil || changed {
		return err
	}
	o, err := s.api.place(ctx, r, idempotencyKey(r.Reference, r.known))
	if answer, ok := errors.AsType[*apiclient.StatusError](err); ok && slices.Contains(rowRefusals, answer.Status) {
		changed, err := s.refresh(ctx, r) // a rival may have taken the reference or the key just now
		if err == nil && !changed {
			r.result = result{status: refused, note: answer.Detail}
		}
		return err
	}
	if err != nil {
		r.result = result{status: unknown, note: "the API did not confirm its order: run again to find out"}
		return err
	}

	r.result = result{status: pending, orderID: o.ID} // the next poll reads it, if it has ended already
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followed[o.ID], r.createdAt = r, o.CreatedAt
	s.window.sent(o.ID, time.Now())
	return nil
}

// refresh reads a row's orders again, and reports whether their number has changed since the run began.
func (s *sender) refresh(ctx context.Context, r *row) (changed bool, err error) {
	history, err := s.api.history(ctx, r.Reference)
	if err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	before := r.result
	r.result = decide(r.charge, history, s.cfg.MaxTries)
	if before.status == pending && (r.result.status != pending || r.result.orderID != before.orderID) {
		s.ended(before.orderID)
		delete(s.followed, before.orderID)
	}
	if r.result.status == pending {
		s.followed[r.result.orderID] = r
	}
	return len(history) != r.known, nil
}

func (s *sender) ended(orderID string) {
	s.movedAt = time.Now()
	s.window.ended(orderID, s.movedAt)
}

// poll finds the orders that have ended: those that the list of pending ones no longer has. It looks at the
// window each time, and now and then at all followed orders, which may be thousands of dead letters.
func (s *sender) poll(ctx context.Context) error {
	began := time.Now()
	sweep := began.After(s.nextSweep)
	var ids []string
	from := time.Unix(0, 0)
	if sweep {
		ids = slices.Collect(maps.Keys(s.followed))
	} else {
		for i, open := range s.window.open {
			ids = append(ids, open.id)
			if at := s.followed[open.id].createdAt; i == 0 || at.Before(from) {
				from = at
			}
		}
	}
	if len(ids) == 0 {
		return nil
	}
	stillPending, err := s.api.pendingSince(ctx, from)
	if err != nil {
		return err
	}
	if sweep {
		s.markDeadLetters(ctx)
		s.nextSweep = time.Now().Add(max(sweepInterval, 10*time.Since(began)))
	}

	var gone []*row
	for _, id := range ids {
		if !stillPending[id] {
			gone = append(gone, s.followed[id])
		}
	}
	return forEach(ctx, gone, func(ctx context.Context, r *row) error {
		_, err := s.refresh(ctx, r)
		return err
	})
}

// markDeadLetters spares the run a wait for orders that only an operator can move.
func (s *sender) markDeadLetters(ctx context.Context) {
	letters, err := s.api.deadLetters(ctx)
	if err != nil && s.lettersErr == nil && ctx.Err() == nil {
		s.meter.say(fmt.Sprintf("Cannot list dead letters (check --dead-letters-url and --admin-key): %s. If there are any, the run ends after --stall-timeout.", err))
	}
	if s.lettersErr = err; err != nil {
		return
	}
	for id, r := range s.followed {
		if !letters[id] {
			r.result.note = "" // it may have been replayed
		} else if r.result.note != noteDeadLetter {
			r.result.note = noteDeadLetter
			s.ended(id)
		}
	}
}
