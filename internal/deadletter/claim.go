package deadletter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"gorm.io/gorm"
)

// A discard or a resolution calls the provider, which is too slow to do inside a SQL transaction. So it first claims
// its letter: it takes a lease, which keeps other actions out. It ends with closeLetter or unclaim.

const (
	finishTimeout = 5 * time.Second // for recording what Work did
	// claimDuration is longer than any action can take. If an action crashes, its letter is free again after this long.
	claimDuration = workTimeout + 2*finishTimeout
)

// claim claims a letter and records that an action has started. It returns both as they are stored.
func (s *Service) claim(ctx context.Context, id int64, act action) (letter, action, error) {
	act.LetterID, act.At, act.Result = id, s.now(), resultStarted
	token := rand.Text()
	if act.JobID != 0 {
		token = "job " + strconv.FormatInt(act.JobID, 10) // a job that resumes after a crash takes over its own claims at once
	}
	var l letter
	err := s.db.Write(ctx, func(tx *gorm.DB) (err error) {
		if l, err = claimLetter(tx, id, token, act.At, act.At.Add(claimDuration)); err != nil {
			return err
		}
		act.ID, err = insertAction(tx, act)
		return err
	})
	if err != nil {
		return letter{}, act, err
	}
	return l, act, nil
}

// unclaim frees a letter, which stays open, and records the action's result.
func (s *Service) unclaim(ctx context.Context, l letter, act action, result string) error {
	return s.db.Write(ctx, func(tx *gorm.DB) error {
		if err := expireClaim(tx, l); err != nil {
			return err
		}
		if err := setActionResult(tx, act, result); err != nil || result != stateOpen {
			return err
		}
		return logAction(tx, l, act, act.Outcome) // the resolution "unrelated", which leaves its letter open
	})
}

// giveUp ends an action whose call to Work failed, and returns the error for the action's caller.
func (s *Service) giveUp(ctx context.Context, l letter, act action, failure error) error {
	return errors.Join(fmt.Errorf("dead letter %d stays open: %w: %w", l.ID, errNotEnded, failure), s.unclaim(ctx, l, act, resultGaveUp))
}

// leaveForOperator ends an action in which Work found something that an operator must see. It returns the error for
// the action's caller, which wraps why and found.
func (s *Service) leaveForOperator(ctx context.Context, l letter, act action, why, found error) error {
	if err := errors.Join(s.flagForOperator(ctx, l, found), s.unclaim(ctx, l, act, resultRefused)); err != nil {
		return err
	}
	return fmt.Errorf("dead letter %d stays open: %w: %w", l.ID, why, found)
}

// closeLetter closes a letter whose payment has ended. It fails with errConflict if somebody else has closed or
// claimed the letter since l was read.
func (s *Service) closeLetter(ctx context.Context, l letter, state string, outcome Outcome, act action) (letter, error) {
	l.State, l.ClosedAt, l.InDoubt, l.Payment = state, s.now(), false, paymentAfter(outcome)
	act.Result = state
	err := s.db.Write(ctx, func(tx *gorm.DB) error {
		if err := markClosed(tx, l); err != nil {
			return err
		}
		if err := saveAction(tx, act); err != nil {
			return err
		}
		if act.JobID == 0 {
			return logAction(tx, l, act, l.Payment)
		}
		return countDiscard(tx, act.JobID, outcome == Succeeded)
	})
	if err == nil {
		s.metrics.closed.WithLabelValues(state).Inc()
	}
	return l, err
}

func paymentAfter(outcome Outcome) string {
	switch outcome {
	case Succeeded:
		return paymentPaid
	case Failed:
		return paymentFailed
	default:
		return paymentUntouched
	}
}
