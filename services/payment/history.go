package payment

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/provider"
)

const (
	// maxFailedAttempts bounds a payment's list. It keeps the first attempt and the latest ones.
	maxFailedAttempts = 20
	maxAnswerLength   = 200
)

// attemptKind says what an attempt was for. It is stored only where the topic and the failure code do not tell.
type attemptKind string

const (
	kindTry       attemptKind = "try" // to charge
	kindCancel    attemptKind = "cancel"
	kindDiscard   attemptKind = "discard"
	kindResolve   attemptKind = "resolve"
	kindReconcile attemptKind = "reconcile"
	kindSweep     attemptKind = "sweep"
	kindRecover   attemptKind = "recover"
	// kindDeadLetter is a discard, a resolve or a reconcile by an earlier release, which did not store which.
	kindDeadLetter attemptKind = "dead_letter"
)

// attempts are the failed ones that the payment has kept, and then the one that settled it.
func (p payment) attempts() []attemptEntry {
	all := append([]attemptEntry{}, p.failedAttempts().Entries...)
	for i := range all {
		all[i].Kind = cmp.Or(all[i].Kind, kindTry)
	}
	if !p.settled() {
		return all
	}
	return append(all, attemptEntry{
		Kind: p.settledKind(), Topic: p.SettledTopic, At: *p.SettledAt, Answer: cmp.Or(p.FailureCode, string(provider.IntentSucceeded)),
	})
}

func (p payment) settledKind() attemptKind {
	switch {
	case p.SettledBy != "":
		return p.SettledBy
	case p.SettledTopic == recoveryTopic:
		return kindRecover
	case p.SettledTopic == kafka.DeadLetterTopic && p.FailureCode == codeDiscarded:
		return kindDiscard
	case p.SettledTopic == kafka.DeadLetterTopic:
		return kindDeadLetter
	case p.FailureCode == codeCanceledByRequest:
		return kindCancel
	case p.SettledTopic == sweepTopic:
		return kindSweep
	}
	return kindTry
}

// attemptEntry is one attempt, as an operator sees it.
type attemptEntry struct {
	Kind   attemptKind `json:"kind,omitempty"` // a try is stored without one
	Topic  string      `json:"topic"`
	At     time.Time   `json:"at"`
	Cause  string      `json:"cause,omitempty"` // absent on the attempt that settled the payment
	Answer string      `json:"answer"`
}

// failedAttempts are those that did not settle a payment. The one that did is
// part of the settling write, so a clean payment stores none of this.
type failedAttempts struct {
	Entries []attemptEntry `json:"entries"`
	Omitted int            `json:"omitted,omitempty"` // the tries among those that were dropped
	// Held is set if the last entry made a dead letter. The next is then a replay's, however alike the two are.
	Held bool `json:"held,omitempty"`
	// Doubt stays set once a confirm may have gone through unseen.
	Doubt bool `json:"doubt,omitempty"`
	// FailedKeys counts the order's first idempotency keys, under which the provider has
	// stored a failure. Without it, each try in a long outage would go through them all.
	FailedKeys int `json:"failed_keys,omitempty"`
	// OrderedAt keeps the order's age for when it is sent again from the ledger: see resend.go.
	OrderedAt time.Time `json:"ordered_at,omitzero"`
	// Spent is how far the order has failed since it was last held. It lets duplicate records share its attempts.
	Spent chainPosition `json:"spent,omitzero"`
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
	// An intent with no failed attempt on record is in doubt too: an attempt may have died after its confirm.
	return !p.settled() && (p.chargedElsewhere() || p.chargeUnknown() || !p.waiting() && p.IntentID != "" && (f.Doubt || len(f.Entries) == 0))
}

func (p payment) chargedElsewhere() bool {
	return p.Hold == deadletter.CauseChargedElsewhere && p.Unrelated == ""
}

// add appends an entry, and reports whether it did. One with the kind, topic and cause of the last is
// left out, unless it is repeatable or brings the first doubt.
func (f *failedAttempts) add(entry attemptEntry, doubt, repeatable bool) bool {
	if last := len(f.Entries) - 1; last >= 0 && !repeatable && !f.Held && (f.Doubt || !doubt) &&
		f.Entries[last].Kind == entry.Kind && f.Entries[last].Topic == entry.Topic && f.Entries[last].Cause == entry.Cause {
		return false
	}
	if len(f.Entries) >= maxFailedAttempts {
		if f.Entries[1].Kind == "" {
			f.Omitted++
		}
		f.Entries = slices.Delete(f.Entries, 1, 2)
	}
	f.Entries, f.Doubt = append(f.Entries, entry), f.Doubt || doubt
	return true
}

// A producer can send one order thousands of times. Its duplicates share the order's attempts:
// the ledger notes which topics have had theirs, and a duplicate on such a topic moves on without
// a call to the provider. No duplicate is dropped, because a crash or an aborted transaction may
// have undone the first one's hop. They all end in the order's one dead letter.

// spentError sends a duplicate to the next topic.
type spentError struct{ last attemptEntry }

func (e *spentError) Error() string {
	return "another record of this order has had this attempt, which ended with: " + e.last.Answer
}

// chainPosition is a place in the chain of topics. The zero value is none.
type chainPosition struct {
	Replays int `json:"replays,omitempty"` // of the record that made the attempts
	Topics  int `json:"topics,omitempty"`  // how many, counted from the source
}

func (s chainPosition) covers(other chainPosition) bool {
	return other.Topics > 0 && other.Topics <= s.Topics && other.Replays <= s.Replays
}

func (s chainPosition) furthest(other chainPosition) chainPosition {
	if other.Replays > s.Replays {
		return other
	}
	return chainPosition{Replays: s.Replays, Topics: max(s.Topics, other.Topics)}
}

// checkSpent returns a *spentError if another duplicate of the order has made this attempt already.
func (p payment) checkSpent(attempt chainPosition) error {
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
