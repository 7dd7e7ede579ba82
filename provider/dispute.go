package provider

import (
	"context"
	"time"
)

// DisputeLister is a Provider that reports chargebacks. With it, an order shows its dispute_status.
type DisputeLister interface {
	// ListDisputes is as Refunder.ListRefunds.
	ListDisputes(ctx context.Context, query Query, cursor string) (disputes []Dispute, next string, err error)
}

// Dispute is a customer's challenge of a charge. One charge can have several.
type Dispute struct {
	ID, IntentID string
	Status       DisputeStatus
	CreatedAt    time.Time
}

// DisputeStatus is as Stripe names it. Those with "warning" are inquiries, for which the bank has taken no money.
type DisputeStatus string

// The statuses of a dispute.
const (
	DisputeWarningNeedsResponse DisputeStatus = "warning_needs_response"
	DisputeWarningUnderReview   DisputeStatus = "warning_under_review"
	DisputeWarningClosed        DisputeStatus = "warning_closed"
	DisputeNeedsResponse        DisputeStatus = "needs_response"
	DisputeUnderReview          DisputeStatus = "under_review"
	DisputeWon                  DisputeStatus = "won"
	DisputeLost                 DisputeStatus = "lost"
	DisputePrevented            DisputeStatus = "prevented"
)

// Closed reports whether the dispute has been decided.
func (s DisputeStatus) Closed() bool {
	return s == DisputeWarningClosed || s == DisputeWon || s == DisputeLost || s == DisputePrevented
}

// BarsRefunds reports whether the bank has taken the money back, so that a refund would pay the customer twice.
func (s DisputeStatus) BarsRefunds() bool {
	return s == DisputeNeedsResponse || s == DisputeUnderReview || s == DisputeLost
}
