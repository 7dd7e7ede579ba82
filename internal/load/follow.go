package load

import (
	"context"
	"fmt"
	"time"
)

// pollShare keeps a long backlog from making us poll all the time, and slowing
// the system that we measure: the pause is so many times the last poll, and at
// most so many poll intervals.
const pollShare = 10

// follow polls until sending is over and every order has finished or waits as a
// dead letter. It gives up when a checked run stalls.
func (r *run) follow(ctx context.Context, sendingOver <-chan struct{}, show func(string)) error {
	lastMoved, before := time.Now(), r.tally.count
	pause := r.cfg.pollInterval
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-sendingOver:
			sendingOver = nil
		case <-time.After(pause):
		}
		began := time.Now()
		trouble := r.poll(ctx)
		pause = max(r.cfg.pollInterval, pollShare*min(time.Since(began), r.cfg.pollInterval))
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if trouble == nil {
			trouble = r.tally.trouble
		}
		show(r.progress(trouble))

		idle := r.tally.count[pending] == 0 && r.tally.sent == r.tally.accepted
		switch {
		case r.cfg.endless():
			r.tally.forget(time.Since(r.start))
		case idle && sendingOver == nil:
			return nil
		case idle || r.tally.count != before:
			lastMoved, before = time.Now(), r.tally.count
		case time.Since(lastMoved) < r.cfg.StallTimeout:
		case trouble != nil:
			return fmt.Errorf("%w for %s: %w", errStalled, r.cfg.StallTimeout, trouble)
		default:
			return fmt.Errorf("%w for %s: see that every service runs, or raise --stall-timeout", errStalled, r.cfg.StallTimeout)
		}
	}
}

func (r *run) takeAccepted() {
	var orders []*order
	orders, r.tally.sending = r.book.take()
	for _, o := range orders {
		r.tally.add(o)
	}
}

// poll lists only what is pending, which is little while the pipeline keeps up.
// A checked run reads the outcomes once, after the part that it measures.
func (r *run) poll(ctx context.Context) error {
	waitingSince := time.Since(r.start) - r.cfg.pollInterval
	r.takeAccepted()
	if len(r.tally.open) == 0 {
		return nil
	}
	listed := map[string]bool{}
	if err := r.api.orders(ctx, "pending", oldest(r.tally.open), func(o apiOrder) { listed[o.ID] = true }); err != nil {
		return err
	}
	lingering := false
	for id, o := range r.tally.open {
		if !listed[id] {
			r.tally.move(o, finished)
		} else if o.accepted < waitingSince {
			lingering = true
		}
	}
	if r.cfg.endless() && len(r.tally.done) > 0 {
		if _, err := r.readOutcomes(ctx, oldest(r.tally.done)); err != nil {
			return err
		}
	}
	if lingering {
		return r.readDeadLetters(ctx)
	}
	return nil
}

func (r *run) readDeadLetters(ctx context.Context) error {
	lettered := map[string]bool{}
	err := r.api.deadLetters(ctx, func(letter apiDeadLetter) {
		if r.tally.open[letter.OrderID] != nil {
			lettered[letter.OrderID] = true
		}
	})
	if r.cfg.endless() && refused(err) {
		return nil // sample traffic may have no access to them; they then count as pending
	}
	if err != nil {
		return err
	}
	for id, o := range r.tally.open {
		if lettered[id] {
			r.tally.move(o, deadLettered)
		} else {
			r.tally.move(o, pending) // its letter may have been replayed
		}
	}
	return nil
}

// readOutcomes reads the status of the run's orders from a time on. It returns
// the ids of those that no answer to a sender has named.
func (r *run) readOutcomes(ctx context.Context, from time.Time) (strays []string, err error) {
	err = r.api.orders(ctx, "", from, func(listed apiOrder) {
		o := r.tally.find(listed.ID)
		switch {
		case o == nil:
			strays = append(strays, listed.ID)
		case listed.Status == "paid":
			o.completed = max(o.due, listed.CompletedAt.Sub(r.start))
			r.tally.move(o, paid)
		case listed.Status == "failed":
			r.tally.move(o, failed)
		case o.state >= finished:
			r.tally.move(o, pending)
		}
	})
	return strays, err
}
