package deadletter

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"
)

// Work is the payment service as this package sees it. A record's work is charging its order. Every method must be safe to
// repeat and to run concurrently.
type Work interface {
	// Describe says what a record is about. It fails only for a temporary fault, and is then called again.
	Describe(ctx context.Context, record *kgo.Record) (Summary, error)

	// Hold keeps the work with these ids from being done, whatever record asks for it, until Release. It is a
	// fallback, since the last attempt has usually done that, and it leaves out work that has been replayed.
	// Both write within tx, so they commit together with the change to the letter.
	Hold(tx *gorm.DB, ids []string) error
	Release(tx *gorm.DB, ids []string) error

	// Cancel ends the work for good. It reports Succeeded if the work had already been done, and Unrelated for a
	// record that stands for no work. An error made by retrytopic.DeadLetter says that only an operator can end the work.
	Cancel(ctx context.Context, record *kgo.Record) (Outcome, error)
	// Resolve applies an operator's decision, and reports the true outcome. After the decision Unrelated, that is
	// Unsettled. If the facts contradict the decision, it fails with ErrContradicted.
	Resolve(ctx context.Context, record *kgo.Record, r Resolution) (Outcome, error)

	// LookUp asks the provider whether the work has ended, and records it if so. It starts nothing, and fails as Cancel does.
	LookUp(ctx context.Context, record *kgo.Record) (Outcome, error)
	// Ended gives the outcomes of those of the ids whose work has ended. It reads only the database.
	Ended(ctx context.Context, ids []string) (map[string]Outcome, error)

	// Progress says how far the replayed work with these ids has come. It reads only the database.
	Progress(ctx context.Context, ids []string) (map[string]Progress, error)
	// Paused reports whether an operator has paused all work.
	Paused() bool
}

// Progress is where replayed work stands. The zero value is work that has not been tried yet.
type Progress struct {
	Outcome    Outcome
	HandedOver bool // it waits for the customer, a bank or a capture, and needs no record any more
	Retried    bool // the replay has failed at least once, and was sent on to the next retry topic
	Held       bool // it has failed again, and is held

	// UnansweredAt is when the provider was last seen not to answer for it.
	UnansweredAt time.Time
}

// HoldFunc is [Work.Hold].
type HoldFunc func(tx *gorm.DB, ids []string) error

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
	// Pending says that Cancel would find work to end. That can be so even for a record that cannot be decoded.
	Pending bool
}

// Resolution is an operator's decision about work whose outcome we cannot learn ourselves.
type Resolution struct {
	// Outcome is Succeeded or Failed, which end the work, or Unrelated, which
	// says that the charge which blocked the work belongs to somebody else.
	Outcome Outcome
	// Ref is the provider's id of the charge that the operator means.
	Ref string
	// Shown is the letter's error as the operator saw it. The decision covers only
	// the charges that Shown or Ref names.
	Shown string
}

// ErrContradicted refuses a Resolution that does not agree with the facts.
var ErrContradicted = errors.New("the resolution is refused")
