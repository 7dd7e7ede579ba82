package retry

import (
	"cmp"
	"slices"

	"example.com/payonce/internal/millis"
)

// A letter starts open and moves to one of the other states, once.
const (
	stateOpen      = "open"
	stateReplayed  = "replayed"
	stateDiscarded = "discarded"
	stateSettled   = "settled" // its payment had ended without us, or on a person's word
	stateJoined    = "joined"  // a further record of the letter JoinedTo
)

// letter is a row of dead_letters, and an item of the API.
type letter struct {
	ID        int64       `json:"id,string"`
	OrderID   string      `json:"order_id"`
	State     string      `json:"state"`
	Cause     string      `json:"cause"`
	Error     string      `json:"error"`
	Amount    int64       `json:"amount"`
	Currency  string      `json:"currency"`
	InDoubt   bool        `json:"in_doubt"`
	Attempts  int         `json:"attempts"`
	Replays   int         `json:"replays"`
	Partition int32       `json:"partition" gorm:"column:kafka_partition"`
	Offset    int64       `json:"offset" gorm:"column:kafka_offset"`
	OrderedAt millis.Time `json:"ordered_at,omitzero"`
	DeadAt    millis.Time `json:"dead_at"`
	ClosedAt  millis.Time `json:"closed_at,omitzero"`
	Payment   string      `json:"payment,omitempty"` // paid, failed or untouched, once discarded or settled
	JoinedTo  int64       `json:"joined_to,string,omitempty"`

	Fingerprint string `json:"-"` // identifies the Kafka record
	Size        int    `json:"-"` // of the stored bytes
	Unrelated   bool   `json:"-"` // refused on sight: Work never gets it, except to try an undecodable record again

	JoinKey string `json:"-"` // empty in a row of the first release, until it is adopted
	ExactID string `json:"-"` // the order's id, where OrderID had to be escaped

	// A discard or a resolution claims the letter while it calls Work, which no SQL transaction may wait for.
	Claim        string      `json:"-"`
	ClaimedUntil millis.Time `json:"-"`

	// The bulk replay that this letter came back from, if any, and its turn in that replay.
	FromJob  int64 `json:"-"`
	FromTurn int64 `json:"-"`
}

func (letter) TableName() string { return "dead_letters" }

// isOrder reports whether the record was decoded and accepted as an order. Any other record may bear the id of
// somebody's real order, so it holds nothing, releases nothing and joins no order's letter.
func (l letter) isOrder() bool { return !l.Unrelated && (l.Amount != 0 || l.OrderedAt != 0) }

// isOrderSQL is isOrder for a query.
const isOrderSQL = "(NOT unrelated AND (amount <> 0 OR ordered_at <> 0))"

// workID is the name of the letter's order for [Work].
func (l letter) workID() string { return cmp.Or(l.ExactID, l.OrderID) }

// workIDs names the orders among the letters, each once.
func workIDs(of []letter) []string {
	var ids []string
	for _, l := range of {
		if l.isOrder() {
			ids = append(ids, l.workID())
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// olderThan goes by the order's time. Where that is unknown the order is at least as old as its letter.
func (l letter) olderThan(cutoff millis.Time) bool {
	return l.DeadAt < cutoff || (l.OrderedAt != 0 && l.OrderedAt < cutoff)
}

// olderThanSQL is olderThan for a query, with the argument @cutoff.
const olderThanSQL = "(dead_at < @cutoff OR (ordered_at <> 0 AND ordered_at < @cutoff))"

const (
	actionReplay    = "replay"
	actionDiscard   = "discard"
	actionResolve   = "resolve"
	actionReconcile = "reconcile"
)

// action records who did what to a letter, when and why.
type action struct {
	ID       int64       `json:"-"`
	LetterID int64       `json:"-"`
	Action   string      `json:"action"`
	By       string      `json:"by" gorm:"column:actor"`
	Reason   string      `json:"reason"`
	AllowOld bool        `json:"allow_old,omitempty"`
	JobID    int64       `json:"job_id,string,omitempty"`
	At       millis.Time `json:"at" gorm:"column:acted_at"`
	Result   string      `json:"result"` // the state that it led to, or one of those below

	// What a person stated in a resolution.
	Outcome     string `json:"outcome,omitempty"`
	ProviderRef string `json:"provider_ref,omitempty"`

	resend bool // it goes on with a replay that was deferred, so it lifts no hold and stays in that replay's job
}

const (
	resultStarted = "started" // under way, or cut short by a crash
	resultGaveUp  = "gave_up"
	resultRefused = "refused"
)

func (action) TableName() string { return "dead_letter_actions" }
