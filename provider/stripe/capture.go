package stripe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	sdk "github.com/stripe/stripe-go/v85"

	"example.com/payonce/provider"
)

// Capture takes an amount of an authorized intent. Stripe frees the rest.
func (a *Adapter) Capture(ctx context.Context, intentID string, amount int64, currency string) (provider.Intent, error) {
	amount, err := fromISO(amount, currency)
	if err != nil {
		return provider.Intent{}, fmt.Errorf("%w: %w", provider.ErrUnsendableAmount, err)
	}
	form := "amount_to_capture=" + strconv.FormatInt(amount, 10)
	answer, err := a.send(ctx, call{method: http.MethodPost, path: intentPath(intentID) + "/capture", form: form})
	if e, ok := errors.AsType[*refusal](err); ok && e.blamesRequest() && !e.showsIntentPastChanging() {
		return a.explainCapture(ctx, intentID, e)
	}
	return readIntent(answer, err)
}

// explainCapture reads the intent after a refused capture. Stripe has several
// errors for a hold that is captured or gone, and not all of them show the intent.
func (a *Adapter) explainCapture(ctx context.Context, intentID string, e *refusal) (provider.Intent, error) {
	intent, err := a.Retrieve(ctx, intentID)
	switch {
	case err != nil, !intent.State.Cancelable():
		return intent, err
	case e.Code == sdk.ErrorCodeChargeExpiredForCapture, e.Code == sdk.ErrorCodeCaptureChargeAuthorizationExpired:
		return provider.Intent{}, &provider.Decline{Code: codeAuthorizationExpired}
	}
	return provider.Intent{}, classify(e)
}
