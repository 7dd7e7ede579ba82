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
)

// Operations lists them all.
var Operations = []Operation{Create, Confirm, Retrieve, Cancel, Probe, Search, List, Account}

// Request says on whose behalf calls are made.
type Request struct {
	OrderID string
	// Stopping is closed when the process shuts down. It may be nil.
	Stopping <-chan struct{}
	// Operator is for work that starts no charge, so that neither a pause nor the breaker holds it up.
	Operator bool

	// Replay is for a dead letter that was sent again. It keeps to the replays' share of the rate.
	Replay bool
	// Load is how much of Topic's consumer a replay takes while it waits. All of a topic's replays together may take 1.
	Topic string
	Load  float64
}
