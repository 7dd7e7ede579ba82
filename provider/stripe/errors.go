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

// classify turns an error of stripe-go into one of Provider's. It never
// keeps that error or its text, which can hold a client_secret or part of our key.
func classify(err error) error {
	e, ok := errors.AsType[*sdk.Error](err)
	if !ok {
		return noAnswer(err)
	}
	status, code := e.HTTPStatusCode, plainCode(string(e.Code))
	detail := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", status, code))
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
		return newDecline(code, string(e.DeclineCode))
	case e.Code == sdk.ErrorCodeAmountTooSmall, e.Code == sdk.ErrorCodeAmountTooLarge:
		return &provider.Decline{Code: code}
	case e.Type == sdk.ErrorTypeIdempotency:
		return fmt.Errorf("%w (%s)", provider.ErrKeyReused, detail)
	case e.Code == sdk.ErrorCodeResourceMissing && e.Param == "payment_method":
		return &provider.Decline{Code: code, UnknownMethod: true}
	case e.Code == sdk.ErrorCodeResourceMissing && status == http.StatusNotFound:
		return fmt.Errorf("%w (%s)", provider.ErrNotFound, detail)
	case e.Param == "amount", e.Param == "currency", e.Param == "payment_method":
		// What the order itself says is at fault, and no retry changes that.
		return &provider.Decline{Code: cmp.Or(code, "invalid_"+e.Param)}
	case e.Type == "":
		return fmt.Errorf("the answer is not the provider's (%s): check --provider-url", detail)
	default:
		return fmt.Errorf("%w (%s)", provider.ErrRejected, detail)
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

func newDecline(code, declineCode string) *provider.Decline {
	decline := &provider.Decline{Code: cmp.Or(plainCode(declineCode), plainCode(code), string(sdk.ErrorCodeCardDeclined))}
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
