package payment

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/stripe/stripe-go/v85"
)

const (
	// warmConnections exceeds the payments in flight, so none pays for a handshake.
	warmConnections = 4096
	// idleTimeout is below what servers allow, so that it is we who hang up and
	// no request is written to a connection that is being closed.
	idleTimeout = 45 * time.Second
	// maxAnswerBytes bounds an answer. A payment intent takes about 2 KiB.
	maxAnswerBytes = 256 << 10
)

// stripeTransport makes each call one request, with a bounded answer and no
// redirect. stripe-go writes the headers and reads the errors. Its own sending
// would spend a tenth of this service's CPU on reflection and copies.
type stripeTransport struct {
	backend *stripe.BackendImplementation
	http    *http.Transport
	key     string
}

func newStripeTransport(baseURL, key string) stripeTransport {
	// HTTP/1 closes the connection of a call that timed out. HTTP/2 would keep
	// sending every call down one that died silently, long after the outage.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	backend := stripe.GetBackendWithConfig(stripe.APIBackend, &stripe.BackendConfig{
		URL:             &baseURL,
		EnableTelemetry: stripe.Bool(false),
		LeveledLogger:   &stripe.LeveledLogger{Level: stripe.LevelNull},
	})
	return stripeTransport{
		backend: backend.(*stripe.BackendImplementation),
		key:     key,
		http: &http.Transport{
			Protocols:           &protocols,
			Proxy:               http.ProxyFromEnvironment,
			MaxIdleConnsPerHost: warmConnections,
			IdleConnTimeout:     idleTimeout,
			TLSHandshakeTimeout: 10 * time.Second,
			DisableCompression:  true,
		},
	}
}

// request returns the answer's body, or a *stripe.Error for a status from 400.
func (t stripeTransport) request(ctx context.Context, method, path, form string) ([]byte, error) {
	params := stripe.Params{Context: ctx}
	if method == http.MethodPost {
		// Stripe replays declines and 500s under their key, so no key is used twice.
		params.SetIdempotencyKey(rand.Text())
	}
	request, err := t.backend.NewRequest(method, path, t.key, "application/x-www-form-urlencoded", &params)
	if err != nil {
		return nil, err
	}
	if form != "" {
		// GetBody stays nil. With it, net/http would resend a request whose reply is
		// always lost on every warm connection in turn, unseen by the rate limit.
		request.Body, request.ContentLength = io.NopCloser(strings.NewReader(form)), int64(len(form))
	}

	response, err := t.http.RoundTrip(request)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswerBytes))
	_, tooLong := errors.AsType[*http.MaxBytesError](err)
	switch {
	case response.StatusCode >= http.StatusBadRequest && (err == nil || tooLong):
		return nil, t.refusal(response, body)
	case err != nil:
		return nil, fmt.Errorf("read the answer: %w", err)
	}
	return body, nil
}

// refusal keeps the status of an error that is not in Stripe's shape, such as
// the 429 page of a load balancer.
func (t stripeTransport) refusal(response *http.Response, body []byte) *stripe.Error {
	if e, ok := errors.AsType[*stripe.Error](t.backend.ResponseToError(response, body)); ok {
		return e
	}
	return &stripe.Error{HTTPStatusCode: response.StatusCode}
}
