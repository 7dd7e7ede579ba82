package order

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
)

// A ServeMux cannot list its patterns, so this finds them in the source.
func TestTheDocumentListsExactlyTheRoutes(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	routes := []string{"GET " + activityLog.Path}
	pattern := regexp.MustCompile(`"([A-Z]+ /[^" ]*)"`)
	for _, file := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range pattern.FindAllSubmatch(source, -1) {
			routes = append(routes, string(match[1]))
		}
	}
	assert.ElementsMatch(t, routes, slices.Collect(maps.Keys(apiDocument().operations)))
}

func TestTheDocumentListsOnlyFieldsAndParametersThatExist(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	assert.Equal(t, "3.1.0", decode[map[string]any](t, in.fetch("/openapi.json"), http.StatusOK)["openapi"])

	create := apiDocument().operations["POST /v1/orders"]
	created := decode[map[string]any](t, in.post("k", sample), http.StatusAccepted)
	fields := create.Responses[http.StatusAccepted].Content["application/json"].Schema.Properties
	assert.Equal(t, slices.Sorted(maps.Keys(fields)), slices.Sorted(maps.Keys(created)))

	for _, path := range []string{"/v1/orders", activityLog.Path} {
		for _, parameter := range apiDocument().operations["GET "+path].Parameters {
			assert.NotContains(t, in.fetch(path+"?"+parameter.Name+"=1").Body.String(), "not a known parameter")
		}
	}
}

// Each request is the document's own example, spoiled in the one way that should lead to the status.
func TestEveryDocumentedStatusIsAnswered(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	referenced := with(`{`, `{"reference":"invoice-1",`)
	pending, paid := in.place("pending", referenced).ID, in.placePaid("paid", sample)
	suitable := map[string]string{"POST /v1/orders/{id}/capture": in.placeAuthorized("authorized", sample), "POST /v1/orders/{id}/refunds": paid}
	unsuitable := map[string]string{"POST /v1/orders/{id}/cancel": paid}

	full := p.instance()
	full.gate.count.Store(p.cfg.MaxUnsent)
	p.http = httpserve.Config{APIKey: "client-key", AdminKey: "operator-key"}
	servers := map[int]*instance{http.StatusUnauthorized: p.instance(), http.StatusTooManyRequests: full}

	// The statuses go up, so the two that damage the database come last.
	for status := range 600 {
		switch status {
		case http.StatusInternalServerError: // the outbox refuses any new row
			p.exec(`DELETE FROM order_outbox WHERE id > (SELECT min(id) FROM order_outbox)`)
			p.exec(`CREATE UNIQUE INDEX one_row ON order_outbox ((id * 0))`)
		case http.StatusServiceUnavailable:
			require.NoError(t, p.deps.DB.Close())
		}
		for pattern, operation := range apiDocument().operations {
			if _, documented := operation.Responses[status]; !documented {
				continue
			}
			method, path, _ := strings.Cut(pattern, " ")
			id, body := cmp.Or(suitable[pattern], pending), string(operation.RequestBody.Content["application/json"].Example)
			header := http.Header{keyHeader: {fmt.Sprint("key-", status)}}
			switch status {
			case http.StatusBadRequest:
				if body == "" {
					path += "?unknown=1"
				}
				body = "{"
			case http.StatusForbidden:
				header.Set("Sec-Fetch-Site", "cross-site")
			case http.StatusNotFound:
				id = uuid.NewString()
			case http.StatusConflict:
				if id, body = cmp.Or(unsuitable[pattern], pending), ""; operation.RequestBody.Required {
					body = referenced
				}
			case http.StatusRequestEntityTooLarge:
				body += strings.Repeat(" ", 64<<10)
			case http.StatusRequestURITooLong:
				path += "?" + strings.Repeat("a=1&", 101)
			case http.StatusUnsupportedMediaType:
				header.Set("Content-Encoding", "gzip")
			case http.StatusUnprocessableEntity:
				body = `{"unknown":1}`
			case http.StatusRequestHeaderFieldsTooLarge:
				header["Accept"] = make([]string, 101)
			}
			r := request(method, strings.Replace(path, "{id}", id, 1), body)
			r.Header = header
			w := cmp.Or(servers[status], in).do(r)
			assert.Equal(t, status, w.Code, "%s: %.200s", pattern, w.Body)
		}
	}
}

func TestTheCheckNoticesADocumentThatIsWrong(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	in.place("k", sample)
	repeated, listed := in.exchange(orderRequest("k", sample)), in.exchange(request(http.MethodGet, "/v1/orders?limit=7", ""))
	require.NoError(t, errors.Join(apiDocument().check(repeated), apiDocument().check(listed)))

	for _, c := range []struct{ text, replacement, want string }{
		{`"/v1/orders":`, `"/v2/orders":`, "the route is not documented"},
		{`"202":`, `"201":`, "status 202 is not documented"},
		{`"application/json"`, `"text/plain"`, `content type "application/json" is not documented`},
		{`"Idempotent-Replayed"`, `"Replayed"`, "header Idempotent-Replayed is not documented"},
		{`"Location"`, `"Place"`, "header Place is missing"},
		{`{"const": "true"}`, `{"const": "yes"}`, "header Idempotent-Replayed: "},
		{`"advice_code":`, `"advice":`, "additional properties 'advice_code' not allowed"},
		{`"cancel_requested": {"type": "boolean"`, `"cancel_requested": {"type": "string"`, "got boolean, want string"},
		{`"minimum": 1,`, `"minimum": 2000,`, "the request: "},
		{`"name": "Idempotency-Key"`, `"name": "Key"`, "parameter Key is missing"},
		{`"name": "limit"`, `"name": "size"`, "parameter limit is not documented"},
		{`"maximum": 1000`, `"maximum": 6`, "parameter limit: "},
	} {
		wrong, err := parseDocument([]byte(strings.ReplaceAll(string(openAPI), c.text, c.replacement)))
		require.NoError(t, err)
		assert.ErrorContains(t, errors.Join(wrong.check(repeated), wrong.check(listed)), c.want)
	}
}
