// Package schemas holds the pipeline's events: their Avro schemas, their Go
// types, and the codec that ties both to a Schema Registry.
//
// Decode returns an event only when the bytes are exactly one whole record of
// their writer's schema, and it takes time and memory in proportion to their
// length. [ErrUndecodable] blames the record, [ErrWithheld] the registry's answer
// about its schema, and any other error the moment, so a registry outage never
// makes a dead letter.
package schemas

import (
	"cmp"
	_ "embed"
	"time"
)

// Event is any of the pipeline's events.
type Event interface {
	OrderCreated | PaymentCompleted | PaymentCommand | PaymentEvent
	avsc() string
}

// Text returns the Avro schema that E is written with.
func Text[E Event]() string {
	var event E
	return event.avsc()
}

// OrderCreated asks for an order to be charged. Amount is in the currency's
// ISO 4217 minor units.
type OrderCreated struct {
	OrderID       string    `avro:"order_id" json:"order_id"`
	CustomerID    string    `avro:"customer_id" json:"customer_id"`
	Amount        int64     `avro:"amount" json:"amount"`
	Currency      string    `avro:"currency" json:"currency"`
	PaymentMethod string    `avro:"payment_method" json:"payment_method"`
	CreatedAt     time.Time `avro:"created_at" json:"created_at"`

	Reference        string            `avro:"reference" json:"reference"`
	ProviderCustomer string            `avro:"provider_customer" json:"provider_customer"`
	Metadata         map[string]string `avro:"metadata" json:"metadata"`

	PaymentMethodType string     `avro:"payment_method_type" json:"payment_method_type"`
	Mandate           string     `avro:"mandate" json:"mandate"`
	CaptureMethod     string     `avro:"capture_method" json:"capture_method"`
	ReturnURL         string     `avro:"return_url" json:"return_url"`
	NotBefore         *time.Time `avro:"not_before" json:"not_before"`
}

// DueAt is the time from which the order may be charged, and from which its age counts.
func (o OrderCreated) DueAt() time.Time {
	if o.NotBefore != nil && o.NotBefore.After(o.CreatedAt) {
		return *o.NotBefore
	}
	return o.CreatedAt
}

//go:embed order_created.avsc
var orderCreatedSchema string

func (OrderCreated) avsc() string { return orderCreatedSchema }

// PaymentStatus is how a payment ended. Its enum has no default on purpose: a
// status that a reader does not know must not pass for one that it does.
type PaymentStatus string

// The ways in which a payment ends.
const (
	StatusPaid   PaymentStatus = "PAID"   // charged once
	StatusFailed PaymentStatus = "FAILED" // not charged, now or later
)

// PaymentCompleted is the one final result of an order's payment.
type PaymentCompleted struct {
	OrderID     string        `avro:"order_id" json:"order_id"`
	Status      PaymentStatus `avro:"status" json:"status"`
	Amount      int64         `avro:"amount" json:"amount"`
	Currency    string        `avro:"currency" json:"currency"`
	ProviderRef string        `avro:"provider_ref" json:"provider_ref"`
	FailureCode string        `avro:"failure_code" json:"failure_code"`
	CompletedAt time.Time     `avro:"completed_at" json:"completed_at"`
	Reference   string        `avro:"reference" json:"reference"`
	AdviceCode  string        `avro:"advice_code" json:"advice_code"`

	AmountCaptured int64 `avro:"amount_captured" json:"amount_captured"`
}

// Captured is the money that was taken. Unlike AmountCaptured, it is right for a result of any version.
func (r PaymentCompleted) Captured() int64 {
	if r.Status != StatusPaid {
		return 0
	}
	return cmp.Or(r.AmountCaptured, r.Amount)
}

//go:embed payment_completed.avsc
var paymentCompletedSchema string

func (PaymentCompleted) avsc() string { return paymentCompletedSchema }
