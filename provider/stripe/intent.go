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
	NextAction         struct {
		Redirect struct {
			URL string `json:"url"`
		} `json:"redirect_to_url"`
	} `json:"next_action"`
}

const (
	reasonDuplicate = string(sdk.PaymentIntentCancellationReasonDuplicate)
	typeCard        = "card"
)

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

func (pi paymentIntent) id() string { return pi.ID }

func (pi paymentIntent) intent() provider.Intent {
	intent := provider.Intent{
		ID: pi.ID, State: intentState(pi.Status), OrderID: pi.Metadata["order_id"], Deployment: pi.Metadata["deployment"],
		Currency: strings.ToUpper(pi.Currency), PaymentMethod: cmp.Or(pi.Metadata["payment_method"], pi.PaymentMethod),
		KeyHash: pi.Metadata["key_hash"], CustomerID: pi.Metadata["customer_id"], CreatedAt: time.Unix(pi.Created, 0),
		ProviderCustomer: pi.Customer, Reference: pi.Metadata["reference"], Metadata: shopMetadata(pi.Metadata),
		Terms: pi.terms(), LastError: pi.LastError.plainCode(),
		Duplicate: pi.CancellationReason == reasonDuplicate,
		Bare: len(pi.Metadata) == 1 && slices.Equal(pi.PaymentMethodTypes, []string{typeCard}) &&
			pi.Customer == "" && pi.Description == "" && pi.CaptureMethod != provider.CaptureManual,
	}
	// An amount that we could not have sent stays 0, which matches no order.
	intent.Amount, _ = ToISO(pi.Amount, intent.Currency)
	if intent.State == provider.IntentSucceeded {
		intent.Received = pi.received()
	}
	if intent.State == provider.IntentRequiresAction {
		intent.ActionURL = pi.NextAction.Redirect.URL
	}
	if decline := pi.finalDecline(); decline != nil {
		intent.DeclineCode, intent.AdviceCode = decline.Code, decline.Advice
	}
	return intent
}

func (pi paymentIntent) terms() provider.Terms {
	terms := provider.Terms{Mandate: pi.Metadata[mandateKey]}
	if len(pi.PaymentMethodTypes) == 1 && pi.PaymentMethodTypes[0] != typeCard {
		terms.PaymentMethodType = pi.PaymentMethodTypes[0]
	}
	if pi.CaptureMethod == provider.CaptureManual {
		terms.CaptureMethod = provider.CaptureManual
	}
	return terms
}

// finalDecline says why the intent must never be confirmed again, or why Stripe cancelled it. Otherwise it is nil.
func (pi paymentIntent) finalDecline() *provider.Decline {
	state, last := intentState(pi.Status), pi.LastError
	switch {
	case state != provider.IntentOpen && state != provider.IntentCanceled:
		return nil
	case pi.failedForGood():
		return &provider.Decline{Code: cmp.Or(last.plainCode(), codePaymentFailed), Advice: plainCode(last.AdviceCode)}
	case pi.declined():
		if decline := last.decline(); !decline.Retryable || pi.givenUp() {
			return &provider.Decline{Code: decline.Code, Advice: decline.Advice}
		}
	case pi.expired():
		return &provider.Decline{Code: codeAuthorizationExpired}
	}
	return nil
}

// failedForGood recognises a failed authentication or debit, whose error need not be a card_error.
// Another confirm would ask the customer to authenticate again, or send the bank a second debit.
func (pi paymentIntent) failedForGood() bool {
	if pi.terms().PaymentMethodType != "" {
		// Any update of an intent clears its error. But Create names a payment method, and only a failure takes it off.
		return pi.LastError != failure{} || pi.Status == sdk.PaymentIntentStatusRequiresPaymentMethod
	}
	return slices.Contains([]sdk.ErrorCode{
		sdk.ErrorCodePaymentIntentAuthenticationFailure, sdk.ErrorCodeAuthenticationRequired,
		sdk.ErrorCodePaymentIntentPaymentAttemptFailed, sdk.ErrorCodePaymentIntentPaymentAttemptExpired,
	}, pi.LastError.Code)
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
	case sdk.PaymentIntentStatusRequiresPaymentMethod, sdk.PaymentIntentStatusRequiresConfirmation:
		return provider.IntentOpen
	case sdk.PaymentIntentStatusRequiresAction:
		return provider.IntentRequiresAction
	case sdk.PaymentIntentStatusRequiresCapture:
		return provider.IntentAuthorized
	default:
		return provider.IntentProcessing // a state that we do not know settles nothing
	}
}

// showsIntentPastChanging recognises two errors that for us are answers: that for confirming,
// capturing or cancelling too late, and the decline with which Stripe gives up on an intent.
func (e *refusal) showsIntentPastChanging() bool {
	if e.intent == nil {
		return false
	}
	return e.Code == sdk.ErrorCodePaymentIntentUnexpectedState && intentState(e.intent.Status) != provider.IntentOpen ||
		e.Type == sdk.ErrorTypeCard && e.intent.givenUp()
}

// givenUp reports whether Stripe cancelled the intent itself after a decline.
// It does not document the reason that it then gives, so any will do but those that a caller can give.
func (pi paymentIntent) givenUp() bool {
	return pi.Status == sdk.PaymentIntentStatusCanceled && pi.declined() &&
		!slices.Contains([]string{reasonDuplicate, "abandoned", "fraudulent", "requested_by_customer"}, pi.CancellationReason)
}

// expired reports whether Stripe cancelled a hold that nobody captured. A cancel by hand has another reason, or none.
func (pi paymentIntent) expired() bool {
	return pi.CaptureMethod == provider.CaptureManual && (pi.CancellationReason == "automatic" || pi.CancellationReason == "expired")
}

// declined reports whether the intent's last try was a card decline.
func (pi paymentIntent) declined() bool { return pi.LastError.Type == sdk.ErrorTypeCard }

func validID(id string) bool { return id != "" && text.Check(id, maxIDBytes) == nil }
