package order

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/metadata"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

const (
	maxTextBytes = 255

	// maxAmount holds for any provider. It is far enough below the limits of SQL and JavaScript for amounts to be added up.
	maxAmount int64 = 999_999_999_999
)

type status string

const (
	pending status = "pending"
	paid    status = "paid"
	failed  status = "failed"
)

// content is what a client asks for, in normal form: two requests under one
// Idempotency-Key are the same order when their contents are equal.
type content struct {
	CustomerID    string `json:"customer_id"`
	Amount        int64  `json:"amount"`
	Currency      string `json:"currency"`
	PaymentMethod string `json:"payment_method"`

	ProviderCustomer string         `json:"provider_customer"`
	Reference        string         `json:"reference"`
	Metadata         metadata.Pairs `json:"metadata"`

	PaymentMethodType string     `json:"payment_method_type"`
	Mandate           string     `json:"mandate"`
	CaptureMethod     string     `json:"capture_method"`
	ReturnURL         string     `json:"return_url"`
	NotBefore         *timestamp `json:"not_before"`
}

// normalize returns the content in normal form. It refuses an amount that the provider
// could not charge exactly, while the client can still fix it.
func (c content) normalize(rules ProviderRules) (content, *httpserve.Problem) {
	for _, field := range []struct {
		name     string
		value    *string
		required bool
	}{
		{"customer_id", &c.CustomerID, true},
		{"currency", &c.Currency, true},
		{"payment_method", &c.PaymentMethod, true},
		{"provider_customer", &c.ProviderCustomer, false},
		{"reference", &c.Reference, false},
	} {
		*field.value = strings.TrimSpace(*field.value)
		if field.required && *field.value == "" {
			return c, unprocessable(field.name, field.name+" is required")
		}
		if err := text.Check(*field.value, maxTextBytes); err != nil {
			return c, unprocessable(field.name, field.name+" "+err.Error())
		}
	}
	err := c.Metadata.Check()
	if err != nil {
		return c, unprocessable("metadata", "metadata "+err.Error())
	}
	if len(c.Metadata) == 0 {
		c.Metadata = nil
	}
	if c.Currency, err = money.Currency(c.Currency); err != nil {
		return c, unprocessable("currency", err.Error())
	}
	if c.Amount == 0 {
		return c, unprocessable("amount", "amount is required: a positive number of minor units, such as 1999 for 19.99 USD")
	}
	if err := checkAmount(c.Amount, c.Currency, rules.Amounts); err != nil {
		return c, unprocessable("amount", err.Error())
	}
	p := c.normalizeTerms(rules)
	return c, p
}

func checkAmount(amount int64, currency string, amounts provider.AmountChecker) error {
	if amount < 0 {
		return fmt.Errorf("amount must be positive, not %d", amount)
	}
	if amounts != nil {
		if err := amounts.CheckAmount(amount, currency); err != nil {
			return err
		}
	}
	if amount > maxAmount {
		return fmt.Errorf("amount must be at most %d", maxAmount)
	}
	return nil
}

func unprocessable(field, detail string) *httpserve.Problem {
	return &httpserve.Problem{Status: http.StatusUnprocessableEntity, Field: field, Detail: detail}
}

// firstDifference names a field in which c and other differ, or is "".
func (c content) firstDifference(other content) string {
	switch {
	case c.CustomerID != other.CustomerID:
		return "customer_id"
	case c.Amount != other.Amount:
		return "amount"
	case c.Currency != other.Currency:
		return "currency"
	case c.PaymentMethod != other.PaymentMethod:
		return "payment_method"
	case c.ProviderCustomer != other.ProviderCustomer:
		return "provider_customer"
	case c.Reference != other.Reference:
		return "reference"
	case !maps.Equal(c.Metadata, other.Metadata):
		return "metadata"
	case c.PaymentMethodType != other.PaymentMethodType:
		return "payment_method_type"
	case c.Mandate != other.Mandate:
		return "mandate"
	case c.CaptureMethod != other.CaptureMethod:
		return "capture_method"
	case c.ReturnURL != other.ReturnURL:
		return "return_url"
	case c.NotBefore.millis() != other.NotBefore.millis():
		return "not_before"
	}
	return ""
}

// order is a row of the orders table, and the API's answer.
type order struct {
	ID string `json:"id"`
	content
	Status      status     `json:"status"`
	FailureCode string     `json:"failure_code"`
	AdviceCode  string     `json:"advice_code"`
	ProviderRef string     `json:"provider_ref"`
	DuplicateOf string     `json:"duplicate_of"` // set only by a recovery
	CreatedAt   timestamp  `json:"created_at"`
	CompletedAt *timestamp `json:"completed_at"`

	Phase           schemas.Phase `json:"phase"`
	CancelRequested bool          `json:"cancel_requested"`
	AmountCaptured  int64         `json:"amount_captured"`
	AmountRefunded  int64         `json:"amount_refunded"`
	DisputeStatus   string        `json:"dispute_status"`

	key           string // the Idempotency-Key
	captureAmount int64  // what a capture has asked for, or 0
}

func (o order) event() schemas.OrderCreated {
	terms := o.terms()
	return schemas.OrderCreated{
		OrderID:       o.ID,
		CustomerID:    o.CustomerID,
		Amount:        o.Amount,
		Currency:      o.Currency,
		PaymentMethod: o.PaymentMethod,
		CreatedAt:     time.Time(o.CreatedAt),

		ProviderCustomer: o.ProviderCustomer,
		Reference:        o.Reference,
		Metadata:         o.Metadata,

		PaymentMethodType: terms.PaymentMethodType,
		Mandate:           terms.Mandate,
		CaptureMethod:     terms.CaptureMethod,
		ReturnURL:         terms.ReturnURL,
		NotBefore:         (*time.Time)(o.NotBefore),
	}
}

// orderFrom is the reverse of event, for an order that a recovery puts back.
func orderFrom(event schemas.OrderCreated) order {
	o := order{ID: event.OrderID, CreatedAt: timestamp(event.CreatedAt), content: content{
		CustomerID:    event.CustomerID,
		Amount:        event.Amount,
		Currency:      event.Currency,
		PaymentMethod: event.PaymentMethod,

		ProviderCustomer: event.ProviderCustomer,
		Reference:        event.Reference,
		Metadata:         event.Metadata,
		NotBefore:        timestampAt((*timestamp)(event.NotBefore).millis()),
	}}
	o.setTerms(provider.Terms{
		PaymentMethodType: event.PaymentMethodType, Mandate: event.Mandate, CaptureMethod: event.CaptureMethod, ReturnURL: event.ReturnURL,
	})
	return o
}

// firstIDAt sorts after the ids of orders created before t, and before the rest.
func firstIDAt(t time.Time) string {
	millis := max(ceilMillis(t), 0)
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:], uint64(millis)<<16)
	return id.String()
}

// An outcome is how an order ends.
type outcome struct {
	orderID     string
	status      status
	failureCode string
	adviceCode  string
	providerRef string
	captured    int64     // 0 for all of a paid order
	at          time.Time // zero for now
}

// outcomeOf bounds the result's text, so that the database refuses no outcome.
func outcomeOf(result schemas.PaymentCompleted) outcome {
	id := result.OrderID
	if len(id) > maxTextBytes {
		id = "" // too long to be one of ours
	}
	o := outcome{orderID: id, status: paid, providerRef: text.Clean(result.ProviderRef, maxTextBytes), captured: max(result.AmountCaptured, 0)}
	if result.Status != schemas.StatusPaid {
		o.status, o.failureCode, o.adviceCode = failed, text.Clean(result.FailureCode, maxTextBytes), text.Clean(result.AdviceCode, maxTextBytes)
	}
	return o
}
