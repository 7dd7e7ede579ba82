// Package billing charges a file of invoices through the order API: `payonce load --file`.
//
// It keeps no state of its own. The orders that the API holds for a row's reference decide whether the row is
// sent and under which Idempotency-Key, so a run can be killed, repeated or run twice at once.
package billing

import (
	"errors"
	"time"

	"example.com/payonce/provider"
)

// Flags are the settings that only billing has. They have no variables, so that
// an environment shared with other commands can neither start a run nor change what it does.
type Flags struct {
	File          string   `env:"-" placeholder:"PATH" help:"Bill the rows of this CSV or JSON lines file, and send no sample orders."`
	Results       string   `env:"-" placeholder:"PATH" help:"With --file: where to write each row's result. Default: beside the file, ending in .results.csv."`
	DryRun        bool     `env:"-" help:"With --file: check it and say what would be sent, but send nothing."`
	IgnoreColumns []string `env:"-" placeholder:"NAME" help:"With --file: columns to leave out. Any other unknown column is refused."`
	MaxTries      int      `env:"-" default:"5" help:"With --file: the most orders that one reference may have on one payment method. 1 repeats no decline."`
}

// Config says what to bill and where.
type Config struct {
	Flags
	URL, APIKey              string
	DeadLettersURL, AdminKey string
	// StallTimeout ends a run in which no order has ended, or the API has not answered, for this long.
	StallTimeout time.Duration
	// Amounts refuses what the provider could not charge. It may be nil.
	Amounts provider.AmountChecker
}

func (c Config) validate() error {
	switch {
	case c.File == "":
		return errors.New("--file is empty: give the path of a CSV or JSON lines file")
	case c.MaxTries < 1:
		return errors.New("--max-tries must be at least 1")
	case c.StallTimeout <= 0:
		return errors.New("--stall-timeout must be positive")
	}
	return nil
}

// Exit statuses. Any other error, which means that the run did not finish, has the usual 1.
const (
	exitInvalid   = 2 // the file or a flag is wrong, and nothing was sent
	exitUnpaid    = 3 // some rows failed or are still pending
	exitAttention = 4 // some rows disagree with their orders, or the API refused them
)

type exitError struct {
	error
	code int
}

func (e exitError) ExitCode() int { return e.code }
