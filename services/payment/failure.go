package payment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
	"example.com/payonce/services/payment/internal/resilience"
)

// routeFailure says where the record goes after this attempt has failed with err.
func (a attempt) routeFailure(ctx context.Context, err error) retrytopic.Error {
	route, cause := classifyUnlessEnded(ctx, err)
	caller := a.provider.caller
	if call, ok := errors.AsType[*resilience.InconclusiveError](err); ok && caller.RecordFailure(ctx, call, a.provider.adapter.Probe) {
		route = retrytopic.RouteRetry
	}
	if route != retrytopic.RouteWait {
		caller.Done()
	}
	return retrytopic.Error{Route: route, Cause: cause, Err: err}
}

// leavesDoubt reports whether money may have moved unseen, now that this attempt has failed.
func (a attempt) leavesDoubt(before payment, f retrytopic.Error) bool {
	// An earlier attempt may have confirmed and then crashed before recording it.
	// Until we can read the intent, assume that money may have moved.
	if a.provider.retrieveFailed && (before.inDoubt() || f.Route != retrytopic.RouteWait) {
		return true
	}
	// These can happen at any line, and so after the confirm too.
	if f.Cause == causeRowRefused || f.Cause == retrytopic.CausePanic || f.Cause == retrytopic.CauseError {
		return before.IntentID != ""
	}
	inconclusive, _ := errors.AsType[*resilience.InconclusiveError](f.Err)
	return f.Cause == causeProcessing || f.Cause == causeBusy && f.Route != retrytopic.RouteWait ||
		inconclusive != nil && inconclusive.Op == resilience.Confirm && f.Cause != causeRejected
}

// failureRecorder writes failed attempts to the ledger.
type failureRecorder struct {
	chain retrytopic.Chain
	log   *slog.Logger

	// unstoredDoubts has the ids of the orders whose mark of doubt could not be written. Their next try writes it.
	unstoredDoubts sync.Map
	outageLog      rate.Sometimes // an outage of the database fails every payment in flight
}

// note writes down what a failed attempt has learned, and returns where the record goes after
// that. The mark of doubt and the hold are stored before the hop, so that no dead letter is without them.
func (r *failureRecorder) note(ctx context.Context, a attempt, p payment, f retrytopic.Error) retrytopic.Error {
	if p.OrderID == "" {
		return f
	}
	_, unstored := r.unstoredDoubts.LoadAndDelete(p.OrderID)
	tried := triedToCharge(f)
	doubt := unstored || tried && a.leavesDoubt(p, f)
	if !tried && !doubt {
		return f
	}

	holds := tried && r.becomesLetter(a.topic, f)
	err := a.noteFailedAttempt(ctx, p, f, doubt, holds)
	if rowRefused(err) && f.Route != retrytopic.RouteWait {
		// Waiting would never end, so the record moves on, and its headers carry the doubt: see
		// hadRowRefused. A cause that needs an operator means doubt already.
		if doubt && f.Cause != causeRowRefused && !deadletter.NeedsOperator(f.Cause) {
			f.Cause, f.Err = causeRowRefused, fmt.Errorf("%w; the attempt had ended with: %w", err, f.Err)
		}
		err = nil
		if holds && p.Hold == "" {
			err = r.holdAlone(ctx, a, p, f.Cause)
		}
	}
	if err == nil {
		return f
	}

	// The record stays where it is, and its next try writes what this one could not.
	if doubt {
		r.unstoredDoubts.Store(p.OrderID, true)
	}
	if f.Route != retrytopic.RouteWait {
		return retrytopic.Error{Route: retrytopic.RouteWait, Cause: causeDatabase, Err: err}
	}
	r.outageLog.Do(func() { r.log.WarnContext(ctx, "a failed attempt could not be added to its payment", "error", err) })
	return f
}

// holdAlone is for a ledger that has refused the whole write, and may still take the hold. It fails only in an outage.
func (r *failureRecorder) holdAlone(ctx context.Context, a attempt, p payment, cause string) error {
	_, err := a.ledger.hold(ctx, p, cause)
	if rowRefused(err) {
		r.log.WarnContext(ctx, "an order goes to the dead letters without its hold", "error", err)
		return nil
	}
	return err
}

// settled forgets a payment's unstored doubt, which no longer matters.
func (r *failureRecorder) settled(orderID string) { r.unstoredDoubts.Delete(orderID) }

// becomesLetter reports whether a failure sends a good order from a topic to the dead letters.
func (r *failureRecorder) becomesLetter(topic string, f retrytopic.Error) bool {
	return f.Route == retrytopic.RouteRetry && r.chain.LastTry(topic) || f.Route == retrytopic.RouteDeadLetter && !deadletter.RefusedOnSight(f.Cause)
}

// triedToCharge is false for an attempt that was cut short or turned away. Those are not listed among a payment's attempts.
func triedToCharge(f retrytopic.Error) bool {
	return !turnedAway(f.Err) && f.Cause != causeDatabase && f.Cause != causeInterrupted && f.Cause != deadletter.CauseDeferred
}

// noteFailedAttempt adds this attempt to the payment's failed ones, and holds the payment if asked to.
func (a attempt) noteFailedAttempt(ctx context.Context, p payment, f retrytopic.Error, doubt, holds bool) error {
	entry := attemptEntry{Topic: a.topic, At: time.Now().UTC(), Cause: f.Cause, Answer: text.Clean(retrytopic.Describe(f.Err), maxAnswerLength)}
	if p.CancelRequested {
		entry.Kind = kindCancel
	}
	failedKeys := p.failedKeys
	for {
		failed := p.failedAttempts()
		before, hold := failed.Spent, ""
		if holds {
			failed.Spent, hold = chainPosition{}, f.Cause // a replay starts afresh
		} else if f.Route == retrytopic.RouteRetry {
			failed.Spent = failed.Spent.furthest(a.position)
		}
		// A long outage is one entry and one write, however often the payment is tried.
		classified, _ := classify(f.Err) // the route before routeFailure could change it
		added := failed.add(entry, doubt, classified != retrytopic.RouteWait)
		if !added && failedKeys <= failed.FailedKeys && failed.Spent == before && !holds {
			return nil
		}
		failed.FailedKeys, failed.Held = max(failed.FailedKeys, failedKeys), holds
		failed.OrderedAt = earliest(a.orderedAt, failed.OrderedAt)
		encoded, err := json.Marshal(failed)
		if err != nil {
			return fmt.Errorf("%w: %w: %w", errLedger, database.ErrBadRow, err)
		}
		// If another attempt wrote first, this write changes nothing, and the loop adds to that attempt's list.
		if p, err = a.ledger.replaceFailedAttempts(ctx, p, string(encoded), hold); err != nil || p.written {
			return err
		}
	}
}
