package retry

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
)

// needsPerson reports whether a letter with this cause must be resolved, since neither a replay nor a discard can end it.
func needsPerson(cause string) bool { return cause == "charged_elsewhere" || cause == "unknown_intent" }

// resolutions are the outcomes that a person can state.
var resolutions = map[string]deadletter.Outcome{
	paymentPaid: deadletter.Succeeded, paymentFailed: deadletter.Failed, "unrelated": deadletter.Unrelated,
}

// resolve passes a person's word to Work, under the same claim as a discard. The letter ends with the payment's true
// outcome, which may differ from that word. After "unrelated" it stays open, and can be replayed or discarded.
func (o *office) resolve(ctx context.Context, id int64, who action) (letter, error) {
	who.Action = actionResolve
	l, who, err := o.claim(ctx, id, who)
	if err != nil {
		return l, err
	}
	word := deadletter.Resolution{Outcome: resolutions[who.Outcome], Ref: who.ProviderRef, Shown: l.Error}
	outcome, err := o.callWork(ctx, l, func(ctx context.Context, record *kgo.Record) (deadletter.Outcome, error) {
		return o.work.Resolve(ctx, record, word)
	})

	// What was done must be written down, even if the caller has gone.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	switch {
	case errors.Is(err, deadletter.ErrContradicted):
		return l, errors.Join(fmt.Errorf("dead letter %d stays open: %w", l.ID, err), o.unclaim(ctx, l, who, resultRefused))
	case forPerson(err):
		return l, o.refuse(ctx, l, who, fmt.Errorf("%w, since the letter did not show this yet", deadletter.ErrContradicted), err)
	case err != nil:
	case outcome == deadletter.Unrelated:
		return l, errors.Join(fmt.Errorf("dead letter %d: %w", l.ID, errNoPayment), o.unclaim(ctx, l, who, resultRefused))
	case outcome != deadletter.Unsettled:
		return o.close(ctx, l, stateSettled, outcome, who)
	case word.Outcome == deadletter.Unrelated:
		if err := errors.Join(o.reassess(ctx, l), o.unclaim(ctx, l, who, stateOpen)); err != nil {
			return l, err
		}
		return findLetter(o.db.WithContext(ctx), l.ID)
	default:
		err = errStillWorking
	}
	return l, errors.Join(fmt.Errorf("dead letter %d stays open: %w: %w", l.ID, errNotEnded, err), o.unclaim(ctx, l, who, resultGaveUp))
}

// forPerson reports whether an error from Work says that only a person can end the letter.
func forPerson(err error) bool {
	route, _ := retrytopic.Classify(err)
	return route == retrytopic.RouteDeadLetter
}

// refuse ends an action in which Work found something that a person must see, and gives its caller's error.
func (o *office) refuse(ctx context.Context, l letter, who action, why, found error) error {
	if err := errors.Join(o.escalate(ctx, l, found), o.unclaim(ctx, l, who, resultRefused)); err != nil {
		return err
	}
	return fmt.Errorf("dead letter %d stays open: %w: %w", l.ID, why, found)
}

// escalate gives an open letter the cause and the text of such an error, and marks it in doubt.
func (o *office) escalate(ctx context.Context, l letter, found error) error {
	_, cause := retrytopic.Classify(found)
	description := text.Clean(found.Error(), maxErrorBytes)
	if l.Cause == cause && l.Error == description && l.InDoubt {
		return nil
	}
	o.log.WarnContext(ctx, "a dead letter needs `payonce dlq resolve`", "id", l.ID, "order_id", l.OrderID, "cause", cause, "error", description)
	return o.db.Write(ctx, func(tx *gorm.DB) error { return diagnose(tx, l.ID, cause, description, true) })
}

// reassess follows a call in which Work found nothing that needs a person. The letter gets back the cause that it
// came with, and is in doubt only if Work says so. A letter that has been claimed or diagnosed since l was read is
// left as it is.
func (o *office) reassess(ctx context.Context, l letter) error {
	raw, err := findRecord(o.db.WithContext(ctx), l)
	if err != nil {
		return err
	}
	record := raw.kafka()
	about, err := o.describe(ctx, record)
	if err != nil {
		return err
	}
	cause, description := causeOf(retrytopic.ParseHeaders(record.Headers))
	if l.Cause == cause && l.InDoubt == about.InDoubt {
		return nil
	}
	return o.db.Write(ctx, func(tx *gorm.DB) error {
		unchanged := tx.Where("claim = ? AND claimed_until = ? AND cause = ? AND in_doubt = ?", l.Claim, l.ClaimedUntil, l.Cause, l.InDoubt)
		return diagnose(unchanged, l.ID, cause, description, about.InDoubt)
	})
}

// diagnose changes what an open letter says of its payment, and notes when, so that a job can tell what its dry run
// showed. Only a record that stands for a payment gets here, even if it was undecodable when it came.
func diagnose(tx *gorm.DB, id int64, cause, description string, inDoubt bool) error {
	return tx.Model(&letter{}).Where("id = ? AND state = ?", id, stateOpen).Updates(map[string]any{
		"cause": cause, "error": description, "in_doubt": inDoubt, "unrelated": false,
		"cause_changed_at": gorm.Expr("CASE WHEN cause = ? THEN cause_changed_at ELSE ? END", cause, database.NowMillis(tx)),
		"doubt_changed_at": gorm.Expr("CASE WHEN in_doubt = ? THEN doubt_changed_at ELSE ? END", inDoubt, database.NowMillis(tx)),
	}).Error
}
