package order

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type documentedResponse struct {
	Ref     string `json:"$ref"`
	Headers map[string]struct{ Required bool }
	Content map[string]documentedBody
}

type documentedBody struct {
	Schema struct {
		Ref string `json:"$ref"`
	}
	Example json.RawMessage
}

type document struct {
	Paths map[string]map[string]struct {
		Parameters  []struct{ Name string }
		RequestBody struct{ Content map[string]documentedBody }
		Responses   map[string]documentedResponse
	}
	Components struct {
		Responses map[string]documentedResponse
		Schemas   map[string]struct{ Properties map[string]any }
	}
	schemas map[string]*jsonschema.Schema // by $ref
}

var loadDocument = sync.OnceValues(func() (*document, error) {
	doc := &document{schemas: map[string]*jsonschema.Schema{}}
	if err := json.Unmarshal(openAPI, doc); err != nil {
		return nil, err
	}
	tree, err := jsonschema.UnmarshalJSON(bytes.NewReader(openAPI))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	if err := compiler.AddResource("openapi.json", tree); err != nil {
		return nil, err
	}
	for name := range doc.Components.Schemas {
		ref := "#/components/schemas/" + name
		if doc.schemas[ref], err = compiler.Compile("openapi.json" + ref); err != nil {
			return nil, err
		}
	}
	return doc, nil
})

func (d *document) validate(body documentedBody, data []byte) error {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return err
	}
	return d.schemas[body.Schema.Ref].Validate(value)
}

func assertDocumented(t testing.TB, r *http.Request, w *httptest.ResponseRecorder) {
	t.Helper()
	doc, err := loadDocument()
	if !assert.NoError(t, err) {
		return
	}
	method, path, _ := strings.Cut(r.Pattern, " ")
	response := doc.Paths[path][strings.ToLower(method)].Responses[strconv.Itoa(w.Code)]
	if name, shared := strings.CutPrefix(response.Ref, "#/components/responses/"); shared {
		response = doc.Components.Responses[name]
	}
	body, ok := response.Content[w.Header().Get("Content-Type")]
	if !assert.True(t, ok, "%s answered %d, which openapi.json does not list", r.Pattern, w.Code) {
		return
	}
	assert.NoError(t, doc.validate(body, w.Body.Bytes()))
	for name, header := range response.Headers {
		if header.Required {
			assert.NotEmpty(t, w.Header().Get(name), "header %s of a %d", name, w.Code)
		}
	}
}

func TestTheDocumentMatchesTheAPI(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	doc, err := loadDocument()
	require.NoError(t, err)
	assert.Equal(t, "3.1.0", decode[map[string]any](t, in.fetch("/openapi.json"), http.StatusOK)["openapi"])

	body := doc.Paths["/v1/orders"]["post"].RequestBody.Content["application/json"]
	require.NoError(t, doc.validate(body, body.Example))
	created := decode[map[string]any](t, in.post("k", string(body.Example)), http.StatusAccepted)
	assert.Equal(t, slices.Sorted(maps.Keys(doc.Components.Schemas["Order"].Properties)), slices.Sorted(maps.Keys(created)))

	for _, parameter := range doc.Paths["/v1/orders"]["get"].Parameters {
		assert.NotContains(t, in.fetch("/v1/orders?"+parameter.Name+"=1").Body.String(), "not a known parameter")
	}
}
