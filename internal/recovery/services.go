package recovery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/outbox"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// Order is what was asked for, as any witness has it. The provider and the results keep only a part, so
// CustomerID and PaymentMethod can be empty.
type Order struct {
	schemas.OrderCreated
	KeyHash string // "" for another producer's order
}

func (o Order) whole() bool { return o.CustomerID != "" && o.PaymentMethod != "" }

// hasOptions reports whether the witness saw any of the order's optional fields.
func (o Order) hasOptions() bool {
	return o.ProviderCustomer != "" || o.Reference != "" || len(o.Metadata) > 0 || o.terms() != provider.Terms{}
}

func (o Order) terms() provider.Terms {
	return provider.Terms{PaymentMethodType: o.PaymentMethodType, Mandate: o.Mandate, CaptureMethod: o.CaptureMethod, ReturnURL: o.ReturnURL}
}

func (o *Order) setTerms(t provider.Terms) {
	o.PaymentMethodType, o.Mandate, o.CaptureMethod, o.ReturnURL = t.PaymentMethodType, t.Mandate, t.CaptureMethod, t.ReturnURL
}

// Outcome is how far an order has come.
type Outcome struct {
	Status      schemas.PaymentStatus // "" while it is pending
	IntentID    string
	FailureCode string
	AdviceCode  string
	Captured    int64     // of a paid order; 0 stands for all of it
	At          time.Time // when it ended
}

func (o Outcome) ended() bool { return o.Status != "" }

// Row is an order in the order service's table or in the ledger.
type Row struct {
	Order
	Outcome
	Operations  `json:"-"`
	DuplicateOf string // in the order service: the order that has this one's Idempotency-Key
	Disputed    bool   // in the ledger: it is held because somebody else may have charged it
	Held        bool   // in the ledger: it waits as a dead letter
}

// Operations is what a database has of the operations on a payment.
type Operations struct {
	CancelRequested bool
	CaptureAmount   int64

	Sequence       int64 // of the last event that the fields below reflect
	Phase          schemas.Phase
	WaitingSince   time.Time // in the ledger
	AmountRefunded int64
	ReferenceFreed bool
	DisputeStatus  string
	Refunds        []Refund
	Disputes       []Dispute // in the ledger
}

func (o Operations) refund(id string) (Refund, bool) {
	if i := slices.IndexFunc(o.Refunds, func(r Refund) bool { return r.ID == id }); i >= 0 {
		return o.Refunds[i], true
	}
	return Refund{}, false
}

// Refund is one refund, as a database or an event has it.
type Refund struct {
	ID                       string
	Amount                   int64
	Status                   schemas.RefundStatus
	FailureCode, ProviderRef string
	RequestedAt, ChangedAt   time.Time
	Sequence                 int64 // of the event that told of it; 0 if none has, and in the ledger
}

func (r Refund) open() bool {
	return r.Status == schemas.RefundPending || r.Status == schemas.RefundUnknown
}

func (r Refund) unsent() bool { return r.Status == schemas.RefundPending && r.ProviderRef == "" }

func (r Refund) same(other Refund) bool {
	return r.Status == other.Status && r.Amount == other.Amount && r.ProviderRef == other.ProviderRef
}

// Dispute is one dispute, as the ledger or an event has it.
type Dispute struct {
	ID       string
	Status   provider.DisputeStatus
	sequence int64
}

// Table is what the order service and the ledger have in common. No call takes more than PageSize ids or rows.
type Table interface {
	Store() Store
	// Newest is a time up to which the table has lost no row, going by its own rows. It is zero for an empty table.
	Newest(ctx context.Context) (time.Time, error)
	// Scan hands over the rows that are under way or have changed from since on, a page at a time. One may come twice.
	Scan(ctx context.Context, since time.Time, visit func([]Row) error) error
	Find(ctx context.Context, ids []string) (map[string]Row, error)
}

// OrderTable is the order service's part in a recovery.
type OrderTable interface {
	Table
	// AwaitWriters returns once the transactions that began before the alarm have ended.
	AwaitWriters(ctx context.Context) error
	// Restore inserts the rows that are missing, and gives pending ones their outcome. A row with
	// DuplicateOf gives up its Idempotency-Key. Each gets its cancel and its capture, and stays scheduled only if its Phase says so.
	Restore(ctx context.Context, rows []Row) error
	// Restate gives orders the phase, the refunds and the dispute status of the ledger's rows.
	Restate(ctx context.Context, payments []Row) error
}

// Ledger is the payment service's part in a recovery.
type Ledger interface {
	Table
	// Check returns an event in the form in which it would be charged, or false if it would be refused.
	Check(event schemas.OrderCreated, key []byte) (schemas.OrderCreated, bool)
	// CheckCommand does the same for a command about an order.
	CheckCommand(command schemas.PaymentCommand, orderID string) (schemas.PaymentCommand, bool)
	// Announce publishes an event for each piece of news, with its payment's present state.
	Announce(ctx context.Context, news []News) error
	// Restore carries the repairs out in one transaction.
	Restore(ctx context.Context, repairs []Repair) error
	// FailDuplicate makes sure that an order is never charged, and publishes that. If it is too
	// late, the outcome is paid. If it cannot yet tell, the error is ErrMayBeCharged or ErrUndecided.
	FailDuplicate(ctx context.Context, order Order) (Outcome, error)

	// Deployment is the name that our intents bear.
	Deployment() string
	// CompareWithProvider returns an alarm if the provider's newest intents since a time include one that the ledger lacks.
	CompareWithProvider(ctx context.Context, since time.Time) (*Alarm, error)
	// ListIntents hands over the account's intents since a time. If the adapter cannot list, there are none.
	ListIntents(ctx context.Context, since time.Time, visit func([]provider.Intent) error) error
	// ListRefunds and ListDisputes do likewise, and name each one's order. Refunds that were made by hand are left out unless asked for.
	ListRefunds(ctx context.Context, since time.Time, byHand bool, visit func(orderID string, refund provider.Refund) error) error
	ListDisputes(ctx context.Context, since time.Time, visit func(orderID string, dispute provider.Dispute) error) error
	// ChargesInOneCall reports whether the adapter is a provider.Charger.
	ChargesInOneCall() bool
}

// ErrMayBeCharged is about an order whose charge is under way, or that somebody else may have charged.
var ErrMayBeCharged = errors.New("it may be charged")

// CodeCanceledByRequest is the failure code of an order that the shop has cancelled.
const CodeCanceledByRequest = "canceled_by_request"

// ErrUndecided is about an order whose charge in one call may have been sent, though the provider does not show it. It is sent no more.
var ErrUndecided = errors.New("only a person can fail it")

// CodeDuplicateRequest is the failure code of a second order for one Idempotency-Key.
const CodeDuplicateRequest = "duplicate_request"

// A Repair is what one payment needs. Its row is inserted if it is missing. While it is pending and still
// has the intent Replaces, it gets the Outcome.
type Repair struct {
	Order
	Outcome
	Replaces   string
	WasSettled bool // already when it was compared

	// Look makes every later attempt ask the provider for the order's intents, since the ledger may have lost one.
	Look       bool
	Processing bool // the provider is at work on its charge or holds its amount, so no other order may have its reference
	Freed      bool // it was refunded in full, and so has given its reference up
	Publish    bool // its result, which Kafka lacks
	Resend     bool // the order, to the first retry topic

	Amendment *Amendment // nil if the ledger has all of its operations
}

// An Amendment is what the ledger lacks of the operations on a payment. Its events are news to nobody: see Ledger.Announce.
type Amendment struct {
	Sequence     int64 // which the payment's next event must pass
	Cancel       bool
	Capture      int64
	Phase        schemas.Phase
	WaitingSince time.Time // zero for now
	Disputes     []Dispute

	// Refunds are taken in this order: as the ledger had reported them, as the provider lists them, and as they were requested.
	// One that is new to the ledger and may still need a send counts as sent, with no answer, when it was requested.
	Reported  []Refund
	Listed    []provider.Refund
	Requested []Refund

	// From these times on, if they are set, the ledger may have lost the count of a send: of the refunds that it has, or of a charge in one call.
	RefundsSent, ChargeSent time.Time
}

// News is what an event tells its readers.
type News struct {
	OrderID string
	Type    schemas.EventType
	ID      string // of the refund or the dispute
	Status  string // the refund's, or the phase
}

// Letters is the dead letters' part in a recovery.
type Letters interface {
	Outbox() *outbox.Outbox
	// Missing returns those of the dead-letter topic's records that are not stored, and Restore stores them.
	Missing(ctx context.Context, records []*kgo.Record) ([]*kgo.Record, error)
	Restore(ctx context.Context, records []*kgo.Record) error
	// Open says, for each of the ids that any letter bears, whether that order waits as an open letter.
	Open(ctx context.Context, orderIDs []string) (map[string]bool, error)
	// StopJobs ends the bulk replays and discards that are running, and returns their ids.
	StopJobs(ctx context.Context) ([]int64, error)
	// Reconcile closes the letters whose orders have ended, and has the others looked up at the provider soon.
	Reconcile(ctx context.Context) error
}
