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

// Route is where a failed record goes.
type Route string

// The routes, as chosen by the functions of the same names.
const (
	RouteRetry      Route = "retry"
	RouteDeadLetter Route = "dead_letter"
	RouteWait       Route = "wait"
)

// Error is a handler's failure, with where its record goes. Retry, DeadLetter and Wait make one.
type Error struct {
	Route Route
	Cause string
	Err   error
}

func (e *Error) Error() string {
	if e.Err == nil {
		return e.Cause
	}
	return e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// Retry sends the record to the next retry topic, or after the last one to the
// dead letters. The cause should be one of a few fixed words, since it labels metrics. The
// header keeps up to 64 of its letters, digits, dots and dashes, and has _ for any other character.
func Retry(cause string, err error) error { return &Error{RouteRetry, cause, err} }

// DeadLetter sends the record straight to the dead letters. It is for one that
// no number of tries can help.
func DeadLetter(cause string, err error) error { return &Error{RouteDeadLetter, cause, err} }

// Wait keeps the record where it is and delivers it again after a backoff,
// spending no attempt. It is for a fault that is not this record's.
func Wait(err error) error { return &Error{RouteWait, "wait", err} }

// Classify says where a handler's error sends its record, and why.
func Classify(err error) (route Route, cause string) {
	if routed, ok := errors.AsType[*Error](err); ok {
		return routed.Route, routed.Cause
	}
	if _, ok := errors.AsType[middleware.RecoveredPanicError](err); ok {
		return RouteRetry, CausePanic
	}
	return RouteRetry, CauseError
}

// Describe is an error's text as a header keeps it. It leaves a panic's stack to the log.
func Describe(err error) string {
	if recovered, ok := errors.AsType[middleware.RecoveredPanicError](err); ok {
		return fmt.Sprint("panic: ", recovered.V)
	}
	return err.Error()
}
