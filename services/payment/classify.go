package payment

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

// route is where a record goes after a failed attempt.
type route string

const (
	routeWait       route = "wait" // nowhere: it is tried again in place, and no attempt is spent
	routeRetry      route = "retry"
	routeDeadLetter route = "dead_letter"
)

// Causes appear in headers, dead letters, stories and metrics. Keep their names.
const (
	causeDeclined      = "retryable_decline"
	causeProcessing    = "still_processing"
	causeBusy          = "provider_busy"
	causeRejected      = "provider_rejected"
	causeProviderError = "provider_error"
	causeTimeout       = "provider_timeout"

	causeChargedElsewhere = "charged_elsewhere"
	causeUnknownIntent    = "unknown_intent"
	causeHeld             = "held" // for a reason that only its first dead letter shows

	causeRowRefused = "row_refused"

	causeRateLimited = "rate_limited"
	causeKeyRefused  = "key_refused"
	causeDatabase    = "database"
	causeRegistry    = "registry"
	causeInterrupted = "interrupted"
)

// classify says where each failure goes.
func classify(err error) (route, string) {
	_, declined := errors.AsType[*provider.Decline](err)
	_, unanswered := errors.AsType[*unansweredError](err)
	_, elsewhere := errors.AsType[*elsewhereError](err)
	held, isHeld := errors.AsType[*heldError](err)
	spent, isSpent := errors.AsType[*spentError](err)
	_, panicked := errors.AsType[middleware.RecoveredPanicError](err)
	switch {
	case errors.Is(err, schemas.ErrWithheld) && errors.Is(err, schemas.ErrUndecodable):
		return routeRetry, deadletter.CauseUndecodable // a registry's follower may not have a new schema yet
	case errors.Is(err, schemas.ErrWithheld):
		return routeRetry, deadletter.CauseWithheld
	case errors.Is(err, schemas.ErrUndecodable):
		return routeDeadLetter, deadletter.CauseUndecodable
	case errors.Is(err, errInvalidOrder):
		return routeDeadLetter, deadletter.CauseInvalid
	case errors.Is(err, errKeyMismatch):
		return routeDeadLetter, deadletter.CauseKeyMismatch
	case errors.Is(err, errConflict):
		return routeDeadLetter, deadletter.CauseConflict

	case isHeld:
		return routeDeadLetter, held.cause
	case elsewhere:
		return routeDeadLetter, causeChargedElsewhere
	case errors.Is(err, errReplaysFull):
		return routeDeadLetter, deadletter.CauseDeferred

	case isSpent:
		return routeRetry, spent.last.Cause
	case panicked:
		return routeRetry, retrytopic.CausePanic
	case rowRefused(err):
		return routeRetry, causeRowRefused
	case declined:
		return routeRetry, causeDeclined
	case errors.Is(err, errProcessing):
		return routeRetry, causeProcessing
	case errors.Is(err, provider.ErrBusy):
		return routeRetry, causeBusy
	case errors.Is(err, provider.ErrNotFound):
		return routeRetry, causeUnknownIntent

	case errors.Is(err, errCreateRunning):
		return routeWait, causeBusy
	case errors.Is(err, provider.ErrRateLimited):
		return routeWait, causeRateLimited
	case errors.Is(err, provider.ErrKeyRefused):
		return routeWait, causeKeyRefused
	case errors.Is(err, errLedger):
		return routeWait, causeDatabase
	case errors.Is(err, errRegistry):
		return routeWait, causeRegistry

	// These three become a retry when the fault looks like the payment's own.
	case errors.Is(err, provider.ErrRejected), errors.Is(err, provider.ErrKeyReused):
		return routeWait, causeRejected
	case unanswered && errors.Is(err, context.DeadlineExceeded):
		return routeWait, causeTimeout
	case unanswered:
		return routeWait, causeProviderError

	case errors.Is(err, errPaused), errors.Is(err, errStopping), errors.Is(err, errSuperseded), errors.Is(err, errWrongLedger):
		return routeWait, causeInterrupted
	default:
		return routeRetry, retrytopic.CauseError
	}
}

// classifyUnlessEnded spends no attempt once ctx has ended, as it does when the partition moves.
func classifyUnlessEnded(ctx context.Context, err error) (route, string) {
	if ctx.Err() != nil {
		return routeWait, causeInterrupted
	}
	return classify(err)
}

// rowRefused tells a row that the ledger will not take, as for a shop's own constraint or trigger, from an outage.
func rowRefused(err error) bool {
	return errors.Is(err, errLedger) && database.Refused(err) && !errors.Is(err, errVanished)
}
