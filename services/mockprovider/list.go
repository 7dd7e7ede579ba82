package mockprovider

import (
	"net/http"
	"net/url"
	"slices"
	"sort"
	"strconv"

	"example.com/payonce/internal/httpserve"
)

const (
	defaultPage = 10
	maxPage     = 100
)

// list gives a page of intents, newest first.
func (s *Service) list(re *reply, r *http.Request, _ *faults) *apiError {
	page, more, e := s.page(r.URL.Query())
	if e != nil {
		return e
	}
	re.body = s.appendPage(append(re.body, `{"object":"list","url":"/v1/payment_intents"`...), page, more)
	return nil
}

// appendPage appends the members that end a list or a search result.
func (s *Service) appendPage(b []byte, page []*intent, more bool) []byte {
	b = strconv.AppendBool(append(b, `,"has_more":`...), more)
	b = append(b, `,"data":[`...)
	for i, in := range slices.Backward(page) {
		b = s.store.appendIntent(b, in, s.store.stateOf(in))
		if i > 0 {
			b = append(b, ',')
		}
	}
	return append(b, "]}"...)
}

func parseLimit(query url.Values) (int, *apiError) {
	text := query.Get("limit")
	if text == "" {
		return defaultPage, nil
	}
	limit, _ := strconv.Atoi(text)
	if limit < 1 || limit > maxPage {
		return 0, badRequest("parameter_invalid_integer", "limit", "limit must be from 1 to 100.")
	}
	return limit, nil
}

// olderThan returns the intents that were made before the cursor.
func olderThan(intents []*intent, cursor *intent) []*intent {
	return intents[:sort.Search(len(intents), func(i int) bool { return intents[i].Index >= cursor.Index })]
}

// page narrows the intents, which are sorted by time, without scanning them.
func (s *Service) page(query url.Values) (page []*intent, more bool, e *apiError) {
	limit, e := parseLimit(query)
	if e != nil {
		return nil, false, e
	}
	if page, e = createdWithin(s.store.all(), query); e != nil {
		return nil, false, e
	}

	param, backward := "starting_after", query.Get("ending_before") != ""
	if backward {
		if query.Get(param) != "" {
			return nil, false, badRequest("parameters_exclusive", param, "Give starting_after or ending_before, not both.")
		}
		param = "ending_before"
	}
	if id := query.Get(param); id != "" {
		cursor := s.store.find(id)
		if cursor == nil {
			return nil, false, noSuch(http.StatusBadRequest, param, "payment_intent", id)
		}
		if backward {
			newer := page[sort.Search(len(page), func(i int) bool { return page[i].Index > cursor.Index }):]
			return newer[:min(limit, len(newer))], len(newer) > limit, nil
		}
		page = olderThan(page, cursor)
	}
	return page[max(0, len(page)-limit):], len(page) > limit, nil
}

func createdWithin(intents []*intent, query url.Values) ([]*intent, *apiError) {
	for _, param := range []string{"created", "created[gt]", "created[gte]", "created[lt]", "created[lte]"} {
		if !query.Has(param) {
			continue
		}
		t, err := strconv.ParseInt(query.Get(param), 10, 64)
		if err != nil {
			return nil, badRequest("parameter_invalid_integer", param, param+" must be a Unix time in seconds.")
		}
		at := sort.Search(len(intents), func(i int) bool { return intents[i].Created >= t })
		after := sort.Search(len(intents), func(i int) bool { return intents[i].Created > t })
		switch param {
		case "created":
			intents = intents[at:after]
		case "created[gt]":
			intents = intents[after:]
		case "created[gte]":
			intents = intents[at:]
		case "created[lt]":
			intents = intents[:at]
		case "created[lte]":
			intents = intents[:after]
		}
	}
	return intents, nil
}

// getCharges streams every charge, oldest first. No switch affects it.
func (s *Service) getCharges(w http.ResponseWriter, _ *http.Request) {
	charges := s.store.charged()
	if err := s.store.journal.flush(); err != nil {
		httpserve.WriteProblem(w, httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: err.Error()})
		return
	}
	w.Header().Set("Content-Type", "application/json")
	const chunk = 32 << 10
	b := []byte{'['}
	for i, in := range charges {
		if i > 0 {
			b = append(b, ",\n"...)
		}
		b = appendString(append(b, `{"order_id":`...), in.OrderID)
		b = strconv.AppendUint(append(b, `,"amount":`...), in.Amount, 10)
		b = append(appendMember(b, "currency", in.Currency), '}')
		if len(b) >= chunk {
			if _, err := w.Write(b); err != nil {
				return
			}
			b = b[:0]
		}
	}
	_, _ = w.Write(append(b, "]\n"...))
}
