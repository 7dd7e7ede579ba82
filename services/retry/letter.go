package retry

// A letter starts open and moves to one of the other states, once.
const (
	stateOpen      = "open"
	stateReplayed  = "replayed"
	stateDiscarded = "discarded"
	stateSettled   = "settled" // its payment had ended without us
)

// letter is a row of dead_letters, and an item of the API.
type letter struct {
	ID        int64   `json:"id,string"`
	OrderID   string  `json:"order_id"`
	State     string  `json:"state"`
	Cause     string  `json:"cause"`
	Error     string  `json:"error"`
	Amount    int64   `json:"amount"`
	Currency  string  `json:"currency"`
	InDoubt   bool    `json:"in_doubt"`
	Attempts  int     `json:"attempts"`
	Replays   int     `json:"replays"`
	Partition int32   `json:"partition" gorm:"column:kafka_partition"`
	Offset    int64   `json:"offset" gorm:"column:kafka_offset"`
	OrderedAt instant `json:"ordered_at,omitzero"`
	DeadAt    instant `json:"dead_at"`
	ClosedAt  instant `json:"closed_at,omitzero"`
	Payment   string  `json:"payment,omitempty"` // paid, failed or untouched, once discarded or settled

	Fingerprint string `json:"-"` // identifies the Kafka record
	Size        int    `json:"-"` // of the stored bytes
	Unrelated   bool   `json:"-"` // refused on sight, so Work must not act on it, unless it was undecodable and is no longer

	// A discard holds the letter while it calls Work, which no SQL transaction may wait for.
	Claim        string  `json:"-"`
	ClaimedUntil instant `json:"-"`

	// The bulk replay that this letter came back from, if any, and its turn in that replay.
	FromJob  int64 `json:"-"`
	FromTurn int64 `json:"-"`
}

func (letter) TableName() string { return "dead_letters" }

// olderThan goes by the order's time. Where that is unknown the order is at least as old as its letter.
func (l letter) olderThan(cutoff instant) bool {
	return l.DeadAt < cutoff || (l.OrderedAt != 0 && l.OrderedAt < cutoff)
}

// olderThanSQL is olderThan for a query, with the argument @cutoff.
const olderThanSQL = "(dead_at < @cutoff OR (ordered_at <> 0 AND ordered_at < @cutoff))"

const (
	actionReplay    = "replay"
	actionDiscard   = "discard"
	actionReconcile = "reconcile"
)

// action records who did what to a letter, when and why.
type action struct {
	ID       int64   `json:"-"`
	LetterID int64   `json:"-"`
	Action   string  `json:"action"`
	By       string  `json:"by" gorm:"column:actor"`
	Reason   string  `json:"reason"`
	AllowOld bool    `json:"allow_old,omitempty"`
	JobID    int64   `json:"job_id,string,omitempty"`
	At       instant `json:"at" gorm:"column:acted_at"`
	Result   string  `json:"result"` // the state that it led to, or one of the two below
}

const (
	resultStarted = "started" // a discard under way, or cut short by a crash
	resultGaveUp  = "gave_up"
)

func (action) TableName() string { return "dead_letter_actions" }
