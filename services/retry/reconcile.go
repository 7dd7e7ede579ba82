package retry

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/time/rate"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/retrytopic"
)

// maxLookUpFailures in a row mean that the provider is away, and end the round.
const maxLookUpFailures = 5

// reconcile settles the letters whose payment has ended at the provider, round after round until ctx ends.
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

// reconcileRound goes through the letters above an id, and returns where the next round should start: a round that is
// cut short does not begin again, so letters that always fail cannot starve the rest.
func (o *office) reconcileRound(ctx context.Context, after int64) (int64, error) {
	pace := rate.NewLimiter(rate.Limit(o.cfg.ReconcileRate), 1)
	failures := 0
	for {
		// A claim that is no longer held marks a discard that crashed or gave up, perhaps after its cancel got through.
		var batch []letter
		err := letters(o.db.WithContext(ctx), stateOpen, filter{}).
			Where("id > ? AND (in_doubt OR claim <> '') AND claimed_until < ?", after, now()).
			Where("(NOT unrelated OR cause = ?)", retrytopic.CauseUndecodable).
			Order("id").Limit(100).Find(&batch).Error
		if err != nil {
			return after, fmt.Errorf("list dead letters in doubt: %w", err)
		}
		if len(batch) == 0 {
			return 0, nil
		}
		for _, l := range batch {
			if err := pace.Wait(ctx); err != nil {
				return after, err
			}
			after = l.ID
			if err := o.reconcileLetter(ctx, l); err == nil || errors.Is(err, errTaken) {
				failures = 0
			} else if failures++; failures == maxLookUpFailures {
				return after, fmt.Errorf("look up dead letter %d: %w", l.ID, err)
			}
		}
	}
}

func (o *office) reconcileLetter(ctx context.Context, l letter) error {
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	raw, err := findRecord(o.db.WithContext(ctx), l)
	if err != nil {
		return err
	}
	record := raw.kafka()
	outcome, err := o.work.LookUp(ctx, record)
	if err != nil {
		return err
	}
	if outcome == retrytopic.Succeeded || outcome == retrytopic.Failed {
		who := action{LetterID: l.ID, Action: actionReconcile, By: "reconciler", Reason: "the payment had ended", At: now()}
		_, err := o.close(ctx, l, stateSettled, outcome, who)
		return err
	}

	// The look-up may have shown that no money moved.
	summary, err := o.describe(ctx, record)
	if err != nil || summary.InDoubt {
		return err
	}
	return o.exec(ctx, `UPDATE dead_letters SET in_doubt = ?, claim = ''
		WHERE id = ? AND state = ? AND claim = ? AND claimed_until = ?`, false, l.ID, stateOpen, l.Claim, l.ClaimedUntil)
}
