package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/payonce/e2e/faults/check"
)

var httpClient = &http.Client{
	Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: clients},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// refusal is an answer of 400 or above.
type refusal struct {
	status int
	body   string
}

func (r refusal) Error() string { return fmt.Sprintf("status %d: %s", r.status, r.body) }

// isFinal reports whether a call was answered in a way that trying again would not change.
func isFinal(err error) bool {
	no, refused := errors.AsType[refusal](err)
	return err == nil || refused && no.status < 500 && no.status != http.StatusTooManyRequests
}

// insist tries a call until its answer is final or ctx ends, and returns the last error.
func insist(ctx context.Context, try func(context.Context) error) error {
	for wait := 20 * time.Millisecond; ; wait = min(2*wait, 2*time.Second) {
		brief, cancel := context.WithTimeout(ctx, clientTimeout)
		err := try(brief)
		cancel()
		if isFinal(err) || !sleep(ctx, wait) {
			return err
		}
	}
}

// call sends in as a form or as JSON, and decodes the answer into out. Either may be nil.
func call(ctx context.Context, method, address string, in, out any, header ...string) error {
	var body bytes.Buffer
	if form, ok := in.(url.Values); ok {
		body.WriteString(form.Encode())
		header = append(header, "Content-Type", "application/x-www-form-urlencoded")
	} else if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
		header = append(header, "Content-Type", "application/json")
	}
	request, err := http.NewRequestWithContext(ctx, method, address, &body)
	if err != nil {
		return err
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusBadRequest:
		return refusal{response.StatusCode, string(bytes.TrimSpace(answer))}
	case out == nil:
		return nil
	}
	return json.Unmarshal(answer, out)
}

// list reads every page of a listing.
func list[T any](ctx context.Context, address string) ([]T, error) {
	var all []T
	for cursor := ""; ; {
		var page struct {
			Items []T
			Next  string
		}
		if err := call(ctx, http.MethodGet, address+cursor, nil, &page); err != nil {
			return nil, fmt.Errorf("%s: %w", address, err)
		}
		all = append(all, page.Items...)
		if page.Next == "" {
			return all, nil
		}
		cursor = "&after=" + url.QueryEscape(page.Next)
	}
}

func (p *pipeline) order(ctx context.Context, id string) (order check.Order, err error) {
	err = call(ctx, http.MethodGet, p.any("order").url()+"/v1/orders/"+id, nil, &order)
	return order, err
}

// orders lists the orders with a status, or all for "".
func (p *pipeline) orders(ctx context.Context, status string) ([]check.Order, error) {
	address := p.any("order").url() + "/v1/orders?limit=500"
	if status != "" {
		address += "&status=" + status
	}
	return list[check.Order](ctx, address)
}

// refunds asks for those of many orders, a few at a time. An order that the API has forgotten has none.
func (p *pipeline) refunds(ctx context.Context, orderIDs []string) (map[string][]check.Refund, error) {
	lists := make([][]check.Refund, len(orderIDs))
	var asking errgroup.Group
	asking.SetLimit(8)
	for i, id := range orderIDs {
		asking.Go(func() (err error) {
			lists[i], err = list[check.Refund](ctx, p.any("order").url()+"/v1/orders/"+id+"/refunds?")
			if no, refused := errors.AsType[refusal](err); refused && no.status == http.StatusNotFound {
				return nil
			}
			return err
		})
	}
	err, byOrder := asking.Wait(), map[string][]check.Refund{}
	for i, id := range orderIDs {
		byOrder[id] = lists[i]
	}
	return byOrder, err
}

func (p *pipeline) letters(ctx context.Context, state string) ([]check.Letter, error) {
	return list[check.Letter](ctx, p.any("retry").url()+"/v1/dead-letters?limit=500&state="+state)
}

// awaitEnd waits until each order is paid or failed. It asks the last instance, which timeRecovery leaves alive.
func (p *pipeline) awaitEnd(ctx context.Context, ids ...string) error {
	for _, id := range ids {
		address := p.instance("order", p.instances).url() + "/v1/orders/" + id
		for order := (check.Order{}); call(ctx, http.MethodGet, address, nil, &order) != nil || order.Status == "pending"; {
			if !sleep(ctx, 50*time.Millisecond) {
				return fmt.Errorf("order %s is still pending: %w", id, ctx.Err())
			}
		}
	}
	return nil
}

// setSwitch changes one of the provider's switches and keeps the others. nil restores its default.
func (p *pipeline) setSwitch(ctx context.Context, name string, value any) error {
	p.switchesMu.Lock()
	defer p.switchesMu.Unlock()
	if p.switches[name] = value; value == nil {
		delete(p.switches, name)
	}
	if err := call(ctx, http.MethodPut, p.provider.url()+"/mock/faults", p.switches, nil); err != nil {
		return fmt.Errorf("set the provider's %s: %w", name, err)
	}
	return nil
}
