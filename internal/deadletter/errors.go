package deadletter

import (
	"errors"
)

// The failures that a caller can do something about. problemFor gives each its HTTP status.
var (
	errNotFound      = errors.New("not found")
	errConflict      = errors.New("nothing was done") // somebody else acted first
	errTooOld        = errors.New("its order is too old")
	errNotEnded      = errors.New("its payment could not be ended; try again later")
	errNeedsOperator = errors.New("only a person can end it, with `payonce dlq resolve`")
	errNoPayment     = errors.New("its record stands for no payment, so there is nothing to resolve; discard it")
	errTooManyJobs   = errors.New("too many jobs are running")

	// These two follow the name of the field that is at fault.
	errUnknownPlan = errors.New("names no dry run of the last day with this action and filter")
	errKeyReused   = errors.New("was used for another request")
)

var errStillWorking = errors.New("the provider is still working on it")
