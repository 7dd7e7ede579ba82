package payment

import (
	"context"
	"errors"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

// classify says where each failure sends its record, and why.
func classify(err error) (retrytopic.Route, string) {
	_, declined := errors.AsType[*provider.Decline](err)
	_, inconclusive := errors.AsType[*resilience.InconclusiveError](err)
	_, elsewhere := errors.AsType[*elsewhereError](err)
	held, isHeld := errors.AsType[*heldError](err)
	spent, isSpent := errors.AsType[*spentError](err)
	_, alarm := errors.AsType[*recovery.Alarm](err)
	switch {
	case alarm:
		return retrytopic.RouteWait, causeInterrupted

	case errors.Is(err, schemas.ErrWithheld) && errors.Is(err, schemas.ErrUndecodable):
		return retrytopic.RouteRetry, deadletter.CauseUndecodable // a registry's follower may not have a new schema yet
	case errors.Is(err, schemas.ErrWithheld):
		return retrytopic.RouteRetry, deadletter.CauseWithheld
	case errors.Is(err, schemas.ErrUndecodable):
		return retrytopic.RouteDeadLetter, deadletter.CauseUndecodable
	case errors.Is(err, errInvalidOrder):
		return retrytopic.RouteDeadLetter, deadletter.CauseInvalid
	case errors.Is(err, errInvalidCommand):
		return retrytopic.RouteDeadLetter, deadletter.CauseInvalidCommand
	case errors.Is(err, errKeyMismatch):
		return retrytopic.RouteDeadLetter, deadletter.CauseKeyMismatch
	case errors.Is(err, errConflict):
		return retrytopic.RouteDeadLetter, deadletter.CauseConflict
	case errors.Is(err, errPruned):
		return retrytopic.RouteDeadLetter, deadletter.CausePruned

	case isHeld:
		return retrytopic.RouteDeadLetter, held.cause
	case elsewhere:
		return retrytopic.RouteDeadLetter, deadletter.CauseChargedElsewhere
	case errors.Is(err, resilience.ErrReplaysFull):
		return retrytopic.RouteDeadLetter, deadletter.CauseDeferred

	case isSpent:
		return retrytopic.RouteRetry, spent.last.Cause
	case rowRefused(err):
		return retrytopic.RouteRetry, causeRowRefused
	case declined:
		return retrytopic.RouteRetry, causeDeclined
	case errors.Is(err, errProcessing):
		return retrytopic.RouteRetry, causeProcessing
	case errors.Is(err, provider.ErrBusy):
		return retrytopic.RouteRetry, causeBusy
	case errors.Is(err, errUnknownCharge):
		return retrytopic.RouteRetry, deadletter.CauseUnknownCharge
	case errors.Is(err, provider.ErrNotFound):
		return retrytopic.RouteRetry, deadletter.CauseUnknownIntent

	case errors.Is(err, errCreateRunning):
		return retrytopic.RouteWait, causeBusy
	case errors.Is(err, provider.ErrRateLimited):
		return retrytopic.RouteWait, causeRateLimited
	case errors.Is(err, provider.ErrKeyRefused):
		return retrytopic.RouteWait, causeKeyRefused
	case errors.Is(err, errLedger):
		return retrytopic.RouteWait, causeDatabase
	case errors.Is(err, errRegistry):
		return retrytopic.RouteWait, causeRegistry

	// routeFailure makes a retry of these three when the fault looks like the payment's own.
	case errors.Is(err, provider.ErrRejected), errors.Is(err, provider.ErrKeyReused):
		return retrytopic.RouteWait, causeRejected
	case inconclusive && errors.Is(err, context.DeadlineExceeded):
		return retrytopic.RouteWait, causeTimeout
	case inconclusive:
		return retrytopic.RouteWait, causeProviderError

	case errors.Is(err, resilience.ErrPaused), errors.Is(err, resilience.ErrStopping), errors.Is(err, errSuperseded), errors.Is(err, errWrongLedger):
		return retrytopic.RouteWait, causeInterrupted
	default:
		return retrytopic.Classify(err) // a panic, or an error that we do not know
	}
}

// classifyUnlessEnded spends no attempt once ctx has ended, as it does when the partition moves.
func classifyUnlessEnded(ctx context.Context, err error) (retrytopic.Route, string) {
	if ctx.Err() != nil {
		return retrytopic.RouteWait, causeInterrupted
	}
	return classify(err)
}

// rowRefused tells a row that the ledger will not take, as for a shop's own constraint or trigger, from an outage.
func rowRefused(err error) bool {
	return errors.Is(err, errLedger) && database.Refused(err) && !errors.Is(err, errVanished)
}
