package stripe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	sdk "github.com/stripe/stripe-go/v85"

	"example.com/payonce/provider"
)

// pageSize is the most that Stripe gives at once.
const pageSize = "100"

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
	query.Set("limit", pageSize)
	if cursor != "" {
		query.Set("starting_after", cursor)
	}
	return a.page(ctx, intentsPath+"?"+query.Encode(), "list")
}

func unixSeconds(t time.Time) string { return strconv.FormatInt(t.Unix(), 10) }

// page reads an answer whose object is a list or a search_result. It refuses one
// that it cannot read whole, since a missed intent can mean a second charge.
func (a *Adapter) page(ctx context.Context, path, object string) (provider.Page, error) {
	answer, err := a.send(ctx, call{method: http.MethodGet, path: path, maxBytes: maxPageBytes})
	if e, ok := errors.AsType[*refusal](err); ok && e.Code == sdk.ErrorCodeResourceMissing {
		// What is missing is the route or the cursor, and no intent of an order.
		return provider.Page{}, fmt.Errorf("%w (%s)", provider.ErrRejected, e.Error())
	}
	if err != nil {
		return provider.Page{}, classify(err)
	}
	errUnreadable := errors.New("the provider's answer is not a list of payment intents: check --provider-url")
	var body struct {
		Object   string          `json:"object"`
		Data     []paymentIntent `json:"data"`
		HasMore  bool            `json:"has_more"`
		NextPage string          `json:"next_page"`
	}
	if json.Unmarshal(answer.body, &body) != nil || body.Object != object || body.Data == nil {
		return provider.Page{}, errUnreadable
	}

	var page provider.Page
	for _, pi := range body.Data {
		if !pi.valid() {
			return provider.Page{}, errUnreadable
		}
		page.Intents = append(page.Intents, pi.intent())
	}
	if !body.HasMore {
		return page, nil
	}
	if page.Next = body.NextPage; object == "list" && len(body.Data) > 0 {
		page.Next = body.Data[len(body.Data)-1].ID
	}
	if page.Next == "" {
		return provider.Page{}, errUnreadable
	}
	return page, nil
}
