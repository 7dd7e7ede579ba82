package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
)

const (
	// maxLookUpFailures in a row are taken to mean that the provider is down, and end a pass through the letters.
	maxLookUpFailures = 5
	lookUpBatch       = 100
)

// reconcile closes the letters whose payment has ended some other way. It runs round after round until ctx ends.
func (s *Service) reconcile(ctx context.Context) {
	if s.cfg.ReconcileInterval == 0 {
		return
	}
	var after int64
	for backoff.Sleep(ctx, s.cfg.ReconcileInterval) == nil {
		var err error
		if after, err = s.reconcileRound(ctx, after); err != nil && ctx.Err() == nil {
			s.log.Warn("the reconciler goes on in its next round", "error", err)
		}
	}
}

// reconcileRound asks the ledger about every open letter, and then the provider about those that are due. It takes
// and returns the cursor of lookUpUncertain.
func (s *Service) reconcileRound(ctx context.Context, after int64) (int64, error) {
	if err := errors.Join(s.upgradeOldLetters(ctx), s.closeAllEnded(ctx)); err != nil {
		return after, err
	}
	limiter := rate.NewLimiter(rate.Limit(s.cfg.ReconcileRate), 1)
	after, err := s.lookUpUncertain(ctx, &lookUpPass{limiter: limiter}, after)
	return after, errors.Join(err, s.lookUpOthers(ctx, &lookUpPass{limiter: limiter}))
}

func (s *Service) closeAllEnded(ctx context.Context) error {
	for after := int64(0); ; {
		batch, err := findUnclaimedOrders(s.db.WithContext(ctx), s.now(), after)
		if err != nil || len(batch) == 0 {
			return err
		}
		if err := s.closeIfEnded(ctx, batch); err != nil {
			return err
		}
		after = batch[len(batch)-1].ID
	}
}

// closeIfEnded closes those of the open letters whose payment has a final status in the ledger.
func (s *Service) closeIfEnded(ctx context.Context, open []letter) error {
	open = slices.DeleteFunc(open, func(l letter) bool { return !l.isOrder() })
	if len(open) == 0 {
		return nil
	}
	outcomes, err := s.work.Ended(ctx, workIDs(open))
	if err != nil {
		return fmt.Errorf("ask which payments have ended: %w", err)
	}
	for _, l := range open {
		if outcome, ended := outcomes[l.workID()]; ended {
			if err := s.closeAsReconciler(ctx, l, outcome); database.Refused(err) {
				s.log.WarnContext(ctx, "the database refuses to close a dead letter whose payment has ended", "id", l.ID, "error", err)
			} else if err != nil && !errors.Is(err, errConflict) {
				return err
			}
		}
	}
	return nil
}

func (s *Service) closeAsReconciler(ctx context.Context, l letter, outcome Outcome) error {
	act := action{LetterID: l.ID, Action: actionReconcile, By: "reconciler", Reason: "the payment had ended", At: s.now()}
	_, err := s.closeLetter(ctx, l, stateSettled, outcome, act)
	return err
}

// lookUpUncertain asks the provider about the letters whose money may have moved, starting above the id after. It
// returns where the next round should start. If failures cut a pass short, the next one goes on from there, so a few
// letters that always fail cannot starve the rest.
func (s *Service) lookUpUncertain(ctx context.Context, pass *lookUpPass, after int64) (int64, error) {
	for {
		batch, err := findUncertain(s.db.WithContext(ctx), s.now(), after, lookUpBatch)
		if err != nil {
			return after, err
		}
		if len(batch) == 0 {
			return 0, nil
		}
		for _, l := range batch {
			after = l.ID
			if err := s.lookUpAndReschedule(ctx, pass, l); err != nil {
				return after, err
			}
		}
	}
}

// lookUpOthers asks about the letters that are not in doubt, since somebody may have charged their orders by hand.
// It takes the most overdue first. It stops after about one interval, so that a large backlog cannot delay the next round.
func (s *Service) lookUpOthers(ctx context.Context, pass *lookUpPass) error {
	began := s.now()
	for {
		batch, err := findOthersDue(s.db.WithContext(ctx), s.now(), began, lookUpBatch)
		if err != nil {
			return err
		}
		for _, l := range batch {
			if err := s.lookUpAndReschedule(ctx, pass, l); err != nil {
				return err
			}
		}
		if len(batch) < lookUpBatch || s.now() >= began.Add(s.cfg.ReconcileInterval) {
			return nil
		}
	}
}

// lookUpPass is the state of one pass through the letters.
type lookUpPass struct {
	limiter  *rate.Limiter
	failures int // in a row
}

// lookUpAndReschedule looks up one letter and stores when it is due again. It fails only when the pass should end.
func (s *Service) lookUpAndReschedule(ctx context.Context, pass *lookUpPass, l letter) error {
	if err := pass.limiter.Wait(ctx); err != nil {
		return err
	}
	due := s.now() // after a failure the letter is due at once, but behind those that were due before
	var stop error
	if err := s.lookUp(ctx, l); err == nil || errors.Is(err, errConflict) {
		pass.failures, due = 0, due.Add(lookUpPause(l))
	} else if pass.failures++; pass.failures == maxLookUpFailures {
		stop = fmt.Errorf("look up dead letter %d: %w", l.ID, err)
	}
	return errors.Join(stop, s.db.Write(ctx, func(tx *gorm.DB) error { return setLookUpAt(tx, l.ID, due) }))
}

// lookUpPause grows with the letter's age, because a provider allows only so many reads a month.
func lookUpPause(l letter) time.Duration {
	age := time.Since(l.DeadAt.Time())
	if l.InDoubt {
		return min(age/24, time.Hour)
	}
	return min(age/2, 24*time.Hour)
}

// lookUp asks the provider about one letter's payment, and updates the letter to match.
func (s *Service) lookUp(ctx context.Context, l letter) error {
	outcome, err := s.callWork(ctx, l, s.work.LookUp)
	switch {
	case needsOperator(err):
		return s.flagForOperator(ctx, l, err)
	case err != nil:
		return err
	case outcome == Succeeded || outcome == Failed:
		return s.closeAsReconciler(ctx, l, outcome)
	case outcome == Unsettled:
		ctx, cancel := context.WithTimeout(ctx, workTimeout)
		defer cancel()
		if err := s.restoreCause(ctx, l); err != nil {
			return err
		}
	}
	if l.Claim == "" {
		return nil
	}
	// The action that left this claim did not end the payment, so there is nothing more to find out about it.
	return s.db.Write(ctx, func(tx *gorm.DB) error { return clearClaim(tx, l) })
}
