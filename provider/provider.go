// Package provider says what the pipeline needs from a payment provider.
//
// An adapter implements [Provider], and those of the optional interfaces that its provider can support: [Finder],
// [Lister], [Identifier], [Timekeeper], [AmountChecker], [Capturer], [Refunder], [DisputeLister] and [WebhookReader].
// For a provider that cannot make a payment without moving money, see [Authorizer] and [Charger].
// Package providertest checks that an adapter keeps their rules.
package provider

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// Provider moves the money. To use your own, implement it and set payment.Deps.Provider.
//
// Charging once rests on two facts that an implementation must keep: an intent
// is charged at most once, however often it is confirmed, and a cancelled intent
// is never charged. It needs no retries or timeouts.
//
// A method fails with a *Decline or one of the errors below. Any other error
// means that the outcome is unknown, as after a timeout or a 5xx. The text of an
// error is logged and stored, so it must hold no secret.
type Provider interface {
	// Create makes an intent for the order and moves no money. If the provider
	// has seen order.Key before, Create returns that intent in its present state.
	Create(ctx context.Context, order Order) (Intent, error)
	// Confirm charges the intent, or leaves it waiting for the customer, a bank or a capture.
	// If it is already charged, cancelled, authorized or processing, Confirm returns it in that state.
	Confirm(ctx context.Context, intentID string, order Order) (Intent, error)
	// Retrieve reads the intent.
	Retrieve(ctx context.Context, intentID string) (Intent, error)
	// Cancel makes sure that the intent is never charged, and frees an authorized amount. If it is too late for
	// that, Cancel returns the intent as it is.
	Cancel(ctx context.Context, intentID string) (Intent, error)
	// Probe makes any read-only call, to see whether the provider is there.
	Probe(ctx context.Context) error
}

// Finder is a Provider that can say which intents an order has. With it, an order
// is charged once even if the ledger has lost it and the provider has forgotten
// its key. A Finder fills in every field of the intents that it returns.
type Finder interface {
	// Search returns the intents that bear an order's id, whoever made them. It
	// may miss those of the last hour. The first page's cursor is "". Without a
	// search, return ErrRejected: the service then lists from the order's time on.
	Search(ctx context.Context, orderID, cursor string) (Page, error)
	// List returns all the intents made since a time, and misses none.
	List(ctx context.Context, since time.Time, cursor string) (Page, error)
	// CancelDuplicate is Cancel for a spare intent. From then on the intent is
	// read with Duplicate set, so that nobody takes its order for failed.
	CancelDuplicate(ctx context.Context, intentID string) (Intent, error)
}

// Lister is a Provider that can list the intents of a period. With it, the audit and
// `payonce recover` compare the orders with the provider's charges. They can use a Finder instead,
// but the audit then reads only one page at a time. A Lister fills in every field of the intents
// that it returns, in Retrieve too.
type Lister interface {
	// ListBetween returns the intents made at or after from and before to, newest
	// first, and misses none. Both times are whole seconds. The first page's cursor
	// is "". A cursor must still work when from has moved later, since the audit
	// hands the older seconds of a long period to other goroutines.
	ListBetween(ctx context.Context, from, to time.Time, cursor string) (Page, error)
}

// Page is a part of a longer answer.
type Page struct {
	Intents []Intent
	Next    string // the cursor of the next page, or "" on the last
}

// Identifier is a Provider that can say whose money it takes. With it, a ledger
// refuses a key for another account.
type Identifier interface {
	// Account names the provider, the account and its mode. The name is stored
	// and shown, so it must hold no secret.
	Account(ctx context.Context) (string, error)
}

// Timekeeper is a Provider that can tell its time. With it, `payonce doctor` and a starting
// service notice a clock that is too far off for the lists of a period to be complete.
type Timekeeper interface {
	// Now reads the provider's clock, to the second or better.
	Now(ctx context.Context) (time.Time, error)
}

// AmountChecker is a Provider that knows which amounts it can charge. With it, the order
// API refuses any other amount at once, while the client can still fix it.
type AmountChecker interface {
	// CheckAmount says why a positive amount, in ISO 4217 minor units of a currency in upper
	// case, cannot be charged exactly. The client sees the text. It makes no call.
	CheckAmount(amount int64, currency string) error
}

// DefaultDeployment is the name of a deployment that was given none.
func DefaultDeployment(topicPrefix string) string { return cmp.Or(topicPrefix, "default") }

// Order is what is to be charged.
type Order struct {
	ID            string
	CustomerID    string
	Amount        int64  // in ISO 4217 minor units
	Currency      string // in upper case
	PaymentMethod string

	// ProviderCustomer is the provider's id of the customer to whom PaymentMethod is saved, or "".
	ProviderCustomer string
	// Reference is the shop's id for what is paid, or "". Metadata are the shop's own notes.
	// Store both on the intent, where the shop's staff, the audit and `payonce recover` look for them.
	Reference string
	Metadata  map[string]string

	Terms

	// KeyHash stands for the Idempotency-Key under which the order API took the order. It is "" for
	// another producer's order. If it is set, store it on the intent, with CustomerID and PaymentMethod:
	// `payonce recover` then rebuilds the order from its intent, should every other record of it be lost.
	KeyHash string

	// These two are set for Create and Charge only. Store Deployment on the intent, beside
	// the order's id, and send Key as the idempotency key.
	Deployment string
	Key        string
}

// Intent is the provider's record of one payment.
type Intent struct {
	ID    string
	State IntentState
	// DeclineCode says why the intent was declined for good, if it was.
	DeclineCode string
	// AdviceCode goes with DeclineCode: see Decline.Advice.
	AdviceCode string
	// ActionURL is where the customer authenticates, while the state is IntentRequiresAction.
	// It can hold a secret, so it is never stored or logged.
	ActionURL string `json:"-"`
	// Received is set on a succeeded intent that charged something other than
	// its amount, as after a partial capture. Otherwise it is nil.
	Received *Received

	// Only a Finder or a Lister needs the fields below.

	OrderID       string
	Deployment    string // "" on an intent that bears no deployment's name
	Amount        int64  // in ISO 4217 minor units
	Currency      string // in upper case
	PaymentMethod string // may be "" once a decline has detached it
	CreatedAt     time.Time
	// KeyHash and CustomerID are the order's, if Create has stored them: see Order.KeyHash.
	KeyHash, CustomerID string
	// These three are the order's too. Metadata leaves out the keys that the adapter has set itself.
	ProviderCustomer, Reference string
	Metadata                    map[string]string
	// Terms are the order's, as far as the provider keeps them.
	Terms Terms
	// LastError is the code of the last failed try, whether or not another may pass.
	LastError string
	// Duplicate says that the intent was cancelled because another took its place.
	Duplicate bool
	// Bare says that the intent has the order's id and no other setting. That marks our own
	// intents from before the upgrade that added Deployment. A new adapter leaves it false.
	Bare bool
}

// Received is the money that an intent took, in the intent's currency.
type Received struct {
	Amount int64 // in ISO 4217 minor units, unless ProviderUnits is set
	// ProviderUnits says that Amount is the provider's own figure, which cannot be
	// converted: no order could have been for that amount.
	ProviderUnits bool
}

// IntentState says whether an intent has been charged, or still can be.
type IntentState string

// The states of an intent. Succeeded and canceled are final.
const (
	IntentOpen           IntentState = "open"
	IntentRequiresAction IntentState = "requires_action" // once the customer has authenticated, it goes on with no call of ours
	IntentProcessing     IntentState = "processing"
	IntentAuthorized     IntentState = "authorized" // the amount is held, and a capture takes it
	IntentSucceeded      IntentState = "succeeded"
	IntentCanceled       IntentState = "canceled"
)

// Cancelable reports whether a cancel can still keep an intent in this state from being charged.
func (s IntentState) Cancelable() bool {
	return s == IntentOpen || s == IntentRequiresAction || s == IntentAuthorized
}

// Decline is the provider's refusal of one payment, capture or refund. The call moved no money.
type Decline struct {
	// Code becomes the result's failure code.
	Code string
	// Advice becomes the result's advice code. It is what the card's issuer says to do next, if it
	// says anything: try_again_later, do_not_try_again or confirm_card_data.
	Advice string
	// Retryable is set when the same payment may pass within minutes, so that the retry topics should try it.
	Retryable bool
	// UnknownMethod is set when the account has no such payment method. A key for
	// the wrong account gets this answer for every order.
	UnknownMethod bool
}

func (d *Decline) Error() string { return "declined: " + d.Code }

// RetryAfterError adds the provider's Retry-After to another error. After ErrRateLimited, or in an outage,
// every payment waits that long. Otherwise only the one that got the error does.
type RetryAfterError struct {
	Wait time.Duration
	Err  error
}

func (e *RetryAfterError) Error() string { return e.Err.Error() }
func (e *RetryAfterError) Unwrap() error { return e.Err }

// MaxRetryAfter keeps one wrong header from stopping all payments for long.
const MaxRetryAfter = time.Minute

// RetryAfter is how long to wait after err, or 0 if the provider has not said.
func RetryAfter(err error) time.Duration {
	if e, ok := errors.AsType[*RetryAfterError](err); ok {
		return max(0, min(e.Wait, MaxRetryAfter))
	}
	return 0
}

// The failures that a Provider can tell apart from an unknown outcome.
var (
	// ErrUnsendableAmount fails the payment without asking the provider.
	ErrUnsendableAmount = errors.New("the provider's units cannot carry this amount")
	// ErrBusy makes a Create wait, and otherwise sends the payment to the next retry topic.
	ErrBusy = errors.New("another call is at work on this payment")
	// ErrRejected sends the payment to the next retry topic if other payments are
	// getting through. Otherwise it is an outage, and the payment waits.
	ErrRejected = errors.New("the provider rejected the request")
	// ErrNotFound says that there is no such intent. Only a person can end its payment.
	ErrNotFound = errors.New("the provider does not know this intent")
	// ErrRateLimited slows all calls down, and the payment waits.
	ErrRateLimited = errors.New("the provider's rate limit was hit")
	// ErrKeyRefused opens the breaker, and the payment waits.
	ErrKeyRefused = errors.New("the provider refused our key: check --provider-key")

	// ErrReplayedFailure says that the provider has stored an error under the call's key, and will give
	// no other answer for it. Create is then called with the next key. A refund or a Charge is not sent again.
	ErrReplayedFailure = errors.New("the provider replayed a failure for this idempotency key")
	// ErrKeyReused says that Order.Key was used with other parameters. The service
	// then looks for the order's intents before it makes another.
	ErrKeyReused = errors.New("the idempotency key was used with other parameters")
)
