package deadletter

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
	stateSettled   = "settled" // its payment got its final status some other way, or by an operator's decision
	stateJoined    = "joined"  // a further record of the letter JoinedTo: see ingest_join.go

	stateAny = "all" // only in queries: every state but joined
)

// What became of the payment behind a letter that was discarded or settled.
const (
	paymentPaid      = "paid"
	paymentFailed    = "failed"
	paymentUntouched = "untouched"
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
	Unrelated   bool   `json:"-"` // it came with a cause for which RefusedOnSight is true

	JoinKey string `json:"-"` // empty in a row from before migration 00002, until UpgradeOldLetters has run
	ExactID string `json:"-"` // the order's id, if OrderID had to be escaped for display

	// The lease that a discard or a resolution holds while it calls Work: see claim.go.
	Claim        string      `json:"-"`
	ClaimedUntil millis.Time `json:"-"`

	// Set if this record is a replay that failed again: see replay_headers.go.
	ReplayOf int64 `json:"replay_of,string,omitempty"`
	FromJob  int64 `json:"from_job,string,omitempty"`
	FromTurn int64 `json:"-"`
}

func (letter) TableName() string { return "dead_letters" }

// isOrder reports whether the record was decoded and accepted as an order. Any other record may carry the id of
// somebody's real order, so its letter must not hold or release that order, or join that order's letter.
func (l letter) isOrder() bool { return !l.Unrelated && (l.Amount != 0 || l.OrderedAt != 0) }

// isNeverWork reports whether Work must not act on the record. One that was refused on sight may carry the id of
// somebody's real payment. The exception is one that could not be decoded: it may be a good order once the registry
// has its schema again.
func (l letter) isNeverWork() bool { return l.Unrelated && !Undecoded(l.Cause) }

// shownAs is the id of the letter that stands for this row in the lists.
func (l letter) shownAs() int64 { return cmp.Or(l.JoinedTo, l.ID) }

// workID is the id by which [Work] knows the letter's order.
func (l letter) workID() string { return cmp.Or(l.ExactID, l.OrderID) }

// workIDs gives the id of each order among the letters, once.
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

// olderThan reports whether the order is from before cutoff. If the order's time is unknown, the letter's time is
// used, since an order is at least as old as its letter.
func (l letter) olderThan(cutoff millis.Time) bool {
	return l.DeadAt < cutoff || (l.OrderedAt != 0 && l.OrderedAt < cutoff)
}

// filter chooses letters. An empty field matches all.
type filter struct {
	Cause   string      `json:"cause,omitempty"`
	OrderID string      `json:"order_id,omitempty"`
	Since   millis.Time `json:"since,omitzero"` // inclusive
	Until   millis.Time `json:"until,omitzero"` // exclusive
	InDoubt *bool       `json:"in_doubt,omitempty"`
	FromJob int64       `json:"from_job,string,omitempty"` // the letters that came back from this job

	job int64 // the letters that this job acted on; not for a new job
}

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

	// What the operator stated in a resolution.
	Outcome     string `json:"outcome,omitempty"`
	ProviderRef string `json:"provider_ref,omitempty"`

	// deferred marks the second sending of a deferred replay. The first has already released the order and set the
	// headers, so this one does neither.
	deferred bool
}

const (
	resultStarted = "started" // under way, or cut short by a crash
	resultGaveUp  = "gave_up"
	resultRefused = "refused"
)

func (action) TableName() string { return "dead_letter_actions" }
