package payment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/text"
)

// failure is how an attempt ended, and where its record goes.
type failure struct {
	route route
	cause string
	err   error
}

// storeFailure writes down what a failed attempt has learned, and returns where the record
// goes after that. The mark of doubt and the hold are stored before the hop, so that no dead
// letter is without them. If the database is away, the record waits. If it refuses the row,
// waiting would never end, so the record moves on.
func (s *Service) storeFailure(ctx context.Context, p payment, a attempt, f failure) failure {
	if p.OrderID == "" {
		return f
	}
	_, unstored := s.unstoredDoubts.LoadAndDelete(p.OrderID)
	tried := triedToCharge(f)
	doubt := unstored || tried && a.provider.leavesDoubt(p, f.route, f.cause, f.err)
	if !tried && !doubt {
		return f
	}

	holds := tried && s.becomesLetter(a.topic, f.route, f.cause)
	switch err := s.noteSetback(ctx, p, a, f, doubt, holds); {
	case err == nil:
		return f
	case f.route == routeWait || !rowRefused(err):
		if doubt {
			s.unstoredDoubts.Store(p.OrderID, true)
		}
		if f.route != routeWait {
			return failure{routeWait, causeDatabase, err}
		}
		s.outageLog.Do(func() { s.log.WarnContext(ctx, "an attempt is missing from the payment's story", "error", err) })
	case doubt && f.cause != causeRowRefused && f.cause != causeChargedElsewhere && f.cause != causeUnknownIntent:
		// The record's headers carry the doubt instead: see Describe. The other two causes always mean doubt.
		f.cause, f.err = causeRowRefused, fmt.Errorf("%w; the attempt had ended with: %w", err, f.err)
	}

	if holds && p.Hold == "" { // the ledger may take the hold by itself
		if _, err := s.ledger.hold(ctx, p, f.cause); rowRefused(err) {
			s.log.WarnContext(ctx, "an order goes to the dead letters without its hold", "error", err)
		} else if err != nil {
			if doubt { // no header carries it while the record waits
				s.unstoredDoubts.Store(p.OrderID, true)
			}
			return failure{routeWait, causeDatabase, err}
		}
	}
	return f
}

// triedToCharge is false for an attempt that was cut short or turned away, which has no story to tell.
func triedToCharge(f failure) bool {
	return !turnedAway(f.err) && f.cause != causeDatabase && f.cause != causeInterrupted && f.cause != deadletter.CauseDeferred
}

// answerOf leaves a panic's stack to the log.
func answerOf(err error) string {
	if panicked, ok := errors.AsType[middleware.RecoveredPanicError](err); ok {
		return fmt.Sprint("panic: ", panicked.V)
	}
	return err.Error()
}

// noteSetback adds a failed attempt to the payment's story, and holds the payment if asked to.
func (s *Service) noteSetback(ctx context.Context, p payment, a attempt, f failure, doubt, holds bool) error {
	entry := storyEntry{Topic: a.topic, At: time.Now().UTC(), Cause: f.cause, Answer: text.Clean(answerOf(f.err), maxAnswerLength)}
	failedKeys := p.failedKeys
	for {
		story := p.setbacks()
		before, hold := story.Spent, ""
		if holds {
			story.Spent, hold = spentAttempts{}, f.cause // a replay starts afresh
		} else if f.route == routeRetry {
			story.Spent = story.Spent.and(a.spends)
		}
		// A long outage is one entry and one write, however often the payment is tried.
		firstRoute, _ := classify(f.err)
		if !story.add(entry, doubt, firstRoute != routeWait) && failedKeys <= story.FailedKeys && story.Spent == before && !holds {
			return nil
		}
		story.FailedKeys = max(story.FailedKeys, failedKeys)
		story.OrderedAt = earliest(a.orderedAt, story.OrderedAt)
		encoded, err := json.Marshal(story)
		if err != nil {
			return fmt.Errorf("%w: %w: %w", errLedger, database.ErrBadRow, err)
		}
		// If a rival attempt wrote first, this one adds to that story and does not replace it.
		if p, err = s.ledger.replaceSetbacks(ctx, p, string(encoded), hold); err != nil || p.written {
			return err
		}
	}
}
