package mockprovider

import (
	"fmt"
	"net/http"
)

// An apiError is an error in Stripe's shape.
type apiError struct {
	status                     int
	kind, code, param, message string
	declineCode, advice        string
}

const invalidRequest = "invalid_request_error"

var (
	errBadAPIKey = &apiError{status: http.StatusUnauthorized, kind: invalidRequest,
		message: "Send any key that begins with sk_test_, as a bearer token."}
	errRateLimited = &apiError{status: http.StatusTooManyRequests, kind: invalidRequest, code: "rate_limit",
		message: "Too many requests: the rate_limit switch is set."}
	errOutage = &apiError{status: http.StatusServiceUnavailable, kind: "api_error",
		message: "The provider is down: an outage switch is set."}
	errInternal = &apiError{status: http.StatusInternalServerError, kind: "api_error",
		message: "Something went wrong. The request may or may not have taken effect."}
	errKeyInUse = &apiError{status: http.StatusConflict, kind: invalidRequest, code: "idempotency_key_in_use",
		message: "A request with this idempotency key is still running. Try again later."}
	errKeyReused = &apiError{status: http.StatusBadRequest, kind: "idempotency_error",
		message: "This idempotency key was first used with other parameters. Use a new key."}
	errChallengeFailed = badRequest("payment_intent_authentication_failure", "", "The provided PaymentMethod has failed authentication.")
	errNotCharged      = badRequest("", "", "This PaymentIntent does not have a successful charge to refund.")
	errAlreadyRefunded = badRequest("charge_already_refunded", "", "The charge has already been refunded.")
	errRefundTooLarge  = badRequest("", "amount", "The refund's amount is greater than the unrefunded amount on the charge.")
	errChargeDisputed  = badRequest("charge_disputed", "", "The charge has been charged back, so it cannot be refunded.")
	errManualDebit     = badRequest("payment_intent_invalid_parameter", "capture_method", "capture_method=manual is not supported by a debit.")
	errUsedUp          = badRequest("", "", "The provided PaymentMethod was previously used with a PaymentIntent without Customer attachment, "+
		"shared with a connected account without Customer attachment, or was detached from a Customer. It may not be used again. "+
		"To use a PaymentMethod multiple times, you must attach it to a Customer first.")
)

func badRequest(code, param, message string) *apiError {
	return &apiError{status: http.StatusBadRequest, kind: invalidRequest, code: code, param: param, message: message}
}

func missing(param string) *apiError {
	return badRequest("parameter_missing", param, param+" is required.")
}

func unknownParam(name string) *apiError {
	name = fmt.Sprintf("%.100s", name)
	return badRequest("parameter_unknown", name, "Received unknown parameter: "+name)
}

func confirmRefusal(status int) *apiError {
	return &apiError{status: status, kind: invalidRequest, message: "Confirms are refused: the confirm_status switch is set."}
}

func noSuch(status int, param, object, id string) *apiError {
	return &apiError{status: status, kind: invalidRequest, code: "resource_missing", param: param,
		message: fmt.Sprintf("No such %s: '%.100s'", object, id)}
}

func noSuchMethod(status int, id string) *apiError {
	return noSuch(status, "payment_method", "PaymentMethod", id)
}

// declineError is the last_payment_error of a state that has one.
func declineError(s state) *apiError {
	if s.ChallengeFailed {
		return errChallengeFailed
	}
	f := &fates[s.DeclinedBy]
	d := f.decline
	if f.debit {
		return badRequest(d.code, "", d.message)
	}
	return &apiError{status: http.StatusPaymentRequired, kind: "card_error", code: d.code, declineCode: d.declineCode, advice: d.advice, message: d.message}
}

func captureError(s state) *apiError {
	return badRequest("payment_intent_unexpected_state", "",
		"This PaymentIntent could not be captured, because its status is "+statusNames[s.Status]+" and not requires_capture.")
}

func stateError(s state) *apiError {
	message := "This PaymentIntent cannot be changed, because its status is " + statusNames[s.Status] + "."
	if s.open() {
		message = "This PaymentIntent has no payment method. Confirm it with one."
	}
	return badRequest("payment_intent_unexpected_state", "", message)
}
