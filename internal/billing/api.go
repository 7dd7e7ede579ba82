package billing

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/backoff"
)

// callsAtOnce leaves most of the API's places for listings to the shop.
const callsAtOnce = 16

var errNotOurAPI = errors.New("the answer is not the order API's")

type order struct {
	ID string `json:"id"`
	charge
	Status      string    `json:"status"`
	FailureCode string    `json:"failure_code"`
	AdviceCode  string    `json:"advice_code"`
	ProviderRef string    `json:"provider_ref"`
	CreatedAt   time.Time `json:"created_at"`
	CompletedAt time.Time `json:"completed_at"`

	AmountCaptured int64 `json:"amount_captured"`
	AmountRefunded int64 `json:"amount_refunded"`
}

func (o order) refundedInFull() bool {
	return o.AmountRefunded > 0 && o.AmountRefunded >= o.AmountCaptured
}

// api makes the calls of a run.
type api struct {
	orders, letters *apiclient.Client
	patience        time.Duration // how long a call to the order API is repeated
}

func newAPI(cfg Config) (*api, error) {
	orders, err := apiclient.New(apiclient.Config{Flag: "--url", URL: cfg.URL, Key: cmp.Or(strings.TrimSpace(cfg.APIKey), cfg.AdminKey), Connections: callsAtOnce})
	if err != nil {
		return nil, err
	}
	letters, err := apiclient.New(apiclient.Config{Flag: "--dead-letters-url", URL: cmp.Or(cfg.DeadLettersURL, cfg.URL), Key: cfg.AdminKey, Timeout: 5 * time.Second})
	return &api{orders: orders, letters: letters}, err
}

func (a *api) close() {
	a.orders.Close()
	a.letters.Close()
}

// history is every order that has a reference, oldest first.
func (a *api) history(ctx context.Context, reference string) (orders []order, err error) {
	err = a.repeat(ctx, func() error {
		orders = nil
		return list(ctx, a.orders, "/v1/orders", url.Values{"reference": {reference}}, func(o order) { orders = append(orders, o) })
	})
	return orders, err
}

// endedSince is the orders that were created at or after one time, and ended at or after another.
func (a *api) endedSince(ctx context.Context, created, completed time.Time) (orders []order, err error) {
	err = a.repeat(ctx, func() error {
		orders = nil
		query := url.Values{"created_from": {created.Format(time.RFC3339Nano)}, "completed_from": {completed.Format(time.RFC3339Nano)}}
		return list(ctx, a.orders, "/v1/orders", query, func(o order) { orders = append(orders, o) })
	})
	return orders, err
}

// pending is the ids of all pending orders.
func (a *api) pending(ctx context.Context) (map[string]bool, error) {
	ids := map[string]bool{}
	return ids, a.repeat(ctx, func() error {
		return list(ctx, a.orders, "/v1/orders", url.Values{"status": {pending}}, func(o struct{ ID string }) { ids[o.ID] = true })
	})
}

// deadLetters is the ids of the orders that have an open dead letter.
func (a *api) deadLetters(ctx context.Context) (map[string]bool, error) {
	type letter struct {
		OrderID string `json:"order_id"`
	}
	ids := map[string]bool{}
	return ids, list(ctx, a.letters, "/v1/dead-letters", url.Values{}, func(l letter) { ids[l.OrderID] = true })
}

// place lets a request that is under way finish after ctx has ended, so that the row's result is known.
func (a *api) place(ctx context.Context, r *row, key string) (o order, err error) {
	body, err := json.Marshal(r)
	if err != nil {
		return o, err
	}
	request := apiclient.Request{Method: http.MethodPost, Path: "/v1/orders", Body: body, IdempotencyKey: key}
	err = a.repeat(ctx, func() error {
		_, err := a.orders.Do(context.WithoutCancel(ctx), request, &o)
		if err == nil && o.ID == "" {
			return errNotOurAPI
		}
		return err
	})
	return o, err
}

// repeat calls again after no answer, a 408, a 429 or a 5xx.
func (a *api) repeat(ctx context.Context, call func() error) error {
	began := time.Now()
	for failures := 1; ; failures++ {
		err := call()
		if err == nil {
			return nil
		}
		wait, final := backoff.Delay(failures), false
		if answer, ok := errors.AsType[*apiclient.StatusError](err); ok {
			wait = max(wait, answer.RetryAfter)
			final = answer.Status < 500 && answer.Status != http.StatusRequestTimeout && answer.Status != http.StatusTooManyRequests
		}
		if final || time.Since(began) >= a.patience || backoff.Sleep(ctx, wait) != nil {
			return fmt.Errorf("the order API at %s (check --url and --api-key): %w", a.orders.URL(), err)
		}
	}
}

func list[T any](ctx context.Context, server *apiclient.Client, path string, query url.Values, visit func(T)) error {
	query.Set("limit", "1000")
	for {
		var page struct {
			Items []T    `json:"items"`
			Next  string `json:"next"`
		}
		if err := server.Get(ctx, path, query, &page); err != nil {
			return err
		}
		if page.Items == nil || page.Next != "" && page.Next == query.Get("after") {
			return errNotOurAPI
		}
		for _, item := range page.Items {
			visit(item)
		}
		if page.Next == "" {
			return nil
		}
		query.Set("after", page.Next)
	}
}

// forEach calls do for each item, callsAtOnce at a time, until one fails.
func forEach[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, calls := errgroup.WithContext(ctx)
	group.SetLimit(callsAtOnce)
	for _, item := range items {
		if calls.Err() != nil {
			break
		}
		group.Go(func() error { return do(calls, item) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
