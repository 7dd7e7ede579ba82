// Package stripe is the provider adapter for Stripe's PaymentIntents.
//
// It leaves out stripe-go's typed client, which cannot work under a URL with a
// path, and reflects over large structs of which we need a few fields.
package stripe

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"example.com/payonce/provider"
)

const intentsPath = "/v1/payment_intents"

// Adapter is a provider.Provider with every optional interface. Each call is made
// once: timeouts, retries, the breaker and the rate limit are left to its caller.
type Adapter struct{ transport }

// The services ask for the optional interfaces at run time, where a misspelt method would go unnoticed.
var _ interface {
	provider.Provider
	provider.Finder
	provider.Lister
	provider.Identifier
	provider.Timekeeper
	provider.AmountChecker
	provider.Capturer
	provider.Refunder
	provider.DisputeLister
	provider.WebhookReader
} = (*Adapter)(nil)

// New makes an adapter for the API at baseURL, which has no trailing slash.
func New(baseURL, key string) *Adapter { return &Adapter{newTransport(baseURL, key)} }

// CloseIdleConnections hangs up on the connections that are kept warm.
func (a *Adapter) CloseIdleConnections() { a.http.CloseIdleConnections() }

// Create makes an unconfirmed intent. Stripe refuses a key that comes again with
// other parameters, so an order's form must stay the same from release to release.
func (a *Adapter) Create(ctx context.Context, order provider.Order) (provider.Intent, error) {
	amount, err := fromISO(order.Amount, order.Currency)
	if err != nil {
		return provider.Intent{}, fmt.Errorf("%w: %w", provider.ErrUnsendableAmount, err)
	}
	form := "amount=" + strconv.FormatInt(amount, 10) +
		"&currency=" + strings.ToLower(order.Currency) +
		"&payment_method=" + url.QueryEscape(order.PaymentMethod) +
		"&payment_method_types[0]=" + url.QueryEscape(cmp.Or(order.PaymentMethodType, typeCard)) +
		"&metadata[order_id]=" + url.QueryEscape(order.ID) +
		"&metadata[deployment]=" + url.QueryEscape(order.Deployment)
	if order.KeyHash != "" {
		form += "&metadata[key_hash]=" + url.QueryEscape(order.KeyHash) +
			"&metadata[customer_id]=" + url.QueryEscape(order.CustomerID) +
			"&metadata[payment_method]=" + url.QueryEscape(order.PaymentMethod) // a decline detaches the intent's own
	}
	answer, err := a.send(ctx, call{method: http.MethodPost, path: intentsPath, form: form + shopParams(order), key: order.Key})
	if decline := blameTerms(err, order.Terms); decline != nil {
		return provider.Intent{}, decline
	}
	intent, err := readIntent(answer, err)
	switch _, declined := errors.AsType[*provider.Decline](err); {
	case !answer.replayed || declined:
		return intent, blameCustomer(err, order)
	case err == nil:
		return a.Retrieve(ctx, intent.ID) // a replayed answer shows the intent as it was when it was made
	case answer.body == nil:
		return intent, provider.ErrReplayedFailure
	default:
		return intent, err // an intent was made, and its answer cannot be read
	}
}

// Confirm charges or authorizes the intent. The customer is away unless the order has a ReturnURL.
func (a *Adapter) Confirm(ctx context.Context, intentID string, order provider.Order) (provider.Intent, error) {
	answer, err := a.send(ctx, call{method: http.MethodPost, path: intentPath(intentID) + "/confirm", form: confirmForm(order)})
	if decline := cmp.Or(blameTerms(err, order.Terms), failedAttempt(err)); decline != nil {
		return provider.Intent{}, decline
	}
	if e, ok := errors.AsType[*refusal](err); ok && e.unexplained() && order.ProviderCustomer == "" {
		return a.explainUsedUp(ctx, intentID, e.intent, classify(err))
	}
	intent, err := readIntent(answer, err)
	if decline, ok := errors.AsType[*provider.Decline](err); ok && order.PaymentMethodType != "" {
		decline.Retryable = false // only a card is tried again
	}
	return intent, blameCustomer(err, order)
}

func confirmForm(order provider.Order) string {
	form := "off_session=true"
	if order.ReturnURL != "" {
		form = "return_url=" + url.QueryEscape(order.ReturnURL)
	}
	// A decline detaches the payment method from the intent, so every try names it.
	form += "&payment_method=" + url.QueryEscape(order.PaymentMethod)
	if order.Mandate != "" {
		form += "&mandate=" + url.QueryEscape(order.Mandate)
	}
	return form
}

// explainUsedUp handles a rejected confirm of a method that is saved to no customer. Stripe lets
// such a method be tried once, and rejects the next try with no code. So if the intent shows a decline,
// no retry can pass and that decline is final. shown is the intent in the rejection, or nil.
func (a *Adapter) explainUsedUp(ctx context.Context, intentID string, shown *paymentIntent, rejection error) (provider.Intent, error) {
	if shown == nil || !shown.declined() {
		read, err := readPaymentIntent(a.send(ctx, call{method: http.MethodGet, path: intentPath(intentID)}))
		if err != nil {
			return provider.Intent{}, err
		}
		shown = &read
	}
	switch {
	case intentState(shown.Status) != provider.IntentOpen:
		return shown.intent(), nil // another attempt has used the method
	case shown.finalDecline() != nil:
		return provider.Intent{}, shown.finalDecline()
	case !shown.declined():
		return provider.Intent{}, rejection
	}
	decline := shown.LastError.decline()
	decline.Retryable = false
	return provider.Intent{}, decline
}

// Retrieve reads the intent.
func (a *Adapter) Retrieve(ctx context.Context, intentID string) (provider.Intent, error) {
	return readIntent(a.send(ctx, call{method: http.MethodGet, path: intentPath(intentID)}))
}

// Cancel cancels the intent of an order that has failed.
func (a *Adapter) Cancel(ctx context.Context, intentID string) (provider.Intent, error) {
	return a.cancel(ctx, intentID, "abandoned")
}

// CancelDuplicate cancels a spare intent.
func (a *Adapter) CancelDuplicate(ctx context.Context, intentID string) (provider.Intent, error) {
	return a.cancel(ctx, intentID, reasonDuplicate)
}

// Probe lists one intent.
func (a *Adapter) Probe(ctx context.Context) error {
	_, err := a.page(ctx, intentsPath+"?limit=1", "list")
	return err
}

// Now reads the date of the answer to a call that every key of ours may make.
func (a *Adapter) Now(ctx context.Context) (time.Time, error) {
	answer, err := a.send(ctx, call{method: http.MethodGet, path: intentsPath + "?limit=1"})
	if err != nil {
		return time.Time{}, classify(err)
	}
	now, err := http.ParseTime(answer.date)
	if err != nil {
		return now, errors.New("the provider's answer has no date")
	}
	return now, nil
}

// Account names the key's account and mode. A restricted key may not read its
// account, and is named by a digest of itself.
func (a *Adapter) Account(ctx context.Context) (string, error) {
	mode := "live"
	if strings.Contains(a.key, "_test_") {
		mode = "test"
	}
	answer, err := a.send(ctx, call{method: http.MethodGet, path: "/v1/account"})
	e, refused := errors.AsType[*refusal](err)
	if refused && (e.status == http.StatusForbidden || e.status == http.StatusNotFound) {
		digest := sha256.Sum256([]byte(a.key))
		return fmt.Sprintf("Stripe in %s mode, by the key with digest %x", mode, digest[:6]), nil
	}
	if err != nil {
		return "", classify(err)
	}
	var account struct {
		ID     string `json:"id"`
		Object string `json:"object"`
	}
	if json.Unmarshal(answer.body, &account) != nil || account.Object != "account" || !validID(account.ID) {
		return "", errors.New("the provider's answer is not an account: check --provider-url")
	}
	return fmt.Sprintf("Stripe account %s in %s mode", account.ID, mode), nil
}

func (a *Adapter) cancel(ctx context.Context, intentID, reason string) (provider.Intent, error) {
	return readIntent(a.send(ctx, call{method: http.MethodPost, path: intentPath(intentID) + "/cancel", form: "cancellation_reason=" + reason}))
}

func intentPath(id string) string { return intentsPath + "/" + url.PathEscape(id) }
