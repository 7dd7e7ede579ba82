package stripe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"

	sdk "github.com/stripe/stripe-go/v85"

	"example.com/payonce/provider"
)

// Our own failure codes, for a payment method and a customer that do not go together. The
// order is at fault and no issuer was asked, so they come with no advice.
const (
	codeCustomerRequired = "provider_customer_required"
	codeCustomerUnknown  = "provider_customer_unknown"
	codeCustomerMismatch = "provider_customer_mismatch"
)

// Our own failure codes for an order's terms, and for failures to which Stripe gives no code.
const (
	codeMandateRequired      = "mandate_required"
	codeMandateInvalid       = "mandate_invalid"
	codeTypeInvalid          = "payment_method_type_invalid"
	codeCaptureInvalid       = "capture_method_invalid"
	codeReturnURLInvalid     = "return_url_invalid"
	codeAuthorizationExpired = "authorization_expired"
	codePaymentFailed        = "payment_failed"
	codeRefundFailed         = "refund_failed"
	codeRefundCanceled       = "refund_canceled"
)

// classify turns an error of send into one of Provider's. It keeps no part of
// the answer but a refusal's scrubbed text: the rest can hold a client_secret.
func classify(err error) error {
	if later, ok := errors.AsType[*provider.RetryAfterError](err); ok {
		return &provider.RetryAfterError{Wait: later.Wait, Err: classify(later.Err)}
	}
	e, ok := errors.AsType[*refusal](err)
	if !ok {
		return noAnswer(err)
	}
	status, code, detail := e.status, plainCode(string(e.Code)), e.Error()
	switch {
	case status >= http.StatusInternalServerError, status == http.StatusRequestTimeout:
		return fmt.Errorf("the provider failed (%s)", detail)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, e.Code == sdk.ErrorCodeTestmodeChargesOnly:
		return fmt.Errorf("%w (%s)", provider.ErrKeyRefused, detail)
	case status == http.StatusConflict, e.Code == sdk.ErrorCodeLockTimeout:
		return fmt.Errorf("%w (%s)", provider.ErrBusy, detail)
	case status == http.StatusTooManyRequests:
		return fmt.Errorf("%w (%s)", provider.ErrRateLimited, detail)
	case e.Type == sdk.ErrorTypeCard:
		return e.decline()
	case e.Code == sdk.ErrorCodeAmountTooSmall, e.Code == sdk.ErrorCodeAmountTooLarge, e.Code == sdk.ErrorCodePaymentIntentIncompatiblePaymentMethod:
		return &provider.Decline{Code: code}
	case e.Type == sdk.ErrorTypeIdempotency:
		return fmt.Errorf("%w (%s)", provider.ErrKeyReused, detail)
	case e.Code == sdk.ErrorCodeResourceMissing && e.param == "payment_method":
		return &provider.Decline{Code: code, UnknownMethod: true}
	case e.Code == sdk.ErrorCodeResourceMissing && e.param == "customer":
		return &provider.Decline{Code: codeCustomerUnknown, UnknownMethod: true}
	case e.Code == sdk.ErrorCodeResourceMissing && status == http.StatusNotFound:
		return fmt.Errorf("%w (%s)", provider.ErrNotFound, detail)
	case e.Code == sdk.ErrorCodeParameterMissing && (e.param == "payment_method" || e.param == "source"):
		// We always send a method, so it is its customer that is missing. A confirm is reported to blame "source".
		return &provider.Decline{Code: codeCustomerRequired}
	case e.param == "amount", e.param == "currency", e.param == "payment_method":
		// What the order itself says is at fault, and no retry changes that.
		return &provider.Decline{Code: cmp.Or(code, "invalid_"+e.param)}
	case e.Type == "":
		return fmt.Errorf("the answer is not the provider's (%s): check --provider-url", detail)
	default:
		return fmt.Errorf("%w (%s)", provider.ErrRejected, detail)
	}
}

// blameCustomer names the cause when Stripe refuses, with no code, the payment
// method of an order that has a customer. That is its answer to another customer's method.
func blameCustomer(err error, order provider.Order) error {
	if d, ok := errors.AsType[*provider.Decline](err); ok && d.Code == "invalid_payment_method" && order.ProviderCustomer != "" {
		return &provider.Decline{Code: codeCustomerMismatch}
	}
	return err
}

// blameTerms is the decline for an error of send that refuses one of an order's terms, or nil. It never blames
// a default, such as the type card: that refusal would hit every order, and is the account's fault.
func blameTerms(err error, terms provider.Terms) *provider.Decline {
	e, ok := errors.AsType[*refusal](err)
	if !ok || !e.blamesRequest() || e.Code == sdk.ErrorCodeParameterUnknown || terms == (provider.Terms{}) {
		return nil
	}
	mandate := strings.HasPrefix(e.param, "mandate") || e.Code == sdk.ErrorCodePaymentIntentMandateInvalid
	methodType := strings.HasPrefix(e.param, "payment_method_types") ||
		e.Code == sdk.ErrorCodePaymentMethodUnactivated || e.Code == sdk.ErrorCodePaymentMethodUnsupportedType
	switch {
	case mandate && terms.Mandate == "":
		return &provider.Decline{Code: codeMandateRequired}
	case mandate:
		return &provider.Decline{Code: codeMandateInvalid}
	case methodType && terms.PaymentMethodType != "":
		return &provider.Decline{Code: codeTypeInvalid}
	case e.param == "capture_method" && terms.CaptureMethod != "":
		return &provider.Decline{Code: codeCaptureInvalid}
	case (e.param == "return_url" || e.Code == sdk.ErrorCodeURLInvalid) && terms.ReturnURL != "":
		return &provider.Decline{Code: codeReturnURLInvalid}
	}
	return nil
}

// failedAttempt is the decline for a confirm whose error shows that its authentication or debit has failed, or nil.
func failedAttempt(err error) *provider.Decline {
	if e, ok := errors.AsType[*refusal](err); ok && e.blamesRequest() && e.intent != nil &&
		e.intent.LastError != (failure{}) && e.intent.failedForGood() && intentState(e.intent.Status) == provider.IntentOpen {
		return e.intent.finalDecline()
	}
	return nil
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

// decline reads a card_error. Advice can make a decline final, but never retryable: "later"
// means days for insufficient_funds, and the retry topics wait for minutes.
func (f failure) decline() *provider.Decline {
	decline := &provider.Decline{Code: cmp.Or(f.plainCode(), string(sdk.ErrorCodeCardDeclined)), Advice: plainCode(f.AdviceCode)}
	switch decline.Code {
	case "processing_error", "issuer_not_available", "reenter_transaction", "approve_with_id":
		decline.Retryable = decline.Advice != "do_not_try_again" && decline.Advice != "confirm_card_data"
	}
	return decline
}

// plainCode is the failure's most exact code.
func (f failure) plainCode() string {
	return cmp.Or(plainCode(f.DeclineCode), plainCode(string(f.Code)))
}

var codePattern = regexp.MustCompile(`^[a-z0-9_]{1,64}$`)

// plainCode drops what does not look like an error code, since codes are stored and shown.
func plainCode(code string) string {
	if !codePattern.MatchString(code) {
		return ""
	}
	return code
}
