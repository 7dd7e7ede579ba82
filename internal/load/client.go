package load

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"example.com/payonce/internal/apiclient"
)

const (
	chargesTimeout = 2 * time.Minute
	pageSize       = "1000"
)

// client makes the calls of one run, to three servers that may be the same. Its callers decide what to repeat.
type client struct {
	cfg      Config
	customer string // unique to the run, which keeps other runs' orders apart

	orderAPI, deadLetterAPI, providerAPI *apiclient.Client
}

func newClient(cfg Config, customer string) (*client, error) {
	orders, deadLetters, provider := cfg.servers()
	orderAPI, orderErr := apiclient.New(orders)
	deadLetterAPI, deadLetterErr := apiclient.New(deadLetters)
	providerAPI, providerErr := apiclient.New(provider)
	if err := cmp.Or(orderErr, deadLetterErr, providerErr); err != nil {
		return nil, err
	}
	return &client{cfg: cfg, customer: customer, orderAPI: orderAPI, deadLetterAPI: deadLetterAPI, providerAPI: providerAPI}, nil
}

func (c *client) close() {
	c.orderAPI.Close()
	c.deadLetterAPI.Close()
	c.providerAPI.Close()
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

// refused reports whether err is an answer that asking again will not change.
func refused(err error) bool {
	e, ok := errors.AsType[*apiclient.StatusError](err)
	return ok && e.Status < 500 &&
		e.Status != http.StatusRequestTimeout && e.Status != http.StatusConflict && e.Status != http.StatusTooManyRequests
}

func (c *client) placeOrder(ctx context.Context, number int) (apiOrder, error) {
	var o apiOrder
	_, err := c.orderAPI.Do(ctx, apiclient.Request{
		Method: http.MethodPost, Path: "/v1/orders", Body: contentOf(number, c.cfg.Fates).body(c.customer),
		IdempotencyKey: c.customer + "-" + strconv.Itoa(number),
	}, &o)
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
	err := eachItem(ctx, c.orderAPI, "/v1/orders", query, func(o apiOrder) {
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
	if err := eachItem(ctx, c.deadLetterAPI, "/v1/dead-letters", url.Values{}, visit); err != nil {
		return fmt.Errorf("list dead letters at %s (check --dead-letters-url and --admin-key): %w", c.cfg.DeadLettersURL, err)
	}
	return nil
}

// charges streams the provider's charges until visit returns false.
func (c *client) charges(ctx context.Context, visit func(apiCharge) bool) error {
	err := c.providerAPI.Stream(ctx, apiclient.Request{Path: "/mock/charges", Timeout: chargesTimeout}, func(r io.Reader) error {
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

// eachItem visits the items of every page of a list.
func eachItem[T any](ctx context.Context, api *apiclient.Client, path string, query url.Values, visit func(T)) error {
	query.Set("limit", pageSize)
	for {
		var page struct {
			Items []T    `json:"items"`
			Next  string `json:"next"`
		}
		if err := api.Get(ctx, path, query, &page); err != nil {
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
