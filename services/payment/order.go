package payment

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"example.com/payonce/internal/metadata"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// maxFieldBytes bounds each text of an order.
const maxFieldBytes = 255

var (
	errInvalidOrder = errors.New("invalid order")
	errKeyMismatch  = errors.New("the record's key is not its order id")
	errRegistry     = errors.New("schema registry")
)

// checkOrder refuses an event that cannot be charged. Any producer may have written it.
func checkOrder(event schemas.OrderCreated, key []byte) (provider.Order, error) {
	for _, field := range [...]struct {
		name, value string
		required    bool
	}{
		{"order_id", event.OrderID, true},
		{"customer_id", event.CustomerID, true},
		{"payment_method", event.PaymentMethod, true},
		{"provider_customer", event.ProviderCustomer, false},
		{"reference", event.Reference, false},
	} {
		if field.required && strings.TrimSpace(field.value) == "" {
			return provider.Order{}, fmt.Errorf("%w: %s is empty", errInvalidOrder, field.name)
		}
		if err := text.Check(field.value, maxFieldBytes); err != nil {
			return provider.Order{}, fmt.Errorf("%w: %s %w", errInvalidOrder, field.name, err)
		}
	}
	if err := metadata.Pairs(event.Metadata).Check(); err != nil {
		return provider.Order{}, fmt.Errorf("%w: metadata %w", errInvalidOrder, err)
	}
	if event.Amount <= 0 {
		return provider.Order{}, fmt.Errorf("%w: amount is %d and must be positive", errInvalidOrder, event.Amount)
	}
	currency, err := money.Currency(event.Currency)
	if err != nil {
		return provider.Order{}, fmt.Errorf("%w: %w", errInvalidOrder, err)
	}
	terms, field, err := provider.Terms{
		PaymentMethodType: event.PaymentMethodType, Mandate: event.Mandate, CaptureMethod: event.CaptureMethod, ReturnURL: event.ReturnURL,
	}.Normalize()
	if err != nil {
		return provider.Order{}, fmt.Errorf("%w: %s %w", errInvalidOrder, field, err)
	}
	if len(key) > 0 && string(key) != event.OrderID {
		return provider.Order{}, errKeyMismatch
	}
	return provider.Order{
		ID: event.OrderID, CustomerID: event.CustomerID, Amount: event.Amount, Currency: currency,
		PaymentMethod: strings.TrimSpace(event.PaymentMethod),

		ProviderCustomer: strings.TrimSpace(event.ProviderCustomer), Reference: strings.TrimSpace(event.Reference), Metadata: event.Metadata,
		Terms: terms,
	}, nil
}

// checkDue keeps another producer's order from being charged early. Only the order service can make one wait.
func checkDue(event schemas.OrderCreated, now time.Time) error {
	const clocksMayDiffer = time.Minute
	if event.NotBefore != nil && event.NotBefore.After(now.Add(clocksMayDiffer)) {
		return fmt.Errorf("%w: not_before is still ahead, at %s: replay it then, or place it through the order API",
			errInvalidOrder, event.NotBefore.UTC().Format(time.RFC3339))
	}
	return nil
}
