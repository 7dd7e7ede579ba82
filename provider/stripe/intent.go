package stripe

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	sdk "github.com/stripe/stripe-go/v85"

	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

// maxIDBytes is the longest id that Stripe gives out.
const maxIDBytes = 255

// paymentIntent is the part of Stripe's PaymentIntent that we read.
type paymentIntent struct {
	ID                 string                  `json:"id"`
	Status             sdk.PaymentIntentStatus `json:"status"`
	Amount             int64                   `json:"amount"`
	AmountReceived     int64                   `json:"amount_received"`
	Currency           string                  `json:"currency"`
	Created            int64                   `json:"created"`
	Metadata           map[string]string       `json:"metadata"`
	PaymentMethod      string                  `json:"payment_method"`
	PaymentMethodTypes []string                `json:"payment_method_types"`
	CaptureMethod      string                  `json:"capture_method"`
	Customer           string                  `json:"customer"`
	Description        string                  `json:"description"`
	CancellationReason string                  `json:"cancellation_reason"`
	LastError          failure                 `json:"last_payment_error"`
}

const reasonDuplicate = string(sdk.PaymentIntentCancellationReasonDuplicate)

// readIntent reads the outcome of a call whose answer is a PaymentIntent.
func readIntent(answer answer, err error) (provider.Intent, error) {
	pi, err := readPaymentIntent(answer, err)
	if err != nil {
		return provider.Intent{}, err
	}
	return pi.intent(), nil
}

func readPaymentIntent(answer answer, err error) (pi paymentIntent, _ error) {
	if e, ok := errors.AsType[*refusal](err); ok && e.showsIntentPastChanging() {
		return *e.intent, nil
	}
	if err != nil {
		return pi, classify(err)
	}
	if json.Unmarshal(answer.body, &pi) != nil || !pi.valid() {
		return pi, errors.New("the provider's answer is not a payment intent: check --provider-url")
	}
	return pi, nil
}

func (pi paymentIntent) valid() bool { return validID(pi.ID) && pi.Status != "" }

func (pi paymentIntent) intent() provider.Intent {
	intent := provider.Intent{
		ID: pi.ID, State: intentState(pi.Status), OrderID: pi.Metadata["order_id"], Deployment: pi.Metadata["deployment"],
		Currency: strings.ToUpper(pi.Currency), PaymentMethod: cmp.Or(pi.Metadata["payment_method"], pi.PaymentMethod),
		KeyHash: pi.Metadata["key_hash"], CustomerID: pi.Metadata["customer_id"], CreatedAt: time.Unix(pi.Created, 0),
		ProviderCustomer: pi.Customer, Reference: pi.Metadata["reference"], Metadata: shopMetadata(pi.Metadata),
		LastError: pi.LastError.plainCode(),
		Duplicate: pi.CancellationReason == reasonDuplicate,
		Bare: len(pi.Metadata) == 1 && slices.Equal(pi.PaymentMethodTypes, []string{"card"}) &&
			pi.Customer == "" && pi.Description == "" && pi.CaptureMethod != "manual",
	}
	// An amount that we could not have sent stays 0, which matches no order.
	intent.Amount, _ = ToISO(pi.Amount, intent.Currency)
	if intent.State == provider.IntentSucceeded {
		intent.Received = pi.received()
	}

	if pi.Status == sdk.PaymentIntentStatusRequiresAction {
		// Nobody is there to authenticate.
		intent.DeclineCode = string(sdk.ErrorCodeAuthenticationRequired)
	} else if pi.declined() {
		if decline := pi.LastError.decline(); !decline.Retryable || pi.givenUp() {
			intent.DeclineCode, intent.AdviceCode = decline.Code, decline.Advice
		}
	}
	return intent
}

// received is nil if a succeeded intent took just its amount, and that could be an order's.
func (pi paymentIntent) received() *provider.Received {
	amount, err := ToISO(pi.AmountReceived, pi.Currency)
	switch {
	case err != nil:
		return &provider.Received{Amount: pi.AmountReceived, ProviderUnits: true}
	case pi.AmountReceived != pi.Amount:
		return &provider.Received{Amount: amount}
	}
	return nil
}

func intentState(status sdk.PaymentIntentStatus) provider.IntentState {
	switch status {
	case sdk.PaymentIntentStatusSucceeded:
		return provider.IntentSucceeded
	case sdk.PaymentIntentStatusCanceled:
		return provider.IntentCanceled
	case sdk.PaymentIntentStatusRequiresPaymentMethod, sdk.PaymentIntentStatusRequiresConfirmation,
		sdk.PaymentIntentStatusRequiresAction:
		return provider.IntentOpen
	default:
		return provider.IntentProcessing // a state that we do not know settles nothing
	}
}

// showsIntentPastChanging recognises two errors that for us are answers: that for confirming
// or cancelling too late, and the decline with which Stripe gives up on an intent.
func (e *refusal) showsIntentPastChanging() bool {
	if e.intent == nil {
		return false
	}
	return e.Code == sdk.ErrorCodePaymentIntentUnexpectedState && intentState(e.intent.Status) != provider.IntentOpen ||
		e.Type == sdk.ErrorTypeCard && e.intent.givenUp()
}

// givenUp reports whether Stripe cancelled the intent itself after a decline. It does not document
// the reason that it then gives, so any will do but those that a caller can give.
func (pi paymentIntent) givenUp() bool {
	return pi.Status == sdk.PaymentIntentStatusCanceled && pi.declined() &&
		!slices.Contains([]string{reasonDuplicate, "abandoned", "fraudulent", "requested_by_customer"}, pi.CancellationReason)
}

// declined reports whether the intent's last try was a card decline.
func (pi paymentIntent) declined() bool { return pi.LastError.Type == sdk.ErrorTypeCard }

func validID(id string) bool { return id != "" && text.Check(id, maxIDBytes) == nil }
