package stripe

import (
	"context"
	"net/url"
	"strings"
	"time"

	"example.com/payonce/provider"
)

// quoted keeps an order's id inside the quotes of a search query.
var quoted = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// Search uses Stripe's search, which lags by under a minute as a rule, and at times by an hour.
func (a *Adapter) Search(ctx context.Context, orderID, cursor string) (provider.Page, error) {
	query := url.Values{"query": {"metadata['order_id']:'" + quoted.Replace(orderID) + "'"}, "limit": {pageSize}}
	if cursor != "" {
		query.Set("page", cursor)
	}
	return a.page(ctx, intentsPath+"/search?"+query.Encode(), "search_result")
}

// List pages through the whole account's intents since a time, newest first.
func (a *Adapter) List(ctx context.Context, since time.Time, cursor string) (provider.Page, error) {
	return a.list(ctx, url.Values{"created[gte]": {unixSeconds(since)}}, cursor)
}

// ListBetween is List with an end.
func (a *Adapter) ListBetween(ctx context.Context, from, to time.Time, cursor string) (provider.Page, error) {
	return a.list(ctx, url.Values{"created[gte]": {unixSeconds(from)}, "created[lt]": {unixSeconds(to)}}, cursor)
}

func (a *Adapter) list(ctx context.Context, query url.Values, cursor string) (provider.Page, error) {
	return a.page(ctx, listPath(intentsPath, query, cursor), "list")
}

func (a *Adapter) page(ctx context.Context, path, object string) (page provider.Page, _ error) {
	intents, next, err := readPage[paymentIntent](ctx, a.transport, path, object)
	for _, pi := range intents {
		page.Intents = append(page.Intents, pi.intent())
	}
	page.Next = next
	return page, err
}
