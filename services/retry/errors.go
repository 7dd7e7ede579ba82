package retry

import (
	"errors"
	"fmt"

	"gorm.io/gorm"
)

// The failures that a caller can do something about. problemFor gives each its HTTP status.
var (
	errNotFound    = errors.New("not found")
	errTaken       = errors.New("nothing was done")
	errTooOld      = errors.New("its order is too old")
	errNotEnded    = errors.New("its payment could not be ended; try again later")
	errNeedsPerson = errors.New("only a person can end it, with `payonce dlq resolve`")
	errNoPayment   = errors.New("its record stands for no payment, so there is nothing to resolve; discard it")
	errTooManyJobs = errors.New("too many jobs are running")
)

// taken explains why a guarded update of a letter changed nothing.
func taken(db *gorm.DB, id int64) error {
	l, err := findLetter(db, id)
	switch {
	case err != nil:
		return err
	case l.State == stateOpen:
		return fmt.Errorf("dead letter %d is being discarded or resolved: %w", id, errTaken)
	default:
		return fmt.Errorf("dead letter %d is already %s: %w", id, l.State, errTaken)
	}
}
