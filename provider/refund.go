package provider

import (
	"context"
	"time"
)

// Refunder is a Provider that can give money back.
//
// A refund moves money in the call that makes it, so no stored id can guard it as one guards a charge. Instead the
// service lists an intent's refunds before every send, and repeats a send only while the provider knows its key.
type Refunder interface {
	// Refund makes a refund under request.Key, and stores the request's ID, OrderID and Deployment on it.
	//
	// A *Decline ends the refund. It, ErrRateLimited, ErrKeyRefused, ErrRejected, ErrNotFound, ErrBusy and
	// ErrUnsendableAmount each say that this call moved no money. After any other error, it may have.
	// The provider must decline a refund of more than is left of the charge.
	Refund(ctx context.Context, request RefundRequest) (Refund, error)
	// ListRefunds returns refunds in their present state, whoever made them, and misses none.
	// The first page's cursor is "", and so is the last page's next.
	ListRefunds(ctx context.Context, query Query, cursor string) (refunds []Refund, next string, err error)
	// KeyLifetime is how long the provider keeps an idempotency key at least, or 0 if it takes none.
	KeyLifetime() time.Duration
}

// Query selects one intent's refunds or disputes. With no IntentID, it selects the whole account's that were made since a time.
type Query struct {
	IntentID string
	Since    time.Time
}

// RefundRequest is what is to be given back.
type RefundRequest struct {
	ID, OrderID, Deployment string

	IntentID string
	Amount   int64  // in ISO 4217 minor units
	Currency string // in upper case
	Key      string // the idempotency key
}

// Refund is the provider's record of one refund.
type Refund struct {
	ID       string // the provider's
	IntentID string
	// These three are the request's. They are "" on a refund that was made by hand.
	RequestID, OrderID, Deployment string

	Amount      int64  // in ISO 4217 minor units, or 0 if those cannot carry the amount of one made by hand
	Currency    string // in upper case
	State       RefundState
	FailureCode string
	CreatedAt   time.Time
}

// RefundState says whether a refund has moved money.
type RefundState string

// The states of a refund. Only failed is final: the customer's bank can return a refund that has succeeded.
const (
	RefundPending   RefundState = "pending"
	RefundSucceeded RefundState = "succeeded"
	RefundFailed    RefundState = "failed"
)
