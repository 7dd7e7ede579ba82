package audit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"example.com/payonce/internal/apiclient"
)

// An endpoint is one of our own HTTP APIs. Its calls are retried, and their errors name the flag to check.
type endpoint struct {
	flag   string // that sets its URL
	client *apiclient.Client
}

func newEndpoint(flag, address, key string) (*endpoint, error) {
	client, err := apiclient.New(apiclient.Config{URL: address, Flag: flag, Key: key})
	if err != nil {
		return nil, err
	}
	return &endpoint{flag: flag, client: client}, nil
}

// get decodes the JSON at a path into answer.
func (e *endpoint) get(ctx context.Context, path string, query url.Values, answer any) error {
	return e.call(ctx, apiclient.Request{Method: http.MethodGet, Path: path, Query: query}, answer)
}

// call makes a request that is safe to repeat.
func (e *endpoint) call(ctx context.Context, req apiclient.Request, answer any) error {
	isFinal := func(err error) bool {
		status := refusalStatus(err)
		return isWrongShape(err) || status != 0 && status < http.StatusInternalServerError && status != http.StatusTooManyRequests
	}
	err := withRetries(ctx, new(holdOff), isFinal, func(ctx context.Context) error {
		_, err := e.client.Do(ctx, req, answer)
		return err
	})
	switch status := refusalStatus(err); {
	case err == nil:
		return nil
	case isWrongShape(err):
		return e.unexpected(req.Path)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		err = fmt.Errorf("HTTP %d: the key is missing or wrong", status)
	}
	return fmt.Errorf("%s %s%s (%s): %w", req.Method, e.client.URL(), req.Path, e.flag, err)
}

func (e *endpoint) unexpected(path string) error {
	return fmt.Errorf("%s%s gave an answer of another shape: check %s", e.client.URL(), path, e.flag)
}

func (e *endpoint) close() { e.client.Close() }

// refusalStatus is the HTTP status of a call that the server refused, or else 0.
func refusalStatus(err error) int {
	if refusal, ok := errors.AsType[*apiclient.StatusError](err); ok {
		return refusal.Status
	}
	return 0
}

func isWrongShape(err error) bool {
	_, ok := errors.AsType[*apiclient.DecodeError](err)
	return ok
}
