package recovery

import (
	"context"
	"errors"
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
	return o.ProviderCustomer != "" || o.Reference != "" || len(o.Metadata) > 0
}

// Outcome is how far an order has come.
type Outcome struct {
	Status      schemas.PaymentStatus // "" while it is pending
	IntentID    string
	FailureCode string
	AdviceCode  string
	At          time.Time // when it ended
}

func (o Outcome) ended() bool { return o.Status != "" }

// Row is an order in the order service's table or in the ledger.
type Row struct {
	Order
	Outcome
	DuplicateOf string // in the order service: the order that has this one's Idempotency-Key
	Disputed    bool   // in the ledger: it is held because somebody else may have charged it
}

// Table is what the order service and the ledger have in common. No call takes more than PageSize ids or rows.
type Table interface {
	Store() Store
	// Newest is a time up to which the table has lost no row, going by its own rows. It is zero for an empty table.
	Newest(ctx context.Context) (time.Time, error)
	// Scan hands over the rows that are pending or from since on, a page at a time.
	Scan(ctx context.Context, since time.Time, visit func([]Row) error) error
	Find(ctx context.Context, ids []string) (map[string]Row, error)
}

// OrderTable is the order service's part in a recovery.
type OrderTable interface {
	Table
	// AwaitWriters returns once the transactions that began before the alarm have ended.
	AwaitWriters(ctx context.Context) error
	// Restore inserts the rows that are missing, and gives pending ones their outcome. A row with
	// DuplicateOf gives up its Idempotency-Key.
	Restore(ctx context.Context, rows []Row) error
}

// Ledger is the payment service's part in a recovery.
type Ledger interface {
	Table
	// Check returns an event in the form in which it would be charged, or false if it would be refused.
	Check(event schemas.OrderCreated, key []byte) (schemas.OrderCreated, bool)
	// Restore carries the repairs out in one transaction.
	Restore(ctx context.Context, repairs []Repair) error
	// FailDuplicate makes sure that an order is never charged, and publishes that. If it is too
	// late, the outcome is paid. If it cannot yet tell, the error is ErrMayBeCharged.
	FailDuplicate(ctx context.Context, order Order) (Outcome, error)

	// Deployment is the name that our intents bear.
	Deployment() string
	// CompareWithProvider returns an alarm if the provider's newest intents since a time include one that the ledger lacks.
	CompareWithProvider(ctx context.Context, since time.Time) (*Alarm, error)
	// ListIntents hands over the account's intents since a time. If the adapter cannot list, there are none.
	ListIntents(ctx context.Context, since time.Time, visit func([]provider.Intent) error) error
}

// ErrMayBeCharged is about an order whose charge is under way, or that somebody else may have charged.
var ErrMayBeCharged = errors.New("it may be charged")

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
	Processing bool // the provider is at work on its charge, so no other order may have its reference
	Publish    bool // its result, which Kafka lacks
	Resend     bool // the order, to the first retry topic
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
