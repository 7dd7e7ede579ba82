package retry

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
)

const (
	workTimeout   = 20 * time.Second
	finishTimeout = 5 * time.Second
	// claimTerm outlasts a discard that is alive, and is how long one that crashed keeps others from its letter.
	claimTerm = workTimeout + 2*finishTimeout
)

// What became of the payment behind a letter that was discarded or settled.
const (
	paymentPaid      = "paid"
	paymentFailed    = "failed"
	paymentUntouched = "untouched"
)

var errStillWorking = errors.New("the provider is still working on it")

// discard claims a letter, ends its payment and closes it. The claim decides any race before the payment is touched.
// The letter stays open until the payment has ended, so no crash leaves a pending order out of view.
func (o *office) discard(ctx context.Context, id int64, who action) (letter, error) {
	who.Action = actionDiscard
	l, who, err := o.claim(ctx, id, who)
	if err != nil {
		return l, err
	}
	outcome, err := o.callWork(ctx, l, o.work.Cancel)
	if err == nil && outcome == deadletter.Unsettled {
		err = errStillWorking
	}

	// What was done must be written down, even if the caller has gone.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	if forPerson(err) {
		return l, o.refuse(ctx, l, who, errNeedsPerson, err)
	}
	if err != nil {
		return l, errors.Join(fmt.Errorf("dead letter %d stays open: %w: %w", l.ID, errNotEnded, err), o.unclaim(ctx, l, who, resultGaveUp))
	}
	state := stateDiscarded
	if outcome == deadletter.Succeeded {
		state = stateSettled
	}
	return o.close(ctx, l, state, outcome, who)
}

func (o *office) claim(ctx context.Context, id int64, who action) (letter, action, error) {
	who.LetterID, who.At, who.Result = id, o.now(), resultStarted
	token := rand.Text()
	if who.JobID != 0 {
		token = "job " + strconv.FormatInt(who.JobID, 10) // a job that resumes takes over its own claims at once
	}
	var claimed []letter
	err := o.db.Write(ctx, func(tx *gorm.DB) error {
		err := tx.Raw(`UPDATE dead_letters SET claim = ?, claimed_until = ?
			WHERE id = ? AND state = ? AND (claimed_until < ? OR claim = ?) RETURNING ?`,
			token, who.At.Add(claimTerm), id, stateOpen, who.At, token, database.ColumnsOf(letter{})).Scan(&claimed).Error
		if err != nil {
			return err
		}
		if len(claimed) == 0 {
			return taken(tx, id)
		}
		who.ID = 0 // Write may run this twice
		return tx.Create(&who).Error
	})
	if err != nil {
		return letter{}, who, err
	}
	return claimed[0], who, nil
}

// callWork hands a letter's record to one of Work's methods.
func (o *office) callWork(
	ctx context.Context, l letter, call func(context.Context, *kgo.Record) (deadletter.Outcome, error),
) (deadletter.Outcome, error) {
	// What could not be decoded then may be an order now, as when the registry has its schema again.
	if l.Unrelated && !deadletter.Unread(l.Cause) {
		return deadletter.Unrelated, nil // it may bear the id of somebody's real payment
	}
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	raw, err := findRecord(o.db.WithContext(ctx), l)
	if err != nil {
		return deadletter.Unsettled, err
	}
	return call(ctx, raw.kafka())
}

func (o *office) unclaim(ctx context.Context, l letter, who action, result string) error {
	return o.db.Write(ctx, func(tx *gorm.DB) error {
		// The claim's mark stays: the call may have got through, which is for the reconciler to find out.
		err := tx.Exec("UPDATE dead_letters SET claimed_until = 0 WHERE id = ? AND claim = ?", l.ID, l.Claim).Error
		if err != nil {
			return err
		}
		return tx.Model(&who).Update("result", result).Error
	})
}

// close ends a letter whose payment has ended, unless it has been closed or claimed since l was read.
func (o *office) close(ctx context.Context, l letter, state string, outcome deadletter.Outcome, who action) (letter, error) {
	l.State, l.ClosedAt, l.InDoubt, l.Payment = state, o.now(), false, paymentUntouched
	paid := 0
	switch outcome {
	case deadletter.Succeeded:
		l.Payment, paid = paymentPaid, 1
	case deadletter.Failed:
		l.Payment = paymentFailed
	default:
	}
	who.Result = state

	err := o.db.Write(ctx, func(tx *gorm.DB) error {
		closed := tx.Exec(`UPDATE dead_letters SET state = ?, closed_at = ?, in_doubt = ?, payment = ?
			WHERE id = ? AND state = ? AND claim = ? AND claimed_until = ?`,
			l.State, l.ClosedAt, l.InDoubt, l.Payment, l.ID, stateOpen, l.Claim, l.ClaimedUntil)
		if closed.Error != nil {
			return closed.Error
		}
		if closed.RowsAffected == 0 {
			return taken(tx, l.ID)
		}
		who := who // Write may run this twice, and Save sets the id
		if err := tx.Save(&who).Error; err != nil || who.JobID == 0 {
			return err
		}
		return tx.Exec("UPDATE dead_letter_jobs SET done = done + 1, paid = paid + ? WHERE id = ?", paid, who.JobID).Error
	})
	if err == nil {
		o.metrics.closed.WithLabelValues(state).Inc()
	}
	return l, err
}
