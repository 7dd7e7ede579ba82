package load

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"example.com/payonce/internal/text"
)

const (
	requestTimeout = 15 * time.Second
	chargesTimeout = 2 * time.Minute
	maxAnswerBytes = 16 << 20
	maxRetryAfter  = time.Minute
	pageSize       = "1000"
)

// client makes single HTTP calls. Its callers decide what to repeat.
type client struct {
	cfg       Config
	customer  string // unique to the run, which keeps other runs' orders apart
	transport *http.Transport
}

func newClient(cfg Config, customer string) *client {
	return &client{cfg: cfg, customer: customer, transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		MaxIdleConnsPerHost: cfg.Concurrency + 1,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}}
}

type apiOrder struct {
	ID          string    `json:"id"`
	CustomerID  string    `json:"customer_id"`
	Status      string    `json:"status"`
	CreatedAt   time.Time `json:"created_at"`
	CompletedAt time.Time `json:"completed_at"`
}

type apiDeadLetter struct {
	OrderID string `json:"order_id"`
}

type apiCharge struct {
	OrderID  string `json:"order_id"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
}

// A statusError is an answer other than success.
type statusError struct {
	status     int
	detail     string
	retryAfter time.Duration
}

func (e *statusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.status, e.detail))
}

// refused reports whether err is an answer that asking again will not change.
func refused(err error) bool {
	e, ok := errors.AsType[*statusError](err)
	return ok && e.status < 500 &&
		e.status != http.StatusRequestTimeout && e.status != http.StatusConflict && e.status != http.StatusTooManyRequests
}

func (c *client) placeOrder(ctx context.Context, number int) (apiOrder, error) {
	var o apiOrder
	body := contentOf(number, c.cfg.Fates).body(c.customer)
	header := bearer(c.cfg.APIKey)
	header.Set("Content-Type", "application/json")
	header.Set("Idempotency-Key", c.customer+"-"+strconv.Itoa(number))
	err := c.call(ctx, requestTimeout, c.cfg.URL+"/v1/orders", header, body, decodeInto(&o))
	if err == nil && o.ID == "" {
		err = errors.New("the answer has no order id")
	}
	if err != nil {
		return o, fmt.Errorf("place an order (check --url and --api-key): %w", err)
	}
	return o, nil
}

// orders visits this run's orders from a time on; status "" means any.
func (c *client) orders(ctx context.Context, status string, from time.Time, visit func(apiOrder)) error {
	query := url.Values{"customer_id": {c.customer}, "created_from": {from.UTC().Format(time.RFC3339Nano)}}
	if status != "" {
		query.Set("status", status)
	}
	err := eachItem(ctx, c, c.cfg.URL+"/v1/orders", c.cfg.APIKey, query, func(o apiOrder) {
		if o.CustomerID == c.customer {
			visit(o)
		}
	})
	if err != nil {
		return fmt.Errorf("list orders at %s (check --url and --api-key): %w", c.cfg.URL, err)
	}
	return nil
}

// deadLetters visits the open dead letters.
func (c *client) deadLetters(ctx context.Context, visit func(apiDeadLetter)) error {
	if err := eachItem(ctx, c, c.cfg.DeadLettersURL+"/v1/dead-letters", c.cfg.AdminKey, url.Values{}, visit); err != nil {
		return fmt.Errorf("list dead letters at %s (check --dead-letters-url and --admin-key): %w", c.cfg.DeadLettersURL, err)
	}
	return nil
}

// charges streams the provider's charges until visit returns false.
func (c *client) charges(ctx context.Context, visit func(apiCharge) bool) error {
	err := c.call(ctx, chargesTimeout, c.cfg.ProviderURL+"/mock/charges", bearer(c.cfg.AdminKey), nil, func(r io.Reader) error {
		dec := json.NewDecoder(r)
		if open, err := dec.Token(); err != nil || open != json.Delim('[') {
			return errors.Join(errors.New("the answer is not a JSON array"), err)
		}
		for dec.More() {
			var charge apiCharge
			if err := dec.Decode(&charge); err != nil || !visit(charge) {
				return err
			}
		}
		_, err := dec.Token() // a list that was cut off must not pass for a whole one
		return err
	})
	if err != nil {
		return fmt.Errorf("list charges at %s (check --provider-url and --admin-key): %w", c.cfg.ProviderURL, err)
	}
	return nil
}

func eachItem[T any](ctx context.Context, c *client, address, key string, query url.Values, visit func(T)) error {
	query.Set("limit", pageSize)
	for {
		var page struct {
			Items []T    `json:"items"`
			Next  string `json:"next"`
		}
		if err := c.call(ctx, requestTimeout, address+"?"+query.Encode(), bearer(key), nil, decodeInto(&page)); err != nil {
			return err
		}
		for _, item := range page.Items {
			visit(item)
		}
		switch page.Next {
		case "":
			return nil
		case query.Get("after"):
			return errors.New("the list's cursor does not advance")
		}
		query.Set("after", page.Next)
	}
}

// call is a POST when there is a body, and otherwise a GET.
func (c *client) call(ctx context.Context, timeout time.Duration, address string, header http.Header, body []byte, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = header
	res, err := c.transport.RoundTrip(req) // follows no redirect, so keys go nowhere else
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode/100 == 2 {
		return read(res.Body)
	}
	var problem struct{ Detail string }
	_ = decodeInto(&problem)(res.Body) // the status alone will do
	return &statusError{res.StatusCode, text.Clean(problem.Detail, 200), retryAfter(res.Header.Get("Retry-After"))}
}

// decodeInto reads to the end, which lets the connection be used again.
func decodeInto(v any) func(io.Reader) error {
	return func(r io.Reader) error {
		body, err := io.ReadAll(io.LimitReader(r, maxAnswerBytes))
		if err != nil {
			return err
		}
		return json.Unmarshal(body, v)
	}
}

func bearer(key string) http.Header {
	if key == "" {
		return http.Header{}
	}
	return http.Header{"Authorization": {"Bearer " + key}}
}

func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if at, err := http.ParseTime(value); err == nil {
		return min(time.Until(at), maxRetryAfter)
	}
	return 0
}
