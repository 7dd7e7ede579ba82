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
	LastError          struct {
		Type        sdk.ErrorType `json:"type"`
		Code        string        `json:"code"`
		DeclineCode string        `json:"decline_code"`
	} `json:"last_payment_error"`
}

const reasonDuplicate = string(sdk.PaymentIntentCancellationReasonDuplicate)

// readIntent reads the outcome of a call whose answer is a PaymentIntent.
func readIntent(answer answer, err error) (provider.Intent, error) {
	if err != nil {
		if intent, ok := intentPastChanging(err); ok {
			return intent, nil
		}
		return provider.Intent{}, classify(err)
	}
	var body paymentIntent
	if json.Unmarshal(answer.body, &body) != nil || !body.valid() {
		return provider.Intent{}, errors.New("the provider's answer is not a payment intent: check --provider-url")
	}
	return body.intent(), nil
}

func (pi paymentIntent) valid() bool { return validID(pi.ID) && pi.Status != "" }

func (pi paymentIntent) intent() provider.Intent {
	intent := provider.Intent{
		ID: pi.ID, State: intentState(pi.Status), OrderID: pi.Metadata["order_id"], Deployment: pi.Metadata["deployment"],
		Currency: strings.ToUpper(pi.Currency), PaymentMethod: cmp.Or(pi.Metadata["payment_method"], pi.PaymentMethod),
		KeyHash: pi.Metadata["key_hash"], CustomerID: pi.Metadata["customer_id"], CreatedAt: time.Unix(pi.Created, 0),
		LastError: cmp.Or(plainCode(pi.LastError.DeclineCode), plainCode(pi.LastError.Code)),
		Duplicate: pi.CancellationReason == reasonDuplicate,
		Bare: len(pi.Metadata) == 1 && slices.Equal(pi.PaymentMethodTypes, []string{"card"}) &&
			pi.Customer == "" && pi.Description == "" && pi.CaptureMethod != "manual",
	}
	// An amount that we could not have sent stays 0, which matches no order.
	intent.Amount, _ = ToISO(pi.Amount, intent.Currency)
	if intent.State == provider.IntentSucceeded {
		intent.Received = pi.received()
	}

	if last := pi.LastError; pi.Status == sdk.PaymentIntentStatusRequiresAction {
		// Nobody is there to authenticate.
		intent.DeclineCode = string(sdk.ErrorCodeAuthenticationRequired)
	} else if last.Type == sdk.ErrorTypeCard {
		if decline := newDecline(last.Code, last.DeclineCode); !decline.Retryable {
			intent.DeclineCode = decline.Code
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

// intentPastChanging recognises the error that Stripe gives for confirming or
// cancelling too late. For us that is an answer.
func intentPastChanging(err error) (provider.Intent, bool) {
	e, ok := errors.AsType[*sdk.Error](err)
	if !ok || e.Code != sdk.ErrorCodePaymentIntentUnexpectedState || e.PaymentIntent == nil {
		return provider.Intent{}, false
	}
	pi := e.PaymentIntent
	body := paymentIntent{
		ID: pi.ID, Status: pi.Status, Amount: pi.Amount, AmountReceived: pi.AmountReceived, Currency: string(pi.Currency),
		Created: pi.Created, Metadata: pi.Metadata, CancellationReason: string(pi.CancellationReason),
	}
	intent := body.intent()
	return intent, body.valid() && intent.State != provider.IntentOpen
}

func validID(id string) bool { return id != "" && text.Check(id, maxIDBytes) == nil }
