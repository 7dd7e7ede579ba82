// Package check judges a run of the pipeline against its five promises, from outside: the clients'
// own log, the HTTP APIs, the provider's charges and the topics.
//
// It shares no code with the product, so one mistake cannot hide in both. It reads Kafka with
// another client, decodes Avro by hand, and has its own table of currencies.
package check

import "time"

// Content is what an order asks for.
type Content struct {
	CustomerID    string `json:"customer_id"`
	Amount        int64  `json:"amount"`
	Currency      string `json:"currency"`
	PaymentMethod string `json:"payment_method"`
}

// Accepted is a line of the clients' log: the order API answered 202.
// Each idempotency key goes with a customer of its own, and a resend adds another line.
type Accepted struct {
	ID string
	Content
	At time.Time
}

// Order is what the order API says.
type Order struct {
	ID string `json:"id"`
	Content
	Status      string `json:"status"`
	FailureCode string `json:"failure_code"`
	DuplicateOf string `json:"duplicate_of"`
}

// Letter is what the dead-letter API says.
type Letter struct {
	ID      string `json:"id"`
	OrderID string `json:"order_id"`
	Cause   string `json:"cause"`
	State   string `json:"state"`
	InDoubt bool   `json:"in_doubt"`
}

// Charge is money that the provider moved, in its own units.
type Charge struct {
	OrderID  string `json:"order_id"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
}

// Event is an OrderCreated that a read_committed reader saw.
type Event struct {
	OrderID string
	Content
}

// Result is a PaymentCompleted that a read_committed reader saw.
type Result struct {
	OrderID  string
	Status   string // "paid" or "failed"
	Amount   int64
	Currency string
	SeenAt   time.Time
}

// Records is the content of the pipeline's topics.
type Records struct {
	Orders  []Event
	Hops    [][]Event // each retry topic in turn, then the dead-letter queue
	Results []Result
	// Bodies has, for each result, the webhook that must announce it.
	Bodies []Body
	// Copies counts, by order, the records that the test itself wrote to orders.
	Copies map[string]int
	// Unreadable describes each record that did not decode or had the wrong key.
	Unreadable []string
}

// Span is a stretch of time.
type Span struct{ From, To time.Time }

// Evidence is everything known about a run that has come to rest.
type Evidence struct {
	Accepted []Accepted
	Orders   []Order
	Letters  []Letter
	Charges  []Charge
	Records  Records
	Shop     *Shop // nil in a run without webhooks

	// StateLost says that a store went back in time. Wiped holds what the topics had before each wipe.
	StateLost bool
	Wiped     []Records

	// Calm lists the times with no fault and no recovery from one. Only they can tell
	// whether payments hold each other up: a healthy order may wait for Patience in them.
	Calm     []Span
	Patience time.Duration
}

// The mock provider's payment methods.
const (
	Healthy        = "pm_card_visa"
	Declined       = "pm_card_visa_chargeDeclined"
	NoFunds        = "pm_card_visa_chargeDeclinedInsufficientFunds"
	Authentication = "pm_card_authenticationRequired"
	FlakyOnce      = "pm_mock_flaky_1"
	FlakyTwice     = "pm_mock_flaky_2"
	Broken         = "pm_mock_broken"
	LostReply      = "pm_mock_lost_reply"
	Slow           = "pm_mock_slow"
)

func alwaysDeclined(method string) bool {
	return method == Declined || method == NoFunds || method == Authentication
}

// providerAmount is what the provider must show for an order. Stripe counts these two
// currencies in hundredths, although they have no minor unit.
func providerAmount(c Content) int64 {
	if c.Currency == "UGX" || c.Currency == "ISK" {
		return c.Amount * 100
	}
	return c.Amount
}
