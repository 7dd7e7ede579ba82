package stripe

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

	sdk "github.com/stripe/stripe-go/v85"
)

// apiVersion is the version of Stripe's API that we write and read. It is not stripe-go's, so
// that upgrading that cannot change it: 2026-09-30.endive refuses the form that Create must keep.
const apiVersion = "2026-03-25.dahlia"

const (
	// warmConnections exceeds the payments in flight, so none pays for a handshake.
	warmConnections = 4096
	// idleTimeout is below what servers allow, so that it is we who hang up and
	// no request is written to a connection that is being closed.
	idleTimeout = 45 * time.Second
	// maxAnswerBytes bounds an answer. A payment intent takes about 2 KiB.
	maxAnswerBytes = 256 << 10
	// maxPageBytes bounds a page of a hundred intents, each with all the metadata that Stripe allows.
	maxPageBytes = 8 << 20
)

// transport makes each call one request, with a bounded answer and no
// redirect. stripe-go writes the headers. Its own sending
// would spend a tenth of this service's CPU on reflection and copies.
type transport struct {
	backend *sdk.BackendImplementation
	http    *http.Transport
	key     string
}

func newTransport(baseURL, key string) transport {
	// HTTP/1 closes the connection of a call that timed out. HTTP/2 would keep
	// sending every call down one that died silently, long after the outage.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	backend := sdk.GetBackendWithConfig(sdk.APIBackend, &sdk.BackendConfig{
		URL:             &baseURL,
		EnableTelemetry: sdk.Bool(false),
		LeveledLogger:   &sdk.LeveledLogger{Level: sdk.LevelNull},
	})
	return transport{
		backend: backend.(*sdk.BackendImplementation),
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

// call is one request to Stripe.
type call struct {
	method, path, form string
	key                string // the idempotency key of a POST; by default a new one
	maxBytes           int64  // of the answer; by default maxAnswerBytes
}

// answer is what Stripe said to a call.
type answer struct {
	body     []byte
	date     string // its Date header
	replayed bool   // it is the stored answer to an earlier call with the same key
}

// send fails with a *refusal for a status from 400.
func (t transport) send(ctx context.Context, c call) (answer, error) {
	params := sdk.Params{Context: ctx}
	if c.method == http.MethodPost {
		if c.key == "" {
			// Stripe replays declines and 500s under their key, so every try needs its own.
			c.key = rand.Text()
		}
		params.SetIdempotencyKey(c.key)
	}
	request, err := t.backend.NewRequest(c.method, c.path, t.key, "application/x-www-form-urlencoded", &params)
	if err != nil {
		return answer{}, err
	}
	request.Header.Set("Stripe-Version", apiVersion)
	if c.form != "" {
		// GetBody stays nil. With it, net/http would resend a request whose reply is
		// always lost on every warm connection in turn, unseen by the rate limit.
		request.Body, request.ContentLength = io.NopCloser(strings.NewReader(c.form)), int64(len(c.form))
	}

	response, err := t.http.RoundTrip(request)
	if err != nil {
		return answer{}, cmp.Or(ctx.Err(), err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, cmp.Or(c.maxBytes, maxAnswerBytes)))
	replayed := response.Header.Get("Idempotent-Replayed") == "true"
	_, tooLong := errors.AsType[*http.MaxBytesError](err)
	switch {
	case response.StatusCode >= http.StatusBadRequest && (err == nil || tooLong):
		refused := readRefusal(response.StatusCode, response.Header.Get("Request-Id"), body, t.key)
		return answer{replayed: replayed}, withRetryAfter(refused, response.Header)
	case err != nil:
		return answer{}, withRetryAfter(fmt.Errorf("read the answer: %w", err), response.Header)
	}
	return answer{body: body, date: response.Header.Get("Date"), replayed: replayed}, nil
}
