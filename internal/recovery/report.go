package recovery

// Kind names one sort of Change.
type Kind string

// The kinds of change. Programs read these names in the output of `payonce recover --json`, so keep them.
const (
	OrderRestored   Kind = "order_restored"
	StatusSet       Kind = "status_set"
	PaymentRestored Kind = "payment_restored"
	PaymentSettled  Kind = "payment_settled"
	IntentStored    Kind = "intent_stored"
	RequestRestored Kind = "request_restored"
	PhaseRestored   Kind = "phase_restored"
	RefundRestored  Kind = "refund_restored"
	DisputeRestored Kind = "dispute_restored"
	StateSet        Kind = "state_set"
	CommandSent     Kind = "command_sent"
	EventSent       Kind = "event_sent"
	LetterRestored  Kind = "letter_restored"
	ResultSent      Kind = "result_sent"
	OrderResent     Kind = "order_resent"
	RepeatRemoved   Kind = "repeat_removed"
	DuplicateFound  Kind = "duplicate_found"
	JobStopped      Kind = "job_stopped"

	// NeedsPerson changes nothing. It is a difference that only a person can mend.
	NeedsPerson Kind = "needs_person"
)

// A Change is one thing that a recovery has done, or in a dry run would do. Its texts may be anybody's.
type Change struct {
	Kind    Kind   `json:"kind"`
	OrderID string `json:"order_id"`
	Detail  string `json:"detail"`
}

// A Reporter hears what a recovery does, from one goroutine at a time.
type Reporter interface {
	// Say gives a sentence about the recovery as a whole.
	Say(sentence string)
	// Progress says how many things a step has dealt with. It is called often.
	Progress(step string, done int)
	Change(Change)
}

// Summary is how a recovery has ended.
type Summary struct {
	Changes map[Kind]int
	// Alarmed says that state was lost. Unless it was a dry run, the alarm has ended.
	Alarmed bool
}

// Differs reports whether there was anything to mend.
func (s Summary) Differs() bool {
	for kind := range s.Changes {
		if kind != NeedsPerson {
			return true
		}
	}
	return s.Alarmed
}
