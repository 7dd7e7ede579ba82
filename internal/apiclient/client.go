// Package apiclient calls payonce's own HTTP API, for the commands and the services that are its clients.
//
// It makes single calls, and its callers decide what to repeat. It follows no redirect: one could take the key to
// another server, or turn a POST into a GET whose success would pass for the POST's. Its errors never repeat a key
// or a password, and quote nothing of an answer but a problem's detail.
package apiclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	defaultTimeout        = 15 * time.Second
	defaultMaxAnswerBytes = 16 << 20
	dialTimeout           = 5 * time.Second
)

// Client calls one server. It is safe for concurrent use.
type Client struct {
	cfg       Config
	base      *url.URL // without its user and password
	baseText  string
	user      *url.Userinfo
	transport *http.Transport
}

// New fails only when cfg.URL cannot be used. It opens no connection.
func New(cfg Config) (*Client, error) {
	base, err := cfg.parseURL()
	if err != nil {
		return nil, err
	}
	cfg.Key = strings.TrimSpace(cfg.Key)
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	cfg.MaxAnswerBytes = cmp.Or(cfg.MaxAnswerBytes, defaultMaxAnswerBytes)

	transport := &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		MaxIdleConnsPerHost: cfg.Connections,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true, // our servers do not compress
	}
	if !cfg.NoProxy {
		transport.Proxy = http.ProxyFromEnvironment
	}
	user := base.User
	base.User = nil
	return &Client{cfg: cfg, base: base, baseText: base.String(), user: user, transport: transport}, nil
}

// URL is the server's address for use in messages: it has no password and no trailing slash.
func (c *Client) URL() string { return c.baseText }

// Host is the server's host and port.
func (c *Client) Host() string { return c.base.Host }

// Close closes the connections that are idle.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Request is one call.
type Request struct {
	Method         string // GET if empty
	Path           string // starts with a slash, and is already escaped
	Query          url.Values
	Body           []byte // JSON
	IdempotencyKey string
	Timeout        time.Duration // replaces Config.Timeout for this call
}

// Get decodes the JSON at a path into answer. It fails as [Client.Do] does.
func (c *Client) Get(ctx context.Context, path string, query url.Values, answer any) error {
	_, err := c.Do(ctx, Request{Path: path, Query: query}, answer)
	return err
}

// Do makes a call and returns the answer's body. Unless answer is nil, it also decodes the body into it.
//
// The error is a [*StatusError] if the status is not 2xx, [ErrCutOff] if the body ends early, and a [*DecodeError]
// if the body does not fit answer. Any other error means that no answer came.
func (c *Client) Do(ctx context.Context, req Request, answer any) (body []byte, err error) {
	err = c.call(ctx, req, func(resp *http.Response) error {
		if body, err = c.readBody(resp); err != nil {
			return fmt.Errorf("%w (%w)", ErrCutOff, err)
		}
		if answer != nil && json.Unmarshal(body, answer) != nil {
			return &DecodeError{Status: resp.StatusCode}
		}
		return nil
	})
	return body, err
}

// Stream is Do for an answer that is too large to hold: read gets the body as it arrives, with no bound on its size.
func (c *Client) Stream(ctx context.Context, req Request, read func(body io.Reader) error) error {
	return c.call(ctx, req, func(resp *http.Response) error { return read(resp.Body) })
}

func (c *Client) call(ctx context.Context, req Request, onSuccess func(*http.Response) error) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(req.Timeout, c.cfg.Timeout))
	defer cancel()
	httpReq, err := c.newRequest(ctx, req)
	if err != nil {
		return err
	}
	resp, err := c.transport.RoundTrip(httpReq) // unlike an http.Client, it follows no redirect
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		body, _ := c.readBody(resp) // without a body, the status alone will do
		return newStatusError(resp, body)
	}
	return onSuccess(resp)
}

func (c *Client) newRequest(ctx context.Context, req Request) (*http.Request, error) {
	address := c.baseText + req.Path
	if len(req.Query) > 0 {
		address += "?" + req.Query.Encode()
	}
	httpReq, err := http.NewRequestWithContext(ctx, req.Method, address, bytes.NewReader(req.Body))
	if err != nil {
		return nil, err
	}
	if req.Body != nil {
		httpReq.Header.Set("Content-Type", "application/json")
	}
	if req.IdempotencyKey != "" {
		httpReq.Header.Set("Idempotency-Key", req.IdempotencyKey)
	}
	switch {
	case c.cfg.Key != "":
		httpReq.Header.Set("Authorization", "Bearer "+c.cfg.Key)
	case c.user != nil:
		password, _ := c.user.Password()
		httpReq.SetBasicAuth(c.user.Username(), password)
	}
	return httpReq, nil
}

// readBody reads to the end of the body, which lets the connection be used again.
func (c *Client) readBody(resp *http.Response) ([]byte, error) {
	return io.ReadAll(io.LimitReader(resp.Body, c.cfg.MaxAnswerBytes))
}
