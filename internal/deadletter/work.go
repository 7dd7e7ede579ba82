package deadletter

import (
	"errors"
	"time"
)

// Outcome is what became of the work that a dead letter stands for.
type Outcome string

// The outcomes of cancelling or looking up a dead letter's work.
const (
	Succeeded Outcome = "succeeded"
	Failed    Outcome = "failed"
	Unsettled Outcome = "unsettled"
	// Unrelated is a record that is undecodable, invalid or conflicting, and so
	// stands for no work.
	Unrelated Outcome = "unrelated"
)

// Summary is what an operator needs to know about a dead letter's work.
type Summary struct {
	ID        string
	Amount    int64
	Currency  string
	CreatedAt time.Time
	Content   any  // the decoded record, for JSON; nil if it cannot be decoded
	InDoubt   bool // money may have moved
}

// Resolution is a person's word on work whose outcome we cannot learn ourselves.
type Resolution struct {
	// Outcome is Succeeded or Failed, which end the work, or Unrelated, which
	// says that what stood in its way belongs to somebody else.
	Outcome Outcome
	// Ref is the provider's id of the charge that the person means.
	Ref string
	// Shown is the letter's error as the person saw it. Their word covers only the
	// charges that it or Ref names.
	Shown string
}

// ErrContradicted refuses a Resolution that does not agree with the facts.
var ErrContradicted = errors.New("the resolution is refused")
