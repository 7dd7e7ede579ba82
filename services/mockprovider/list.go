package mockprovider

import (
	"net/http"
	"net/url"
	"slices"
	"sort"
	"strconv"
)

const (
	defaultPage = 10
	maxPage     = 100
)

// list gives a page of intents, newest first.
func (s *Service) list(re *reply, r *http.Request, _ *faults) *apiError {
	page, more, e := pageOf(s.store.all(), r.URL.Query(), "payment_intent", s.store.find)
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

// listed is an object that a list can hold.
type listed interface {
	*intent | *reversal
	position() uint32
	created() int64
}

// olderThan returns the objects that were made before the cursor.
func olderThan[T listed](all []T, cursor T) []T {
	return all[:sort.Search(len(all), func(i int) bool { return all[i].position() >= cursor.position() })]
}

// pageOf narrows the objects, which are sorted by time, without scanning them.
func pageOf[T listed](all []T, query url.Values, object string, find func(id string) T) (page []T, more bool, e *apiError) {
	limit, e := parseLimit(query)
	if e != nil {
		return nil, false, e
	}
	if page, e = createdWithin(all, query); e != nil {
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
		cursor := find(id)
		if cursor == nil {
			return nil, false, noSuch(http.StatusBadRequest, param, object, id)
		}
		if backward {
			newer := page[sort.Search(len(page), func(i int) bool { return page[i].position() > cursor.position() }):]
			return newer[:min(limit, len(newer))], len(newer) > limit, nil
		}
		page = olderThan(page, cursor)
	}
	return page[max(0, len(page)-limit):], len(page) > limit, nil
}

func createdWithin[T listed](all []T, query url.Values) ([]T, *apiError) {
	for _, param := range []string{"created", "created[gt]", "created[gte]", "created[lt]", "created[lte]"} {
		if !query.Has(param) {
			continue
		}
		t, err := strconv.ParseInt(query.Get(param), 10, 64)
		if err != nil {
			return nil, badRequest("parameter_invalid_integer", param, param+" must be a Unix time in seconds.")
		}
		at := sort.Search(len(all), func(i int) bool { return all[i].created() >= t })
		after := sort.Search(len(all), func(i int) bool { return all[i].created() > t })
		switch param {
		case "created":
			all = all[at:after]
		case "created[gt]":
			all = all[after:]
		case "created[gte]":
			all = all[at:]
		case "created[lt]":
			all = all[:at]
		case "created[lte]":
			all = all[:after]
		}
	}
	return all, nil
}
