package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/text"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswerBytes = 16 << 20
	// maxTries lets a long list be read to its end from a server that fails often.
	maxTries = 6

	maxIDBytes = 255
)

// An endpoint is an HTTP API that the audit reads.
type endpoint struct {
	flag      string // that sets its URL
	base, key string
	client    *http.Client
}

func newEndpoint(flag, base, key string) (*endpoint, error) {
	base = strings.TrimRight(strings.TrimSpace(base), "/")
	u, err := url.Parse(base)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, fmt.Errorf("%s must look like http://127.0.0.1:8080, with no user, password or query", flag)
	}
	return &endpoint{flag: flag, base: base, key: strings.TrimSpace(key), client: &http.Client{
		Timeout:       requestTimeout,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: providerReaders, IdleConnTimeout: time.Minute},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// A refusal is an answer other than 200. Its body is left out, since a
// provider's errors quote keys and client secrets.
type refusal int

func (r refusal) Error() string {
	if r == http.StatusUnauthorized || r == http.StatusForbidden {
		return fmt.Sprintf("status %d: the key is missing or wrong", int(r))
	}
	return fmt.Sprintf("status %d", int(r))
}

// get decodes the JSON at a path into answer.
func (e *endpoint) get(ctx context.Context, path string, query url.Values, answer any) error {
	for tries := 1; ; tries++ {
		body, err := e.fetch(ctx, e.base+path+"?"+query.Encode())
		if err == nil {
			if json.Unmarshal(body, answer) != nil {
				return e.unexpected(path)
			}
			return nil
		}
		status, refused := errors.AsType[refusal](err)
		final := refused && status < http.StatusInternalServerError && status != http.StatusTooManyRequests
		if final || tries == maxTries || errors.Is(err, context.DeadlineExceeded) || backoff.Sleep(ctx, backoff.Delay(tries)) != nil {
			return fmt.Errorf("GET %s%s (%s): %w", e.base, path, e.flag, err)
		}
	}
}

func (e *endpoint) unexpected(path string) error {
	return fmt.Errorf("GET %s%s gave an answer of another shape: check %s", e.base, path, e.flag)
}

func (e *endpoint) fetch(ctx context.Context, address string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if e.key != "" {
		req.Header.Set("Authorization", "Bearer "+e.key)
	}
	resp, err := e.client.Do(req)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, which get adds
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	if resp.StatusCode != http.StatusOK {
		return nil, refusal(resp.StatusCode)
	}
	return body, err
}

func (e *endpoint) close() { e.client.CloseIdleConnections() }

// usableID reports whether an id can name an order. The pipeline refuses the others too.
func usableID(id string) bool {
	return strings.TrimSpace(id) != "" && text.Check(id, maxIDBytes) == nil
}

func currencyCode(s string) string { return text.Clean(strings.ToUpper(strings.TrimSpace(s)), 16) }
