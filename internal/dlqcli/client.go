package dlqcli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"example.com/payonce/internal/apiclient"
)

const (
	requestTimeout = 40 * time.Second // a discard may wait 20 s for the provider
	maxAnswerBytes = 64 << 20
)

// errUnavailable marks a failure that may pass by itself.
var errUnavailable = errors.New("the server is not available")

func (c *Command) get(ctx context.Context, route string, query url.Values, into any) ([]byte, error) {
	return c.call(ctx, route, apiclient.Request{Query: query}, into)
}

func (c *Command) post(ctx context.Context, route string, body, into any) ([]byte, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return c.call(ctx, route, apiclient.Request{Method: http.MethodPost, Body: encoded}, into)
}

// call sends a request to a route under /v1/dead-letters. It decodes the answer into into, and also returns it
// whole, for --json.
func (c *Command) call(ctx context.Context, route string, request apiclient.Request, into any) ([]byte, error) {
	if c.api == nil {
		var err error
		if c.api, err = c.newClient(); err != nil {
			return nil, failWith(exitUsage, "%v", err)
		}
	}
	request.Path = path.Join("/v1/dead-letters", route)
	answer, err := c.api.Do(ctx, request, into)
	if err != nil {
		return nil, explain(err, c.api.Host())
	}
	return answer, nil
}

func (c *Command) newClient() (*apiclient.Client, error) {
	address := strings.TrimSpace(c.URL)
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	return apiclient.New(apiclient.Config{
		URL: address, Flag: "--url", Key: c.AdminKey, AllowPassword: true, Timeout: requestTimeout, MaxAnswerBytes: maxAnswerBytes,
	})
}

// explain turns a failed call into a message that says what to do, with the exit status that goes with it.
func explain(err error, host string) error {
	if refused, ok := errors.AsType[*apiclient.StatusError](err); ok {
		return explainStatus(refused.Status, refused.Detail, host)
	}
	if unexpected, ok := errors.AsType[*apiclient.DecodeError](err); ok {
		return wrongServer(unexpected.Status, host)
	}
	if errors.Is(err, apiclient.ErrCutOff) {
		return fmt.Errorf("%w: %w", errUnavailable, err)
	}
	return fmt.Errorf("%w at %s: start it, or correct --url (%s)", errUnavailable, host, clean(err.Error()))
}

func explainStatus(status int, detail, host string) error {
	switch {
	case detail == "" && status >= http.StatusInternalServerError:
		return fmt.Errorf("%w at %s: it answered %d", errUnavailable, host, status)
	case detail == "" || (status == http.StatusNotFound && !strings.HasSuffix(detail, "not found")):
		return wrongServer(status, host)
	case status >= http.StatusInternalServerError:
		return fmt.Errorf("%w: %s", errUnavailable, detail)
	case status == http.StatusUnauthorized:
		return errors.New("the server wants its admin key: set --admin-key or PAYONCE_ADMIN_KEY")
	case status == http.StatusConflict:
		return failWith(exitConflict, "%s", detail)
	case status == http.StatusBadRequest || status == http.StatusUnprocessableEntity:
		return failWith(exitUsage, "%s", detail)
	default:
		return errors.New(detail)
	}
}

func wrongServer(status int, host string) error {
	return fmt.Errorf("%s does not serve dead letters (it answered %d): point --url at the demo, or at a retry service that runs dlq", host, status)
}
