package stripe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	sdk "github.com/stripe/stripe-go/v85"

	"example.com/payonce/provider"
)

// pageSize is the most that Stripe gives at once.
const pageSize = "100"

// listed is an object that Stripe gives in pages.
type listed interface {
	id() string
	valid() bool
}

func listPath(path string, query url.Values, cursor string) string {
	query.Set("limit", pageSize)
	if cursor != "" {
		query.Set("starting_after", cursor)
	}
	return path + "?" + query.Encode()
}

// filter selects refunds or disputes.
func filter(query provider.Query) url.Values {
	if query.IntentID != "" {
		return url.Values{"payment_intent": {query.IntentID}}
	}
	return url.Values{"created[gte]": {unixSeconds(query.Since)}}
}

// unixSeconds gives 0 for the zero time.
func unixSeconds(t time.Time) string { return strconv.FormatInt(max(0, t.Unix()), 10) }

// readPage reads an answer whose object is a list or a search_result. It refuses one that it
// cannot read whole, since a missed intent can mean a second charge, and a missed refund a second refund.
func readPage[T listed](ctx context.Context, t transport, path, object string) (items []T, next string, _ error) {
	answer, err := t.send(ctx, call{method: http.MethodGet, path: path, maxBytes: maxPageBytes})
	if e, ok := errors.AsType[*refusal](err); ok && e.Code == sdk.ErrorCodeResourceMissing {
		if e.param == "payment_intent" {
			return nil, "", fmt.Errorf("%w (%s)", provider.ErrNotFound, e.Error())
		}
		// What is missing is the route or the cursor, and no intent of an order.
		return nil, "", fmt.Errorf("%w (%s)", provider.ErrRejected, e.Error())
	}
	if err != nil {
		return nil, "", classify(err)
	}
	errUnreadable := errors.New("the provider's answer is not a list of what was asked for: check --provider-url")
	var body struct {
		Object   string `json:"object"`
		Data     []T    `json:"data"`
		HasMore  bool   `json:"has_more"`
		NextPage string `json:"next_page"`
	}
	if json.Unmarshal(answer.body, &body) != nil || body.Object != object || body.Data == nil ||
		slices.ContainsFunc(body.Data, func(item T) bool { return !item.valid() }) {
		return nil, "", errUnreadable
	}
	if !body.HasMore {
		return body.Data, "", nil
	}
	if next = body.NextPage; object == "list" && len(body.Data) > 0 {
		next = body.Data[len(body.Data)-1].id()
	}
	if next == "" {
		return nil, "", errUnreadable
	}
	return body.Data, next, nil
}
