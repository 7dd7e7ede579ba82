package retry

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
	"example.com/payonce/internal/deadletter"
)

const (
	// maxLookUpFailures in a row mean that the provider is away, and end a pass through the letters.
	maxLookUpFailures = 5
	lookUpBatch       = 100

	// A claim that is no longer held marks an action that crashed or gave up, perhaps after its call got through.
	uncertainSQL = "(in_doubt OR claim <> '')"
)

// reconcile settles the letters whose payment has ended, round after round until ctx ends.
func (o *office) reconcile(ctx context.Context) {
	if o.cfg.ReconcileInterval == 0 {
		return
	}
	var after int64
	for backoff.Sleep(ctx, o.cfg.ReconcileInterval) == nil {
		var err error
		if after, err = o.reconcileRound(ctx, after); err != nil && ctx.Err() == nil {
			o.log.Warn("the reconciler goes on in its next round", "error", err)
		}
	}
}

// reconcileRound asks the ledger about every open letter, and then the provider about some. It returns the id after
// which the next round takes up the letters in doubt.
func (o *office) reconcileRound(ctx context.Context, after int64) (int64, error) {
	if err := errors.Join(o.adopt(ctx), o.settleAllEnded(ctx)); err != nil {
		return after, err
	}
	pace := rate.NewLimiter(rate.Limit(o.cfg.ReconcileRate), 1)
	after, err := o.lookUpUncertain(ctx, &lookUps{office: o, pace: pace}, after)
	return after, errors.Join(err, o.lookUpOthers(ctx, &lookUps{office: o, pace: pace}))
}

// unclaimed starts a query for the open letters that nobody is acting on.
func (o *office) unclaimed(ctx context.Context) *gorm.DB {
	return letters(o.db.WithContext(ctx), stateOpen, filter{}).Where("claimed_until < ?", o.now())
}

func (o *office) settleAllEnded(ctx context.Context) error {
	for after := int64(0); ; {
		var batch []letter
		err := o.unclaimed(ctx).Where("id > ? AND "+isOrderSQL, after).Order("id").Limit(rowsPerStatement).Find(&batch).Error
		if err != nil {
			return fmt.Errorf("list open dead letters: %w", err)
		}
		if len(batch) == 0 {
			return nil
		}
		if err := o.settleEnded(ctx, batch); err != nil {
			return err
		}
		after = batch[len(batch)-1].ID
	}
}

// settleEnded closes those of the open letters whose payment the ledger has settled.
func (o *office) settleEnded(ctx context.Context, open []letter) error {
	open = slices.DeleteFunc(open, func(l letter) bool { return !l.isOrder() })
	if len(open) == 0 {
		return nil
	}
	outcomes, err := o.work.Ended(ctx, workIDs(open))
	if err != nil {
		return fmt.Errorf("ask which payments have ended: %w", err)
	}
	for _, l := range open {
		if outcome, ended := outcomes[l.workID()]; ended {
			if err := o.settle(ctx, l, outcome); database.Refused(err) {
				o.log.WarnContext(ctx, "the database refuses to close a dead letter whose payment has ended", "id", l.ID, "error", err)
			} else if err != nil && !errors.Is(err, errTaken) {
				return err
			}
		}
	}
	return nil
}

func (o *office) settle(ctx context.Context, l letter, outcome deadletter.Outcome) error {
	who := action{LetterID: l.ID, Action: actionReconcile, By: "reconciler", Reason: "the payment had ended", At: o.now()}
	_, err := o.close(ctx, l, stateSettled, outcome, who)
	return err
}

// lookUpUncertain goes through the letters in doubt above an id, and returns where the next round should start: a pass
// that is cut short does not begin again, so letters that always fail cannot starve the rest.
func (o *office) lookUpUncertain(ctx context.Context, pass *lookUps, after int64) (int64, error) {
	for {
		var batch []letter
		err := o.unclaimed(ctx).Where("id > ? AND (claim <> '' OR in_doubt AND look_up_at <= ?)", after, o.now()).
			Where("(NOT unrelated OR cause IN (?, ?))", deadletter.CauseUndecodable, deadletter.CauseWithheld).
			Order("id").Limit(lookUpBatch).Find(&batch).Error
		if err != nil {
			return after, fmt.Errorf("list dead letters in doubt: %w", err)
		}
		if len(batch) == 0 {
			return 0, nil
		}
		for _, l := range batch {
			after = l.ID
			if err := pass.next(ctx, l); err != nil {
				return after, err
			}
		}
	}
}

// lookUpOthers asks about the letters that are not in doubt, since somebody may have charged their orders by hand.
// It takes the most overdue first, and about one interval's worth, so that a large backlog cannot delay the next round.
func (o *office) lookUpOthers(ctx context.Context, pass *lookUps) error {
	began := o.now()
	for {
		var batch []letter
		err := o.unclaimed(ctx).Where("look_up_at < ? AND NOT "+uncertainSQL+" AND "+isOrderSQL, began).
			Where("cause <> ?", deadletter.CauseDeferred). // its replay will look
			Order("look_up_at, id").Limit(lookUpBatch).Find(&batch).Error
		if err != nil {
			return fmt.Errorf("list dead letters to look up: %w", err)
		}
		for _, l := range batch {
			if err := pass.next(ctx, l); err != nil {
				return err
			}
		}
		if len(batch) < lookUpBatch || o.now() >= began.Add(o.cfg.ReconcileInterval) {
			return nil
		}
	}
}

// lookUps is one pass of calls to the provider.
type lookUps struct {
	*office
	pace     *rate.Limiter
	failures int // in a row
}

// next looks up one letter and says when it is due again. It fails only when the pass should end.
func (p *lookUps) next(ctx context.Context, l letter) error {
	if err := p.pace.Wait(ctx); err != nil {
		return err
	}
	due := p.now() // after a failure it goes to the back of the queue
	var stop error
	if err := p.lookUp(ctx, l); err == nil || errors.Is(err, errTaken) {
		p.failures, due = 0, due.Add(lookUpPause(l))
	} else if p.failures++; p.failures == maxLookUpFailures {
		stop = fmt.Errorf("look up dead letter %d: %w", l.ID, err)
	}
	return errors.Join(stop, p.exec(ctx, "UPDATE dead_letters SET look_up_at = ? WHERE id = ?", due, l.ID))
}

// lookUpPause grows with the letter's age, because a provider allows only so many reads a month.
func lookUpPause(l letter) time.Duration {
	age := time.Since(l.DeadAt.Time())
	if l.InDoubt {
		return min(age/24, time.Hour)
	}
	return min(age/2, 24*time.Hour)
}

func (o *office) lookUp(ctx context.Context, l letter) error {
	outcome, err := o.callWork(ctx, l, o.work.LookUp)
	switch {
	case forPerson(err):
		return o.escalate(ctx, l, err)
	case err != nil:
		return err
	case outcome == deadletter.Succeeded || outcome == deadletter.Failed:
		return o.settle(ctx, l, outcome)
	case outcome == deadletter.Unsettled:
		ctx, cancel := context.WithTimeout(ctx, workTimeout)
		defer cancel()
		if err := o.reassess(ctx, l); err != nil {
			return err
		}
	}
	if l.Claim == "" {
		return nil
	}
	return o.exec(ctx, "UPDATE dead_letters SET claim = '' WHERE id = ? AND state = ? AND claim = ? AND claimed_until = ?",
		l.ID, stateOpen, l.Claim, l.ClaimedUntil)
}
