package httpserve

import (
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseQuery(t *testing.T) {
	t.Parallel()
	var limit int
	var since time.Time
	parse := func(query string) *Problem {
		return ParseQuery(&http.Request{URL: &url.URL{RawQuery: query}}, Limit(&limit, 10), Parameter{"since", func(value string) (err error) {
			since, err = ParseWhen(value)
			return err
		}})
	}

	require.Nil(t, parse("limit=+10&since=2026-01-31t12:00:00+01:00&other="))
	assert.Equal(t, 10, limit)
	assert.Equal(t, time.Date(2026, time.January, 31, 11, 0, 0, 0, time.UTC), since.UTC())

	for query, want := range map[string]Problem{
		"limit=11":        {Field: "limit", Detail: `"limit" must be a whole number from 1 to 10`},
		"limit=1&limit=1": {Field: "limit", Detail: `"limit" appears more than once`},
		"limt=1":          {Field: "limt", Detail: `"limt" is not a known parameter; they are limit, since`},
		"since=soon":      {Field: "since", Detail: `"since" must be a time with its zone (2026-01-31T12:00:00Z), a date (2026-01-31) or how long ago (90m, 7d)`},
		"%zz":             {Detail: "the query is malformed: percent-encode its values"},
	} {
		want.Status = http.StatusBadRequest
		assert.Equal(t, &want, parse(query), query)
	}
}
