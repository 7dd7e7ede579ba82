package retrytopic

import (
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
)

// The causes that this package gives by itself.
const (
	CauseError    = "error"     // the handler's error was not marked
	CausePanic    = "panic"     // the handler panicked
	CauseTooLarge = "too_large" // the record does not fit the next retry topic
	CauseRefused  = "refused"   // the next retry topic calls the record invalid
)

// The causes for a record that is refused on sight. The id in it may belong to
// other, healthy work, which its dead letter then leaves alone.
const (
	CauseUndecodable = "undecodable"
	CauseWithheld    = "schema_withheld"
	CauseInvalid     = "invalid_order"
	CauseKeyMismatch = "key_mismatch"
	CauseConflict    = "conflict"
)

// RefusedOnSight reports whether cause is one of those above.
func RefusedOnSight(cause string) bool {
	return Unread(cause) || cause == CauseInvalid || cause == CauseKeyMismatch || cause == CauseConflict
}

// Unread reports whether cause is that of a record which could not be decoded, and may be an order once it can.
func Unread(cause string) bool { return cause == CauseUndecodable || cause == CauseWithheld }

// Route is where a failed record goes.
type Route int

// The routes, as chosen by the functions of the same names.
const (
	RouteRetry Route = iota
	RouteDeadLetter
	RouteWait
)

type routedError struct {
	route Route
	cause string
	err   error
}

func (e *routedError) Error() string {
	if e.err == nil {
		return e.cause
	}
	return e.err.Error()
}

func (e *routedError) Unwrap() error { return e.err }

// Retry sends the record to the next retry topic, or after the last one to the
// dead letters. The cause is one of a few fixed words: it labels metrics.
func Retry(cause string, err error) error { return &routedError{RouteRetry, cause, err} }

// DeadLetter sends the record straight to the dead letters. It is for one that
// no number of tries can help.
func DeadLetter(cause string, err error) error { return &routedError{RouteDeadLetter, cause, err} }

// Wait keeps the record where it is and delivers it again after a backoff,
// spending no attempt. It is for a fault that is not this record's.
func Wait(err error) error { return &routedError{RouteWait, "wait", err} }

// Classify says where a handler's error sends its record, and why.
func Classify(err error) (route Route, cause string) {
	if routed, ok := errors.AsType[*routedError](err); ok {
		return routed.route, routed.cause
	}
	if _, ok := errors.AsType[middleware.RecoveredPanicError](err); ok {
		return RouteRetry, CausePanic
	}
	return RouteRetry, CauseError
}

// describe leaves a panic's stack to the log.
func describe(err error) string {
	if recovered, ok := errors.AsType[middleware.RecoveredPanicError](err); ok {
		return fmt.Sprint("panic: ", recovered.V)
	}
	return err.Error()
}
