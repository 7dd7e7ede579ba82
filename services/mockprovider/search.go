package mockprovider

import (
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"
)

// orderQuery is the one clause of Stripe's query language that the mock knows.
// A string stands in single or double quotes, and a backslash escapes a character.
var (
	orderQuery = regexp.MustCompile(`(?s)^\s*metadata\[(?:'order_id'|"order_id")\]:('(?:[^'\\]|\\.)+'|"(?:[^"\\]|\\.)+")\s*$`)
	escaped    = regexp.MustCompile(`(?s)\\(.)`)
)

// orderIndex finds an order's intents. It catches up at each search, so a run
// without searches pays nothing for it.
type orderIndex struct {
	mu      sync.Mutex
	byOrder map[string][]*intent
	indexed int
}

// find returns the order's intents among all, oldest first. Like Stripe's exact
// match, it ignores letter case.
func (x *orderIndex) find(all []*intent, orderID string) []*intent {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byOrder == nil {
		x.byOrder = map[string][]*intent{}
	}
	for ; x.indexed < len(all); x.indexed++ {
		in := all[x.indexed]
		key := strings.ToLower(in.OrderID)
		x.byOrder[key] = append(x.byOrder[key], in)
	}
	return x.byOrder[strings.ToLower(orderID)]
}

// search gives a page of an order's intents, newest first, without those that
// are younger than the lag. The cursor is the id of the last intent of a page.
func (s *Service) search(re *reply, r *http.Request, f *faults) *apiError {
	query := r.URL.Query()
	limit, e := parseLimit(query)
	if e != nil {
		return e
	}
	orderID, e := parseQuery(query.Get("query"))
	if e != nil {
		return e
	}
	found := s.index.find(s.store.all(), orderID)
	for len(found) > 0 && time.Since(found[len(found)-1].createdAt()) < f.searchLag() {
		found = found[:len(found)-1]
	}
	if query.Has("page") {
		cursor := s.store.find(query.Get("page"))
		if cursor == nil {
			return badRequest("", "page", "page must be the next_page of an earlier answer.")
		}
		found = olderThan(found, cursor)
	}

	page, more, next := found[max(0, len(found)-limit):], len(found) > limit, ""
	if more {
		next = page[0].id("pi_")
	}
	b := append(re.body, `{"object":"search_result","url":"/v1/payment_intents/search"`...)
	re.body = s.appendPage(appendNullable(b, "next_page", next), page, more)
	return nil
}

func parseQuery(query string) (orderID string, e *apiError) {
	if query == "" {
		return "", missing("query")
	}
	match := orderQuery.FindStringSubmatch(query)
	if match == nil {
		return "", badRequest("", "query", `The mock knows one query: metadata['order_id']:'...', with \ before a quote or a backslash.`)
	}
	quoted := match[1]
	return escaped.ReplaceAllString(quoted[1:len(quoted)-1], "$1"), nil
}
