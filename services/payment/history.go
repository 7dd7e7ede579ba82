package payment

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	"example.com/payonce/internal/deadletter"
)

const (
	// maxFailedAttempts bounds a payment's list. It keeps the first attempt and the latest ones.
	maxFailedAttempts = 20
	maxAnswerLength   = 200
)

// attemptEntry is one attempt, as an operator sees it.
type attemptEntry struct {
	Topic  string    `json:"topic"`
	At     time.Time `json:"at"`
	Cause  string    `json:"cause,omitempty"` // absent on the attempt that settled the payment
	Answer string    `json:"answer"`
}

// failedAttempts are those that did not settle a payment. The one that did is
// part of the settling write, so a clean payment stores none of this.
type failedAttempts struct {
	Entries []attemptEntry `json:"entries"`
	Omitted int            `json:"omitted,omitempty"`
	// Doubt stays set once a confirm may have gone through unseen.
	Doubt bool `json:"doubt,omitempty"`
	// FailedKeys counts the order's first idempotency keys, under which the provider has
	// stored a failure. Without it, each try in a long outage would go through them all.
	FailedKeys int `json:"failed_keys,omitempty"`
	// OrderedAt keeps the order's age for a copy that is made from the ledger: see resend.go.
	OrderedAt time.Time `json:"ordered_at,omitzero"`
	// Spent lets copies of the order share its attempts.
	Spent spentAttempts `json:"spent,omitzero"`
}

func (f failedAttempts) last() attemptEntry {
	if len(f.Entries) == 0 {
		return attemptEntry{}
	}
	return f.Entries[len(f.Entries)-1]
}

func (p payment) failedAttempts() (f failedAttempts) {
	if p.FailedAttempts != "" && json.Unmarshal([]byte(p.FailedAttempts), &f) != nil {
		return failedAttempts{Doubt: true}
	}
	return f
}

// inDoubt reports whether money may have moved that the ledger does not show.
func (p payment) inDoubt() bool {
	f := p.failedAttempts()
	elsewhere := p.Hold == deadletter.CauseChargedElsewhere && p.Unrelated == ""
	return !p.settled() && (elsewhere || p.IntentID != "" && (f.Doubt || len(f.Entries) == 0))
}

// add appends an entry, and reports whether it did. One with the topic and cause of the last is
// left out, unless it is repeatable or brings the first doubt.
func (f *failedAttempts) add(entry attemptEntry, doubt, repeatable bool) bool {
	if last := len(f.Entries) - 1; last >= 0 && !repeatable && (f.Doubt || !doubt) &&
		f.Entries[last].Topic == entry.Topic && f.Entries[last].Cause == entry.Cause {
		return false
	}
	if len(f.Entries) >= maxFailedAttempts {
		f.Entries, f.Omitted = slices.Delete(f.Entries, 1, 2), f.Omitted+1
	}
	f.Entries, f.Doubt = append(f.Entries, entry), f.Doubt || doubt
	return true
}

// A producer can send one order thousands of times. Its copies share the order's attempts:
// the ledger notes which topics have had theirs, and a copy on such a topic moves on without
// a call to the provider. No copy is dropped, because a crash or an aborted transaction may
// have undone the first one's hop. They all end in the order's one dead letter.

// spentError sends a copy to the next topic.
type spentError struct{ last attemptEntry }

func (e *spentError) Error() string {
	return "another record of this order has had this attempt, which ended with: " + e.last.Answer
}

// spentAttempts is how far along the chain of topics an order has failed since it was last held.
type spentAttempts struct {
	Replays int `json:"replays,omitempty"` // of the record that made the attempts
	Topics  int `json:"topics,omitempty"`
}

func (s spentAttempts) covers(other spentAttempts) bool {
	return other.Topics > 0 && other.Topics <= s.Topics && other.Replays <= s.Replays
}

func (s spentAttempts) and(other spentAttempts) spentAttempts {
	if other.Replays > s.Replays {
		return other
	}
	return spentAttempts{Replays: s.Replays, Topics: max(s.Topics, other.Topics)}
}

// checkSpent returns a *spentError if another copy of the order has made this attempt already.
func (p payment) checkSpent(attempt spentAttempts) error {
	if failed := p.failedAttempts(); failed.Spent.covers(attempt) && len(failed.Entries) > 0 {
		return &spentError{failed.last()}
	}
	return nil
}

// heldError sends a record that meets a hold to the dead letters.
type heldError struct{ cause, lastAnswer string }

func (e *heldError) Error() string { return "held until its dead letter is replayed" + e.lastAnswer }

func (p payment) heldError() error {
	err := &heldError{cause: p.Hold}
	if last := p.failedAttempts().last(); last.Answer != "" {
		err.lastAnswer = "; its last attempt ended with: " + last.Answer
	}
	return err
}

// turnedAway reports whether the ledger's notes ended an attempt before its first call.
func turnedAway(err error) bool {
	_, held := errors.AsType[*heldError](err)
	_, spent := errors.AsType[*spentError](err)
	return held || spent
}
