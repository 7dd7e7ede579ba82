package provider

import (
	"context"
	"errors"
	"net/url"
	"regexp"
	"strings"

	"example.com/payonce/internal/text"
)

// Terms say how an order is paid. The zero value is a card that is charged at once, with the customer away.
type Terms struct {
	// PaymentMethodType is such as "sepa_debit", or "" for a card.
	PaymentMethodType string
	// Mandate is the provider's id of the customer's consent to a debit, or "".
	Mandate string
	// CaptureMethod is CaptureManual or "". Only a Capturer is given CaptureManual.
	CaptureMethod string
	// ReturnURL is set if the customer is present. The provider sends them there after they have authenticated.
	ReturnURL string
}

// CaptureManual makes Confirm only authorize the amount.
const CaptureManual = "manual"

// Capturer is a Provider that can authorize now and take the money later. With it, an order can have CaptureManual.
type Capturer interface {
	// Capture takes an amount of an authorized intent, in ISO 4217 minor units, and frees the rest. An intent is captured
	// at most once. If it is captured or cancelled already, Capture returns it in that state.
	Capture(ctx context.Context, intentID string, amount int64, currency string) (Intent, error)
}

const (
	maxMandateBytes = 255
	maxURLBytes     = 1024
)

var methodTypePattern = regexp.MustCompile(`^[a-z0-9_]{0,64}$`)

// Normalize returns the terms as an adapter gets them. Or it names the field that is wrong, as the API spells it, and says why.
func (t Terms) Normalize() (_ Terms, field string, err error) {
	t.PaymentMethodType, t.CaptureMethod = keyword(t.PaymentMethodType, "card"), keyword(t.CaptureMethod, "automatic")
	t.Mandate, t.ReturnURL = strings.TrimSpace(t.Mandate), strings.TrimSpace(t.ReturnURL)
	if !methodTypePattern.MatchString(t.PaymentMethodType) {
		return t, "payment_method_type", errors.New("must be a name such as card or sepa_debit")
	}
	if t.CaptureMethod != "" && t.CaptureMethod != CaptureManual {
		return t, "capture_method", errors.New("must be automatic or manual")
	}
	if err := text.Check(t.Mandate, maxMandateBytes); err != nil {
		return t, "mandate", err
	}
	if err := text.Check(t.ReturnURL, maxURLBytes); err != nil {
		return t, "return_url", err
	}
	// Any scheme will do, since an app on a phone has its own.
	if u, err := url.Parse(t.ReturnURL); t.ReturnURL != "" && (err != nil || u.Scheme == "" || u.Host == "" || u.User != nil) {
		return t, "return_url", errors.New("must be a whole URL with no password, such as https://shop.example/paid")
	}
	return t, "", nil
}

// keyword is a word in lower case, or "" if it is the default.
func keyword(word, byDefault string) string {
	if word = strings.ToLower(strings.TrimSpace(word)); word == byDefault {
		return ""
	}
	return word
}
