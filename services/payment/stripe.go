package payment

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/stripe/stripe-go/v85"

	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
)

const intentsPath = "/v1/payment_intents"

// stripeProvider is a Provider on Stripe's PaymentIntents. It leaves out stripe-go's
// typed client, which cannot work under a URL with a path, and reflects over large
// structs of which we need four fields.
type stripeProvider struct{ stripeTransport }

// NewStripe is the Provider that the service uses unless Deps names another.
// It makes bare calls: the timeout, the breaker and the rate limit are the service's.
func NewStripe(cfg Config) Provider { return newStripe(cfg.baseURL(), cfg.key()) }

func newStripe(baseURL, key string) *stripeProvider {
	return &stripeProvider{newStripeTransport(baseURL, key)}
}

func (s *stripeProvider) Create(ctx context.Context, order Order) (Intent, error) {
	amount, err := money.ToProvider(order.Amount, order.Currency)
	if err != nil {
		return Intent{}, fmt.Errorf("%w: %w", ErrUnsendableAmount, err)
	}
	form := "amount=" + strconv.FormatInt(amount, 10) +
		"&currency=" + strings.ToLower(order.Currency) +
		"&payment_method=" + url.QueryEscape(order.PaymentMethod) +
		"&payment_method_types[0]=card" +
		"&metadata[order_id]=" + url.QueryEscape(order.ID)
	return s.intent(ctx, http.MethodPost, intentsPath, form)
}

func (s *stripeProvider) Confirm(ctx context.Context, intentID string, order Order) (Intent, error) {
	// A decline detaches the payment method from the intent, so every try names it.
	form := "off_session=true&payment_method=" + url.QueryEscape(order.PaymentMethod)
	return s.intent(ctx, http.MethodPost, intentPath(intentID)+"/confirm", form)
}

func (s *stripeProvider) Retrieve(ctx context.Context, intentID string) (Intent, error) {
	return s.intent(ctx, http.MethodGet, intentPath(intentID), "")
}

func (s *stripeProvider) Cancel(ctx context.Context, intentID string) (Intent, error) {
	return s.intent(ctx, http.MethodPost, intentPath(intentID)+"/cancel", "cancellation_reason=abandoned")
}

func (s *stripeProvider) Probe(ctx context.Context) error {
	answer, err := s.request(ctx, http.MethodGet, intentsPath+"?limit=1", "")
	if err != nil {
		return classifyStripe(err)
	}
	var body struct {
		Object string `json:"object"`
	}
	if json.Unmarshal(answer, &body) != nil || body.Object != "list" {
		return errors.New("the provider's answer is not a list: check --provider-url")
	}
	return nil
}

func intentPath(id string) string { return intentsPath + "/" + url.PathEscape(id) }

// intent makes a request whose answer is a PaymentIntent.
func (s *stripeProvider) intent(ctx context.Context, method, path, form string) (Intent, error) {
	answer, err := s.request(ctx, method, path, form)
	if err != nil {
		if intent, ok := intentPastChanging(err); ok {
			return intent, nil
		}
		return Intent{}, classifyStripe(err)
	}

	var body struct {
		ID        string                     `json:"id"`
		Status    stripe.PaymentIntentStatus `json:"status"`
		LastError struct {
			Type        stripe.ErrorType `json:"type"`
			Code        string           `json:"code"`
			DeclineCode string           `json:"decline_code"`
		} `json:"last_payment_error"`
	}
	if json.Unmarshal(answer, &body) != nil || !validIntentID(body.ID) || body.Status == "" {
		return Intent{}, errors.New("the provider's answer is not a payment intent: check --provider-url")
	}
	intent := Intent{ID: body.ID, State: intentState(body.Status)}
	if last := body.LastError; body.Status == stripe.PaymentIntentStatusRequiresAction {
		// Nobody is there to authenticate.
		intent.DeclineCode = string(stripe.ErrorCodeAuthenticationRequired)
	} else if last.Type == stripe.ErrorTypeCard {
		if decline := newDecline(last.Code, last.DeclineCode); !decline.Retryable {
			intent.DeclineCode = decline.Code
		}
	}
	return intent, nil
}

func intentState(status stripe.PaymentIntentStatus) IntentState {
	switch status {
	case stripe.PaymentIntentStatusSucceeded:
		return IntentSucceeded
	case stripe.PaymentIntentStatusCanceled:
		return IntentCanceled
	case stripe.PaymentIntentStatusRequiresPaymentMethod, stripe.PaymentIntentStatusRequiresConfirmation,
		stripe.PaymentIntentStatusRequiresAction:
		return IntentOpen
	default:
		return IntentProcessing // a state that we do not know settles nothing
	}
}

// intentPastChanging recognises the error that Stripe gives for confirming or
// cancelling too late. For us that is an answer.
func intentPastChanging(err error) (Intent, bool) {
	e, ok := errors.AsType[*stripe.Error](err)
	if !ok || e.Code != stripe.ErrorCodePaymentIntentUnexpectedState || e.PaymentIntent == nil {
		return Intent{}, false
	}
	intent := Intent{ID: e.PaymentIntent.ID, State: intentState(e.PaymentIntent.Status)}
	return intent, intent.State != IntentOpen
}

// classifyStripe turns an error of stripe-go into one of Provider's. It never
// keeps that error or its text, which can hold a client_secret or part of our key.
func classifyStripe(err error) error {
	e, ok := errors.AsType[*stripe.Error](err)
	if !ok {
		return noAnswer(err)
	}
	status, code := e.HTTPStatusCode, plainCode(string(e.Code))
	detail := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", status, code))
	switch {
	case status >= http.StatusInternalServerError, status == http.StatusRequestTimeout:
		return fmt.Errorf("the provider failed (%s)", detail)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, e.Code == stripe.ErrorCodeTestmodeChargesOnly:
		return fmt.Errorf("%w (%s)", ErrKeyRefused, detail)
	case status == http.StatusConflict, e.Code == stripe.ErrorCodeLockTimeout:
		return fmt.Errorf("%w (%s)", ErrBusy, detail)
	case status == http.StatusTooManyRequests:
		return fmt.Errorf("%w (%s)", ErrRateLimited, detail)
	case e.Type == stripe.ErrorTypeCard:
		return newDecline(code, string(e.DeclineCode))
	case e.Code == stripe.ErrorCodeAmountTooSmall, e.Code == stripe.ErrorCodeAmountTooLarge:
		return &Decline{Code: code}
	case e.Param == "amount", e.Param == "currency", e.Param == "payment_method":
		// What the order itself says is at fault, and no retry changes that.
		return &Decline{Code: cmp.Or(code, "invalid_"+e.Param)}
	case e.Type == "":
		return fmt.Errorf("the answer is not the provider's (%s): check --provider-url", detail)
	default:
		return fmt.Errorf("%w (%s)", ErrRejected, detail)
	}
}

// noAnswer describes a failure to get an answer that can be read.
func noAnswer(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer from the provider in time: %w", context.DeadlineExceeded)
	}
	if e, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("cannot reach the provider: %w", e)
	}
	if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("cannot trust the provider: %w", e)
	}
	return errors.New("the provider's answer was lost or unreadable")
}

func newDecline(code, declineCode string) *Decline {
	decline := &Decline{Code: cmp.Or(plainCode(declineCode), plainCode(code), string(stripe.ErrorCodeCardDeclined))}
	switch decline.Code {
	case "processing_error", "issuer_not_available", "reenter_transaction", "approve_with_id":
		decline.Retryable = true
	}
	return decline
}

var codePattern = regexp.MustCompile(`^[a-z0-9_]{1,64}$`)

// plainCode drops what does not look like an error code, since codes are stored and shown.
func plainCode(code string) string {
	if !codePattern.MatchString(code) {
		return ""
	}
	return code
}

func validIntentID(id string) bool { return id != "" && text.Check(id, maxFieldBytes) == nil }
