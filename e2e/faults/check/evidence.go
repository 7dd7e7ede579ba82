// Package check judges a run of the pipeline against its six promises, from outside: the clients'
// own log, the HTTP APIs, the provider's records and the topics.
//
// It shares no code with the product, so one mistake cannot hide in both. It reads Kafka with
// another client, decodes Avro by hand, and has its own table of currencies.
package check

import (
	"strings"
	"time"
)

// Content is what an order asks for.
type Content struct {
	CustomerID    string `json:"customer_id"`
	Amount        int64  `json:"amount"`
	Currency      string `json:"currency"`
	PaymentMethod string `json:"payment_method"`
	Terms
}

// Terms make an order wait. A plain order has none.
type Terms struct {
	MethodType    string    `json:"payment_method_type,omitempty"`
	Mandate       string    `json:"mandate,omitempty"`
	CaptureMethod string    `json:"capture_method,omitempty"`
	ReturnURL     string    `json:"return_url,omitempty"`
	NotBefore     time.Time `json:"not_before,omitzero"`
}

// asSent leaves out the defaults that the order API spells out.
func (c Content) asSent() Content {
	if c.MethodType == "card" {
		c.MethodType = ""
	}
	if c.CaptureMethod == "automatic" {
		c.CaptureMethod = ""
	}
	return c
}

// Prompt reports whether the order has no reason to wait.
func (c Content) Prompt() bool { return c.PaymentMethod == Healthy && c.Terms == Terms{} }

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

	CreatedAt      time.Time `json:"created_at"`
	Phase          string    `json:"phase"`
	ProviderRef    string    `json:"provider_ref"`
	AmountCaptured int64     `json:"amount_captured"`
	AmountRefunded int64     `json:"amount_refunded"`
	DisputeStatus  string    `json:"dispute_status"`
}

// Action is something that a person does about an order.
type Action string

// The first three are also the types of their commands.
const (
	AskCancel     Action = "cancel"
	AskCapture    Action = "capture"
	AskRefund     Action = "refund"
	PassChallenge Action = "pass" // the customer, at the provider's 3-D Secure page
	FailChallenge Action = "fail"
	RefundByHand  Action = "refund by hand" // at the provider
	ResolveFailed Action = "resolve"        // the operator calls an unknown refund failed
)

// Request is a line of the clients' log of actions. It stands for all the tries up to an answer.
type Request struct {
	OrderID string
	Action  Action
	Key     string // a refund's idempotency key, or the id of the refund that is resolved
	Amount  int64  // 0 asks for all

	Accepted bool
	InDoubt  bool      // a try got no answer, and can have been carried out whatever the last one was told
	At       time.Time // of the answer
	Told     Refund    // the answer, if a refund was accepted
}

// Refund is what the order API, or an event, says of one.
type Refund struct {
	ID          string `json:"id"`
	Amount      int64  `json:"amount"`
	Status      string `json:"status"`
	FailureCode string `json:"failure_code"`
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

// Object is an intent, a refund or a dispute as the provider lists it, in its own units.
type Object struct {
	ID       string `json:"id"`
	Intent   string `json:"payment_intent"` // of a refund or a dispute
	Status   string `json:"status"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
	Created  int64  `json:"created"`
	Metadata struct {
		OrderID  string `json:"order_id"`
		RefundID string `json:"refund_id"`
	} `json:"metadata"`
}

// Account is all that the provider lists.
type Account struct{ Intents, Refunds, Disputes []Object }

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
	Captured int64 // 0 in a paid result means all
}

// Command is a PaymentCommand that a read_committed reader saw.
type Command struct {
	Action Action
	Event
}

// Change is a PaymentEvent that a read_committed reader saw.
type Change struct {
	OrderID    string
	Sequence   int64
	Type       string
	OccurredAt time.Time

	Amount             int64
	Currency, Phase    string
	Captured, Refunded int64
	DisputeStatus      string

	Refund                    Refund
	DisputeID, DisputeOutcome string
}

// Records is the content of the pipeline's topics.
type Records struct {
	Orders  []Event
	Hops    [][]Event // each retry topic in turn, then the dead-letter queue
	Results []Result
	// Commands and Changes have each order's records in the order of their partition.
	Commands []Command
	Changes  []Change
	// Bodies has the webhooks that must announce the results and the changes.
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

	Requests []Request
	Refunds  map[string][]Refund // the order API's, by order
	Provider Account
	// ActionTimeout is how long a customer has for 3-D Secure.
	ActionTimeout time.Duration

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
	Debit          = "pm_mock_debit"
	DebitFails     = "pm_mock_debit_fails"
	RefundFails    = "pm_card_refundFail"
	Disputed       = "pm_card_createDispute"
)

func (c Content) alwaysDeclined() bool {
	method := c.PaymentMethod
	return method == Declined || method == NoFunds || method == DebitFails || method == Authentication && c.ReturnURL == ""
}

// ProviderUnits is how many of the provider's units make one of ours. Stripe counts these two
// currencies in hundredths, although they have no minor unit.
func ProviderUnits(currency string) int64 {
	if strings.EqualFold(currency, "UGX") || strings.EqualFold(currency, "ISK") {
		return 100
	}
	return 1
}
