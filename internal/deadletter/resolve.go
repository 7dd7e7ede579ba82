package deadletter

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// resolutions are the outcomes that an operator can state.
var resolutions = map[string]Outcome{
	paymentPaid: Succeeded, paymentFailed: Failed, "unrelated": Unrelated,
}

// resolve passes an operator's decision to Work, under the same claim as a discard. The letter is closed with the
// payment's true outcome, which may differ from the decision. After "unrelated" the letter stays open, and can be
// replayed or discarded.
func (s *Service) resolve(ctx context.Context, id int64, act action) (letter, error) {
	act.Action = actionResolve
	l, act, err := s.claim(ctx, id, act)
	if err != nil {
		return l, err
	}
	decision := Resolution{Outcome: resolutions[act.Outcome], Ref: act.ProviderRef, Shown: l.Error}
	outcome, err := s.callWork(ctx, l, func(ctx context.Context, record *kgo.Record) (Outcome, error) {
		return s.work.Resolve(ctx, record, decision)
	})

	// What was done must be recorded, even if the caller has hung up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	switch {
	case errors.Is(err, ErrContradicted):
		return l, errors.Join(fmt.Errorf("dead letter %d stays open: %w", l.ID, err), s.unclaim(ctx, l, act, resultRefused))
	case needsOperator(err): // Work found a charge that the operator has not seen
		return l, s.leaveForOperator(ctx, l, act, fmt.Errorf("%w, since the letter did not show this yet", ErrContradicted), err)
	case err != nil:
		return l, s.giveUp(ctx, l, act, err)
	case outcome == Unrelated:
		return l, errors.Join(fmt.Errorf("dead letter %d: %w", l.ID, errNoPayment), s.unclaim(ctx, l, act, resultRefused))
	case outcome != Unsettled:
		return s.closeLetter(ctx, l, stateSettled, outcome, act)
	case decision.Outcome == Unrelated: // the charge was somebody else's, so this is an ordinary letter again
		if err := errors.Join(s.restoreCause(ctx, l), s.unclaim(ctx, l, act, stateOpen)); err != nil {
			return l, err
		}
		return findLetter(s.db.WithContext(ctx), l.ID)
	default:
		return l, s.giveUp(ctx, l, act, errStillWorking)
	}
}
