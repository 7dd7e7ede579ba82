package payment

import (
	"cmp"
	"slices"
	"time"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/metadata"
	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// A payment is a row of the ledger, with one of three statuses. While it is pending, it can have a phase. Once it is paid,
// it can have refunds and disputes. These are all the transitions. SQL enforces each condition, in a guarded statement
// (ledger.go) or under the row's lock (aggregate.go), so a worker with an old copy of the row changes nothing.
//
//	from       to               by                 only if
//
//	(none)     pending          ledger.open        the order has no row; a cancel can open it too
//	pending    pending          ledger.storeIntent the caller knows which intent is stored now
//	pending    pending          ledger.hold        always; nothing charges it until a replay lifts the hold
//	pending    pending          requestCancel      always; no later attempt confirms it
//	pending    pending          requestCapture     it has no amount to capture yet
//	pending    paid             ledger.settle      the stored intent is the one that was charged
//	pending    failed           ledger.settle      the stored intent is the one that was cancelled, or there is none
//
//	no phase   a waiting phase  enterPhase         it is not held; these are requires_action, processing and authorized
//	waiting    another of them  enterPhase         it has had no event since its intent was read
//	waiting    no phase         handBack           only a person can end it, so it is to become a dead letter
//	no phase   dead_letter      announceLetters    it is held; a replay undoes that
//	any phase  no phase         ledger.settle      it is settled
//
//	A refund:
//	(none)     pending          requestRefund      the payment is paid and undisputed, and has room for it; else it is failed
//	pending    failed           stopRefund         it is refused for good, or no longer fits; and every send was refused
//	pending    unknown          stopRefund         likewise, but a send got no answer
//	pending    unknown          noteRefundRefused  the provider replays a stored failure
//	pending    unknown          countRefundSend    a send got no answer, and the provider may forget its key
//	unknown    pending, failed  noteRefundRefused  the last send without an answer has been refused after all
//	unknown    either end       resolveRefund      a person says so, and the provider still does not show it
//	any        the provider's   adoptRefunds       the provider shows it for the first time
//	pending    either end       adoptRefunds       the provider says so
//	succeeded  failed           adoptRefunds       the provider says so
//
// A dispute has whatever status the provider gave it last. After a loss, `payonce recover` makes the same transitions
// again, from what Kafka and the provider know.
//
// To settle a payment is to make it paid or failed. That is final, and publishes its one result.
type status string

const (
	statusPending status = "pending"
	statusPaid    status = "paid"
	statusFailed  status = "failed"
)

// The failure codes that are ours. All others are the provider's.
const (
	codeUnsendableAmount     = "amount_not_supported"
	codeDiscarded            = "discarded"
	codeDuplicateReference   = "duplicate_reference"
	codeCanceledByRequest    = "canceled_by_request"
	codeCannotCapture        = "manual_capture_not_supported"
	codeNobodyToAuthenticate = "authentication_required"
	codeActionTimeout        = "authentication_timeout"
	codeCanceled             = "canceled" // at the provider, by someone else
	codeDeclined             = "declined" // and the provider gave no code
)

// A reason is why a payment fails: its failure code, and the issuer's advice code if there is one.
type reason struct{ code, advice string }

// payment is a row of the ledger.
type payment struct {
	OrderID       string
	CustomerID    string
	Amount        int64
	Currency      string
	PaymentMethod string
	KeyHash       string
	ReceivedAt    time.Time
	DueMs         millis.Time // as the record that opened it says; 0 if an earlier release did

	ProviderCustomer string
	Reference        string
	Metadata         metadata.Pairs `gorm:"type:text"`
	Terms            provider.Terms `gorm:"embedded"`

	Status       status
	IntentID     string
	FailureCode  string
	AdviceCode   string
	SettledAt    *time.Time
	SettledTopic string
	SettledBy    attemptKind // see settledKind
	// The column, like the metric payonce_payment_setbacks_total, calls a failed attempt a setback.
	FailedAttempts string `gorm:"column:setbacks"` // as JSON, or "" for a payment that has had none

	Hold      string // the cause for which it waits as a dead letter, if it does
	Replayed  bool
	LookFirst bool   // a recovery has found that the provider may have an intent which this row does not name
	Unrelated string // the intents that an operator has said are not this order's, one a line

	Phase           schemas.Phase
	WaitingSinceMs  millis.Time // when it entered that phase, or else when a cancel was asked for
	Sequence        int64       // of its last event
	CancelRequested bool
	CaptureAmount   int64 // what the shop has asked to capture, or 0
	AmountCaptured  int64 // see captured

	// These two are for a provider that charges in one call.
	Sent      sends `gorm:"embedded"`
	ChargeKey int64 // the number of the idempotency key in use

	replaces    string // the intent or the failed attempts that a write expects to find stored
	failedKeys  int    // what failedAttempts.FailedKeys becomes if this attempt fails
	traceParent string // for the result's header
	resent      bool   // likewise: Kafka may have had this result before
	written     bool   // whether the last write passed its guard
}

var (
	orderIDColumn      = database.Text("order_id", func(p payment) string { return p.OrderID })
	dueColumn          = database.Int64("due_ms", func(p payment) int64 { return int64(p.DueMs) })
	statusColumn       = database.Text("status", func(p payment) string { return string(p.Status) })
	intentColumn       = database.Text("intent_id", func(p payment) string { return p.IntentID })
	failureColumn      = database.Text("failure_code", func(p payment) string { return p.FailureCode })
	adviceColumn       = database.Text("advice_code", func(p payment) string { return p.AdviceCode })
	settledAtColumn    = database.Time("settled_at", func(p payment) time.Time { return *p.SettledAt })
	settledTopicColumn = database.Text("settled_topic", func(p payment) string { return p.SettledTopic })
	settledByColumn    = database.Text("settled_by", func(p payment) string { return string(p.SettledBy) })
	attemptsColumn     = database.Text("setbacks", func(p payment) string { return p.FailedAttempts })
	replacesColumn     = database.Text("replaces", func(p payment) string { return p.replaces })
	holdColumn         = database.Text("hold", func(p payment) string { return p.Hold })
	unrelatedColumn    = database.Text("unrelated", func(p payment) string { return p.Unrelated })

	providerCustomerColumn = database.Text("provider_customer", func(p payment) string { return p.ProviderCustomer })
	referenceColumn        = database.Text("reference", func(p payment) string { return p.Reference })
	metadataColumn         = database.Text("metadata", func(p payment) string { return p.Metadata.Stored() })
	capturedColumn         = database.Int64("amount_captured", func(p payment) int64 { return p.AmountCaptured })
)

// optionColumns are the order's optional fields.
var optionColumns = []database.Column[payment]{
	providerCustomerColumn, referenceColumn, metadataColumn,
	database.Text("payment_method_type", func(p payment) string { return p.Terms.PaymentMethodType }),
	database.Text("mandate", func(p payment) string { return p.Terms.Mandate }),
	database.Text("capture_method", func(p payment) string { return p.Terms.CaptureMethod }),
	database.Text("return_url", func(p payment) string { return p.Terms.ReturnURL }),
}

// orderColumns are written once, when the payment is opened.
var orderColumns = append(slices.Clip(optionColumns),
	orderIDColumn,
	database.Text("customer_id", func(p payment) string { return p.CustomerID }),
	database.Int64("amount", func(p payment) int64 { return p.Amount }),
	database.Text("currency", func(p payment) string { return p.Currency }),
	database.Text("payment_method", func(p payment) string { return p.PaymentMethod }),
	database.Text("key_hash", func(p payment) string { return p.KeyHash }),
	database.Time("received_at", func(p payment) time.Time { return p.ReceivedAt }),
	dueColumn,
)

func newPayment(order provider.Order) payment {
	return payment{
		OrderID: order.ID, KeyHash: order.KeyHash, CustomerID: order.CustomerID, Amount: order.Amount, Currency: order.Currency,
		PaymentMethod: order.PaymentMethod, ReceivedAt: time.Now(), Status: statusPending,
		ProviderCustomer: order.ProviderCustomer, Reference: order.Reference, Metadata: order.Metadata, Terms: order.Terms,
	}
}

// event is the order as the ledger has it, for sending it again.
func (p payment) event(createdAt time.Time) schemas.OrderCreated {
	return schemas.OrderCreated{
		OrderID: p.OrderID, CustomerID: p.CustomerID, Amount: p.Amount, Currency: p.Currency,
		PaymentMethod: p.PaymentMethod, CreatedAt: createdAt,
		ProviderCustomer: p.ProviderCustomer, Reference: p.Reference, Metadata: p.Metadata,
		PaymentMethodType: p.Terms.PaymentMethodType, Mandate: p.Terms.Mandate, CaptureMethod: p.Terms.CaptureMethod, ReturnURL: p.Terms.ReturnURL,
	}
}

func (p payment) settled() bool { return p.Status == statusPaid || p.Status == statusFailed }

// captured is the money that was taken. The row stores an amount only if the provider has said that it was not the order's.
func (p payment) captured() int64 {
	if p.Status != statusPaid {
		return 0
	}
	return cmp.Or(p.AmountCaptured, p.Amount)
}

// isFor reports whether the order asks for this payment: who pays, how much, and with what.
// Leave any other field out. During an upgrade, the process that opened the row may not have known it.
func (p payment) isFor(order provider.Order) bool {
	// A recovery can put back a settled payment of which only the money is known.
	samePayer := p.CustomerID == "" || p.CustomerID == order.CustomerID && p.PaymentMethod == order.PaymentMethod
	otherAccount := p.ProviderCustomer != "" && order.ProviderCustomer != "" && p.ProviderCustomer != order.ProviderCustomer
	return samePayer && !otherAccount && p.Amount == order.Amount && p.Currency == order.Currency
}

// hasOptions reports whether the order came with any of its optional fields.
func (p payment) hasOptions() bool {
	return p.ProviderCustomer != "" || p.Reference != "" || len(p.Metadata) > 0 || p.Terms != provider.Terms{}
}

// asStored gives a record's order the ledger's values, so that the provider gets the same request whichever copy is being handled.
func (p payment) asStored(order provider.Order) provider.Order {
	order.KeyHash, order.ProviderCustomer, order.Reference, order.Metadata = p.KeyHash, p.ProviderCustomer, p.Reference, p.Metadata
	order.Terms = p.Terms
	return order
}

// result is the event for a settled payment.
func (p payment) result() schemas.PaymentCompleted {
	result := schemas.PaymentCompleted{
		OrderID: p.OrderID, Status: schemas.StatusFailed, Amount: p.Amount, Currency: p.Currency,
		ProviderRef: p.IntentID, FailureCode: p.FailureCode, AdviceCode: p.AdviceCode, Reference: p.Reference, CompletedAt: *p.SettledAt,
		AmountCaptured: p.captured(),
	}
	if p.Status == statusPaid {
		result.Status, result.AdviceCode = schemas.StatusPaid, "" // the row may keep an earlier decline's
	}
	return result
}
