package deadletter

import (
	"context"
)

// discard claims a letter, ends its payment, and then closes the letter. The claim comes first, so that a race is
// decided before the payment is touched. The close comes last, so that a crash cannot leave a pending order without
// an open letter.
func (s *Service) discard(ctx context.Context, id int64, act action) (letter, error) {
	act.Action = actionDiscard
	l, act, err := s.claim(ctx, id, act)
	if err != nil {
		return l, err
	}
	outcome, err := s.callWork(ctx, l, s.work.Cancel)
	if err == nil && outcome == Unsettled {
		err = errStillWorking
	}

	// What was done must be recorded, even if the caller has hung up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	switch {
	case needsOperator(err):
		return l, s.leaveForOperator(ctx, l, act, errNeedsOperator, err)
	case err != nil:
		return l, s.giveUp(ctx, l, act, err)
	case outcome == Succeeded: // too late: the order is paid
		return s.closeLetter(ctx, l, stateSettled, outcome, act)
	default:
		return s.closeLetter(ctx, l, stateDiscarded, outcome, act)
	}
}
