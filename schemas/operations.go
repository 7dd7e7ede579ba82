package schemas

import (
	_ "embed"
	"time"
)

// The names in this file are strings in Avro, not enums, so that a later release can add to them.

// CommandType says what a PaymentCommand asks for.
type CommandType string

// The commands.
const (
	// CommandSchedule asks nothing of the payment service. It is Kafka's copy of an order that
	// waits in the order service, from which a recovery can put that order back.
	CommandSchedule CommandType = "schedule"
	CommandCancel   CommandType = "cancel"
	CommandCapture  CommandType = "capture"
	CommandRefund   CommandType = "refund"
)

// PaymentCommand is something that a shop asks of an order's payment.
type PaymentCommand struct {
	OrderID string      `avro:"order_id" json:"order_id"`
	Type    CommandType `avro:"type" json:"type"`
	// Order is an encoded OrderCreated. As bytes, it gains that event's new fields with no change here.
	Order       []byte    `avro:"order" json:"order"`
	Amount      int64     `avro:"amount" json:"amount"`
	RefundID    string    `avro:"refund_id" json:"refund_id"`
	RequestedAt time.Time `avro:"requested_at" json:"requested_at"`
}

//go:embed payment_command.avsc
var paymentCommandSchema string

func (PaymentCommand) avsc() string { return paymentCommandSchema }

// EventType says what a PaymentEvent reports.
type EventType string

// The events.
const (
	EventPhaseChanged   EventType = "phase_changed"
	EventRefundChanged  EventType = "refund_changed" // it is new, or has a new status
	EventDisputeOpened  EventType = "dispute_opened"
	EventDisputeChanged EventType = "dispute_changed"
	EventDisputeClosed  EventType = "dispute_closed"
	// EventRestated repeats the state, and perhaps a refund's, for a reader that may have lost it. Nothing has happened.
	EventRestated EventType = "restated"
)

// Phase is what a pending order waits for. It is "" for any other order.
type Phase string

// The phases.
const (
	PhaseScheduled      Phase = "scheduled" // only the order service has it
	PhaseRequiresAction Phase = "requires_action"
	PhaseProcessing     Phase = "processing"
	PhaseAuthorized     Phase = "authorized"
	PhaseDeadLetter     Phase = "dead_letter"
)

// RefundStatus is how far a refund has come.
type RefundStatus string

// The statuses of a refund. Each but RefundFailed reserves its amount.
const (
	RefundPending   RefundStatus = "pending"
	RefundSucceeded RefundStatus = "succeeded" // the customer's bank can still fail it
	RefundFailed    RefundStatus = "failed"
	RefundUnknown   RefundStatus = "unknown" // it was sent, and the provider has neither shown nor refused it
)

// PaymentEvent is something that has happened to a payment, with the payment's state afterwards.
type PaymentEvent struct {
	OrderID    string    `avro:"order_id" json:"order_id"`
	Sequence   int64     `avro:"sequence" json:"sequence"`
	Type       EventType `avro:"type" json:"type"`
	OccurredAt time.Time `avro:"occurred_at" json:"occurred_at"`

	Amount         int64  `avro:"amount" json:"amount"`
	Currency       string `avro:"currency" json:"currency"`
	Reference      string `avro:"reference" json:"reference"`
	ProviderRef    string `avro:"provider_ref" json:"provider_ref"`
	Phase          Phase  `avro:"phase" json:"phase"`
	AmountCaptured int64  `avro:"amount_captured" json:"amount_captured"`
	AmountRefunded int64  `avro:"amount_refunded" json:"amount_refunded"`
	DisputeStatus  string `avro:"dispute_status" json:"dispute_status"`

	RefundID          string       `avro:"refund_id" json:"refund_id"`
	RefundAmount      int64        `avro:"refund_amount" json:"refund_amount"`
	RefundStatus      RefundStatus `avro:"refund_status" json:"refund_status"`
	RefundFailureCode string       `avro:"refund_failure_code" json:"refund_failure_code"`
	RefundProviderRef string       `avro:"refund_provider_ref" json:"refund_provider_ref"`

	DisputeID      string `avro:"dispute_id" json:"dispute_id"`
	DisputeOutcome string `avro:"dispute_outcome" json:"dispute_outcome"`
}

//go:embed payment_event.avsc
var paymentEventSchema string

func (PaymentEvent) avsc() string { return paymentEventSchema }
