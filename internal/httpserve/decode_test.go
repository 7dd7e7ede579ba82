package httpserve

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type sample struct {
	Name  string `json:"name"`
	Count int64  `json:"count"`
	Extra any    `json:"extra,omitempty"`
}

func post(body string) *http.Request {
	return httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
}

func TestDecodeIgnoresHarmlessDifferences(t *testing.T) {
	t.Parallel()
	const plain = `{"name":"é\\u0000","count":3}`
	for _, body := range []string{
		plain,
		"\ufeff" + plain,
		"{\r\n\t\"count\": 3,\r\n\t\"name\": \"\\u00e9\\\\u0000\"\r\n}\r\n",
		plain + strings.Repeat(" ", maxBodyBytes-len(plain)),
	} {
		for _, contentType := range []string{"", "application/json; charset=UTF-8", "application/x-www-form-urlencoded"} {
			r := post(body)
			r.Header.Set("Content-Type", contentType)
			var got sample
			require.Nil(t, DecodeJSON(httptest.NewRecorder(), r, &got))
			assert.Equal(t, sample{Name: `é\u0000`, Count: 3}, got)
		}
	}
}

func TestDecodeRefusesNamingTheField(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		body          string
		status        int
		field, detail string
	}{
		{``, 400, "", "empty"},
		{`null`, 400, "", "empty"},
		{`name=x`, 400, "", "not valid JSON"},
		{`[]`, 422, "", "must be a JSON object"},
		{`{"name":"x"} {}`, 400, "", "after top-level value"},
		{`{"name":"x`, 400, "name", "cut off"},
		{"\xff\xfe{\x00}\x00", 400, "", "UTF-16"},
		{`{"colour":1}`, 422, "colour", "the fields are name, count, extra"},
		{`{"Name":"x"}`, 422, "Name", "not a known field"},
		{`{"count":1,"c\u006funt":2}`, 400, "count", "more than once"},
		{`{"extra":{"a":1,"a":2}}`, 400, "extra.a", "more than once"},
		{`{"count":"1"}`, 422, "count", "whole number"},
		{`{"count":1.5}`, 422, "count", "whole number"},
		{`{"count":1e3}`, 422, "count", "whole number"},
		{`{"count":9223372036854775808}`, 422, "count", "out of range"},
		{`{"name":1}`, 422, "name", "string"},
		{`{"name":"a\u0000"}`, 422, "name", "NUL"},
		{"{\"name\":\"a\x00\"}", 400, "name", "not valid JSON"},
		{"{\"name\":\"caf\xe9\"}", 400, "name", "UTF-8"},
		{`{"name":"\ud800 alone"}`, 400, "name", "surrogate"},
		{`{"extra":` + strings.Repeat("[", 60_000), 400, "extra", "nested"},
		{`{"` + strings.Repeat("n", 60_000) + `":1}`, 422, strings.Repeat("n", maxFieldName), "not a known field"},
		{`{"name":"` + strings.Repeat("x", maxBodyBytes) + `"}`, 413, "", "64 KiB"},
	} {
		p := DecodeJSON(httptest.NewRecorder(), post(c.body), new(sample))
		require.NotNil(t, p, "%.40q", c.body)
		assert.Equal(t, c.status, p.Status, "%.40q", c.body)
		assert.Equal(t, c.field, p.Field, "%.40q", c.body)
		assert.Contains(t, p.Detail, c.detail, "%.40q", c.body)
	}
}

type endlessSpaces struct{}

func (endlessSpaces) Read(b []byte) (int, error) { return copy(b, "        "), nil }

func TestDecodeStopsReadingABodyOfUnknownLength(t *testing.T) {
	t.Parallel()
	p := DecodeJSON(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", endlessSpaces{}), new(sample))
	require.NotNil(t, p)
	assert.Equal(t, http.StatusRequestEntityTooLarge, p.Status)
}
