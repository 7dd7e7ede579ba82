package resilience

// Operation names a call to the provider, in metrics and errors.
type Operation string

// The operations.
const (
	Create   Operation = "create"
	Confirm  Operation = "confirm"
	Retrieve Operation = "retrieve"
	Cancel   Operation = "cancel"
	Probe    Operation = "probe"
	Search   Operation = "search"
	List     Operation = "list"
	Account  Operation = "account"

	Capture      Operation = "capture"
	Refund       Operation = "refund"
	ListRefunds  Operation = "list_refunds"
	ListDisputes Operation = "list_disputes"
)

// Operations lists them all.
var Operations = []Operation{Create, Confirm, Retrieve, Cancel, Probe, Search, List, Account, Capture, Refund, ListRefunds, ListDisputes}

// movesMoney reports whether a pause holds the operation up.
func (op Operation) movesMoney() bool { return op == Confirm || op == Capture || op == Refund }

// Request says on whose behalf calls are made.
type Request struct {
	OrderID string
	// Stopping is closed when the process shuts down. It may be nil.
	Stopping <-chan struct{}
	// Operator is for work that starts no charge, so that it skips the queue and the breaker. It keeps to the replays'
	// share of the rate, and a pause holds up only its captures and refunds.
	Operator bool
	// StartUp frees an Operator's calls from that share. A process serves nothing until its first checks are done.
	StartUp bool

	// Replay is for a dead letter that was sent again. It keeps to the replays' share of the rate.
	Replay bool
	// Load is how much of Topic's consumer a replay takes while it waits. All of a topic's replays together may take 1.
	Topic string
	Load  float64
}
