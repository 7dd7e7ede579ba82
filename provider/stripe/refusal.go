package stripe

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/stripe/stripe-go/v85"

	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

// These leave an error whole in a dead letter, which keeps 512 bytes of it.
const (
	maxMessageBytes = 300
	maxFieldBytes   = 64
)

// A failure is what Stripe says of a call that it refused, or of an intent's last try.
// stripe-go's Error will not do: it lacks advice_code.
type failure struct {
	Type        sdk.ErrorType `json:"type"`
	Code        sdk.ErrorCode `json:"code"`
	DeclineCode string        `json:"decline_code"`
	AdviceCode  string        `json:"advice_code"`
}

// A refusal is an answer with a status from 400. Only Error's text is fit to be shown or stored.
type refusal struct {
	failure

	status         int
	param          string
	intent         *paymentIntent // nil unless the answer holds one that can be read
	requestID, why string
}

// readRefusal keeps the status of an answer that is not in Stripe's shape, such as
// the 429 page of a load balancer. key is our API key, which it keeps out of the text.
func readRefusal(status int, requestID string, body []byte, key string) *refusal {
	e := &refusal{status: status, requestID: scrub(requestID, key, maxFieldBytes)}
	var answer struct {
		Error struct {
			failure

			Param   string         `json:"param"`
			Message string         `json:"message"`
			Intent  jsontext.Value `json:"payment_intent"`
		} `json:"error"`
	}
	if json.Unmarshal(body, &answer, jsontext.AllowInvalidUTF8(true)) != nil {
		return e
	}
	e.failure, e.param = answer.Error.failure, scrub(answer.Error.Param, key, maxFieldBytes)
	if status != http.StatusUnauthorized { // that message quotes a part of the key, in a form that we cannot foresee
		e.why = scrub(answer.Error.Message, key, maxMessageBytes)
	}
	if pi := new(paymentIntent); json.Unmarshal(answer.Error.Intent, pi) == nil && pi.valid() {
		e.intent = pi
	}
	return e
}

// Error puts the message last, so that a cut spares the request's id, which finds the call in Stripe's logs.
func (e *refusal) Error() string {
	s := fmt.Sprintf("HTTP %d", e.status)
	for _, part := range [][2]string{
		{" ", plainCode(string(e.Code))}, {", ", plainCode(string(e.Type))}, {", request ", e.requestID}, {", param ", e.param}, {": ", e.why},
	} {
		if part[1] != "" {
			s += part[0] + part[1]
		}
	}
	return s
}

// blamesRequest reports whether Stripe itself has read the request and turned it down, for what it asks and not for its key.
func (e *refusal) blamesRequest() bool {
	return (e.status == http.StatusBadRequest || e.status == http.StatusPaymentRequired || e.status == http.StatusNotFound) &&
		(e.Type == sdk.ErrorTypeInvalidRequest || e.Type == sdk.ErrorTypeCard)
}

// unexplained reports whether Stripe blames the request, and names neither a code nor a parameter.
func (e *refusal) unexplained() bool {
	return e.status == http.StatusBadRequest && e.Type == sdk.ErrorTypeInvalidRequest && e.Code == "" && e.param == ""
}

// secrets matches a key, a client_secret, and whatever Stripe has masked with stars. A bare
// prefix must start a word, or "risk_level" would match.
var secrets = regexp.MustCompile(`(?:\b(?:sk|rk|pk)_|(?:sk|rk|pk)_(?:live|test)_|whsec_)[\w*+/=-]*|[\w-]*(?:_secret_|\*{3})[\w*+/=-]*`)

// scrub makes Stripe's text fit for a log: bounded, without control characters and without secrets.
func scrub(s, key string, maxBytes int) string {
	const removed = "[removed]"
	if key != "" {
		s = strings.ReplaceAll(s, key, removed)
	}
	return text.Clean(secrets.ReplaceAllLiteralString(s, removed), maxBytes)
}

// withRetryAfter adds an answer's Retry-After to err, if it has one that can be read.
func withRetryAfter(err error, header http.Header) error {
	value := header.Get("Retry-After")
	if seconds, bad := strconv.ParseUint(value, 10, 64); bad == nil || errors.Is(bad, strconv.ErrRange) {
		return &provider.RetryAfterError{Wait: time.Duration(min(seconds, math.MaxInt32)) * time.Second, Err: err}
	}
	until, bad := http.ParseTime(value)
	if bad != nil {
		return err
	}
	// A date is by the server's clock, which may differ from ours.
	now, bad := http.ParseTime(header.Get("Date"))
	if bad != nil {
		now = time.Now()
	}
	return &provider.RetryAfterError{Wait: max(0, until.Sub(now)), Err: err}
}
