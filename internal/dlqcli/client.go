package dlqcli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	requestTimeout = 40 * time.Second // a discard may wait 20 s for the provider
	maxAnswerBytes = 64 << 20
)

// errAway marks a failure that may pass by itself.
var errAway = errors.New("the server is not available")

var httpClient = &http.Client{
	Timeout: requestTimeout,
	// A redirect would turn a POST into a GET, whose success would pass for the action's.
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func (c *Command) get(ctx context.Context, path string, query url.Values, into any) ([]byte, error) {
	return c.call(ctx, http.MethodGet, path, query, nil, into)
}

func (c *Command) post(ctx context.Context, path string, body, into any) ([]byte, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return c.call(ctx, http.MethodPost, path, nil, encoded, into)
}

// call decodes the answer into into, and also returns it whole, for --json.
func (c *Command) call(ctx context.Context, method, path string, query url.Values, body []byte, into any) ([]byte, error) {
	base, err := c.baseURL()
	if err != nil {
		return nil, err
	}
	target := base.JoinPath("v1/dead-letters", path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if key := strings.TrimSpace(c.AdminKey); key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}

	response, err := httpClient.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("%w at %s: start it, or correct --url (%s)", errAway, base.Host, clean(failed.Err.Error()))
	} else if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if err != nil {
		return nil, fmt.Errorf("%w: its answer was cut off (%w)", errAway, err)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, refusal(response.StatusCode, answer, base.Host)
	}
	if json.Unmarshal(answer, into) != nil {
		return nil, notOurs(response.StatusCode, base.Host)
	}
	return answer, nil
}

func (c *Command) baseURL() (*url.URL, error) {
	address := strings.TrimSpace(c.URL)
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || (base.Scheme != "http" && base.Scheme != "https") {
		return nil, failWith(exitUsage, "--url must look like http://127.0.0.1:8080") // not repeated: it may hold a password
	}
	return base, nil
}

func refusal(status int, answer []byte, host string) error {
	var problem struct{ Detail string }
	_ = json.Unmarshal(answer, &problem) // a proxy's page leaves Detail empty
	detail := clean(problem.Detail)
	switch {
	case detail == "" && status >= http.StatusInternalServerError:
		return fmt.Errorf("%w at %s: it answered %d", errAway, host, status)
	case detail == "" || (status == http.StatusNotFound && !strings.HasSuffix(detail, "not found")):
		return notOurs(status, host)
	case status >= http.StatusInternalServerError:
		return fmt.Errorf("%w: %s", errAway, detail)
	case status == http.StatusUnauthorized:
		return errors.New("the server wants its admin key: set --admin-key or PAYONCE_ADMIN_KEY")
	case status == http.StatusConflict:
		return failWith(exitTaken, "%s", detail)
	case status == http.StatusBadRequest || status == http.StatusUnprocessableEntity:
		return failWith(exitUsage, "%s", detail)
	default:
		return errors.New(detail)
	}
}

func notOurs(status int, host string) error {
	return fmt.Errorf("%s does not serve dead letters (it answered %d): point --url at the demo, or at a retry service that runs dlq", host, status)
}
