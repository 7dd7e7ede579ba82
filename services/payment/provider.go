package payment

import (
	"context"
	"errors"
)

// Provider moves the money. To use your own, implement it and set Deps.Provider.
//
// Charging once rests on two facts that an implementation must keep: an intent
// is charged at most once, however often it is confirmed, and a cancelled intent
// is never charged. It needs no retries, timeouts or lasting idempotency keys.
//
// A method fails with a *Decline or one of the errors below. Any other error
// means that the outcome is unknown, as after a timeout or a 5xx. The text of an
// error is logged and stored, so it must hold no secret.
type Provider interface {
	// Create makes an intent for the order and moves no money.
	Create(ctx context.Context, order Order) (Intent, error)
	// Confirm charges the intent. If it is already charged, cancelled or
	// processing, Confirm returns it in that state.
	Confirm(ctx context.Context, intentID string, order Order) (Intent, error)
	// Retrieve reads the intent.
	Retrieve(ctx context.Context, intentID string) (Intent, error)
	// Cancel makes sure that the intent is never charged. If it is too late for
	// that, Cancel returns the intent as it is.
	Cancel(ctx context.Context, intentID string) (Intent, error)
	// Probe makes any read-only call, to see whether the provider is there.
	Probe(ctx context.Context) error
}

// Intent is the provider's record of one payment.
type Intent struct {
	ID    string
	State IntentState
	// DeclineCode says why the intent was declined for good, if it was.
	DeclineCode string
}

// IntentState says whether an intent has been charged, or still can be.
type IntentState string

// The states of an intent. Succeeded and canceled are final.
const (
	IntentOpen       IntentState = "open"
	IntentProcessing IntentState = "processing"
	IntentSucceeded  IntentState = "succeeded"
	IntentCanceled   IntentState = "canceled"
)

// Decline is the provider's refusal of one payment. The call moved no money.
type Decline struct {
	// Code becomes the result's failure code.
	Code string
	// Retryable is set when the same payment may pass later.
	Retryable bool
}

func (d *Decline) Error() string { return "declined: " + d.Code }

// The failures that a Provider can tell apart from an unknown outcome.
var (
	// ErrUnsendableAmount fails the payment without asking the provider.
	ErrUnsendableAmount = errors.New("the provider's units cannot carry this amount")
	// ErrBusy sends the payment to the next retry topic.
	ErrBusy = errors.New("another call is at work on this payment")
	// ErrRejected sends the payment to the next retry topic.
	ErrRejected = errors.New("the provider rejected the request")
	// ErrRateLimited slows all calls down, and the payment waits.
	ErrRateLimited = errors.New("the provider's rate limit was hit")
	// ErrKeyRefused opens the breaker, and the payment waits.
	ErrKeyRefused = errors.New("the provider refused our key: check --provider-key")
)
