package billing

import (
	"context"
	"fmt"
	"time"
)

const (
	pollInterval  = 100 * time.Millisecond
	sweepInterval = time.Second

	noteDeadLetter = "a dead letter: see payonce dlq list"
)

// poll asks which of the window's orders have just ended. That is cheap, but it can miss one whose
// result was stored late or by another clock.
func (s *sender) poll(ctx context.Context) error {
	var oldest time.Time
	for _, open := range s.window.open {
		if at := s.followed[open.id].createdAt; oldest.IsZero() || at.Before(oldest) {
			oldest = at
		}
	}
	if oldest.IsZero() {
		return nil
	}
	orders, err := s.api.endedSince(ctx, oldest, s.latestEnd)
	if err != nil {
		return err
	}
	var unpaid []*row
	for _, o := range orders {
		if o.CompletedAt.After(s.latestEnd) {
			s.latestEnd = o.CompletedAt
		}
		switch r := s.followed[o.ID]; {
		case r == nil:
		case o.Status == paid: // earlier orders no longer matter
			s.record(r, []order{o})
		default:
			unpaid = append(unpaid, r)
		}
	}
	return forEach(ctx, unpaid, s.refresh)
}

// sweep finds every followed order that is no longer pending. It reads whole lists, so the longer it takes, the less often it runs.
func (s *sender) sweep(ctx context.Context) error {
	began := time.Now()
	if len(s.followed) == 0 || began.Before(s.nextSweep) {
		return nil
	}
	stillPending, err := s.api.pending(ctx)
	if err != nil {
		return err
	}
	s.markDeadLetters(ctx)
	s.nextSweep = began.Add(min(max(sweepInterval, 10*time.Since(began)), s.cfg.StallTimeout/2))

	var gone []*row
	for id, r := range s.followed {
		if !stillPending[id] {
			gone = append(gone, r)
		}
	}
	return forEach(ctx, gone, s.refresh)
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

func (s *sender) refresh(ctx context.Context, r *row) error {
	history, err := s.api.history(ctx, r.Reference)
	if err == nil {
		s.record(r, history)
	}
	return err
}

// record sets a row's result from its orders, and follows the one that is pending, if any.
func (s *sender) record(r *row, history []order) {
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
}

func (s *sender) ended(orderID string) {
	s.movedAt = time.Now()
	s.window.ended(orderID, s.movedAt)
}
