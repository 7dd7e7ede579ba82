package provider

import (
	"context"
	"errors"
	"time"
)

// Authorizer is a Provider that cannot make an empty payment, but can authorize one without capturing it. Its Create
// authorizes, and returns that as IntentOpen. Its Confirm captures, and its Cancel voids.
//
// An authorization holds the customer's funds. So the service voids a spare one, makes none for an order that is
// failing, and goes on to the next key after a Create that was declined.
type Authorizer interface {
	// CreateAuthorizes only marks the adapter. It is never called.
	CreateAuthorizes()
}

// Charger is a Provider that can only charge in one call. Embed [OneCall] in its adapter.
//
// The service treats its charges as it does refunds: it lists an order's charges before every send, and repeats
// a send that got no answer only while the provider knows its key. If that leaves doubt, a person must decide.
type Charger interface {
	// Charge takes the money under order.Key, and stores the order's ID and Deployment on the charge. The charge is
	// IntentSucceeded or IntentProcessing. Its errors mean what those of Refunder.Refund do.
	Charge(ctx context.Context, order Order) (Intent, error)
	// ListCharges returns all the charges that bear an order's id, with their OrderID, Deployment, Amount and Currency,
	// and misses none. One that has failed is IntentCanceled, with its DeclineCode.
	ListCharges(ctx context.Context, orderID string) ([]Intent, error)
	// KeyLifetime is how long the provider keeps an idempotency key at least, or 0 if it takes none.
	KeyLifetime() time.Duration
}

// OneCall gives a Charger the three methods of Provider that its provider lacks. The service calls none of them.
type OneCall struct{}

// Create fails.
func (OneCall) Create(context.Context, Order) (Intent, error) { return Intent{}, errors.ErrUnsupported }

// Confirm fails.
func (OneCall) Confirm(context.Context, string, Order) (Intent, error) {
	return Intent{}, errors.ErrUnsupported
}

// Cancel fails.
func (OneCall) Cancel(context.Context, string) (Intent, error) {
	return Intent{}, errors.ErrUnsupported
}
