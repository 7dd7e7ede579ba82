package order

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Every service has these routes and sends these headers, so the document leaves them out.
var (
	serverRoutes  = []string{"GET /healthz", "GET /readyz", "GET /metrics"}
	serverHeaders = []string{"Cache-Control", "Connection", "Content-Length", "Content-Type", "X-Content-Type-Options", "X-Frame-Options"}
)

// document is openapi.json, made ready to judge requests and answers.
type document struct {
	operations map[string]documentedOperation // by pattern, such as "GET /v1/orders/{id}"
	router     *http.ServeMux
}

type documentedOperation struct {
	Parameters  []documentedValue
	RequestBody struct {
		Required bool
		Content  map[string]documentedValue
	}
	Responses map[int]struct {
		Headers, Content map[string]documentedValue
	}
}

// documentedValue is a parameter, a header or a body.
type documentedValue struct {
	Name, In string
	Required bool
	Schema   documentedSchema
	Example  json.RawMessage
}

type documentedSchema struct{ *jsonschema.Schema }

func (s *documentedSchema) UnmarshalJSON(data []byte) error {
	tree, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return err
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	if err := compiler.AddResource("schema.json", tree); err != nil {
		return err
	}
	s.Schema, err = compiler.Compile("schema.json")
	return err
}

var apiDocument = sync.OnceValue(func() document {
	doc, err := parseDocument(openAPI)
	if err != nil {
		panic(fmt.Errorf("openapi.json: %w", err))
	}
	return doc
})

func parseDocument(text []byte) (document, error) {
	var root map[string]any
	if err := json.Unmarshal(text, &root); err != nil {
		return document{}, err
	}
	expanded, err := json.Marshal(expand(root["paths"], root))
	if err != nil {
		return document{}, err
	}
	var paths map[string]map[string]documentedOperation
	if err := json.Unmarshal(expanded, &paths); err != nil {
		return document{}, err
	}
	doc := document{operations: map[string]documentedOperation{}, router: http.NewServeMux()}
	for path, methods := range paths {
		for method, operation := range methods {
			pattern := strings.ToUpper(method) + " " + path
			doc.operations[pattern] = operation
			doc.router.Handle(pattern, http.NotFoundHandler())
		}
	}
	return doc, nil
}

// expand replaces each $ref with what it names, and forbids the fields that an object does not list.
// The published file allows those in answers, so that a new field breaks no client.
func expand(node any, root map[string]any) any {
	switch node := node.(type) {
	case []any:
		for i, item := range node {
			node[i] = expand(item, root)
		}
	case map[string]any:
		if ref, ok := node["$ref"].(string); ok {
			var target any = root
			for name := range strings.SplitSeq(strings.TrimPrefix(ref, "#/"), "/") {
				target = target.(map[string]any)[name]
			}
			return expand(target, root)
		}
		for name, value := range node {
			node[name] = expand(value, root)
		}
		if node["properties"] != nil && node["additionalProperties"] == nil {
			node["additionalProperties"] = false
		}
	}
	return node
}

// exchange is a request that was served, with its body and its answer.
type exchange struct {
	request *http.Request
	sent    []byte
	answer  *httptest.ResponseRecorder
	sloppy  bool // the request departs from the document on purpose
}

// check reports how an answer departs from the document, and how its request does if it succeeded.
func (d document) check(e exchange) error {
	if slices.Contains(serverRoutes, e.request.Pattern) {
		return nil
	}
	// The document's own router finds the operation, because the server refuses some requests before it routes them.
	routed := e.request.Clone(e.request.Context())
	d.router.ServeHTTP(httptest.NewRecorder(), routed)
	operation, listed := d.operations[routed.Pattern]
	if !listed {
		return errors.New("the route is not documented")
	}
	err := operation.checkAnswer(e.answer)
	if e.answer.Code < http.StatusMultipleChoices && !e.sloppy {
		err = errors.Join(err, operation.checkRequest(routed, e.sent))
	}
	return err
}

func (o documentedOperation) checkAnswer(w *httptest.ResponseRecorder) error {
	response, listed := o.Responses[w.Code]
	if !listed {
		return fmt.Errorf("status %d is not documented", w.Code)
	}
	body, listed := response.Content[w.Header().Get("Content-Type")]
	if !listed {
		return fmt.Errorf("content type %q is not documented", w.Header().Get("Content-Type"))
	}
	err := body.checkJSON("the answer", w.Body.Bytes())
	others := w.Header().Clone()
	for name, header := range response.Headers {
		err = errors.Join(err, header.checkTexts("header "+name, others.Values(name)))
		others.Del(name)
	}
	for name := range others {
		if !slices.Contains(serverHeaders, name) {
			err = errors.Join(err, fmt.Errorf("header %s is not documented", name))
		}
	}
	return err
}

func (o documentedOperation) checkRequest(r *http.Request, sent []byte) (err error) {
	query := r.URL.Query()
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" }) // as the document's description says
	for _, p := range o.Parameters {
		given := map[string][]string{"path": {r.PathValue(p.Name)}, "header": r.Header.Values(p.Name), "query": query[p.Name]}
		err = errors.Join(err, p.checkTexts("parameter "+p.Name, given[p.In]))
		if p.In == "query" {
			query.Del(p.Name)
		}
	}
	for name := range query {
		err = errors.Join(err, fmt.Errorf("parameter %s is not documented", name))
	}
	if len(sent) == 0 && !o.RequestBody.Required {
		return err
	}
	body, listed := o.RequestBody.Content["application/json"]
	if !listed {
		return errors.Join(err, errors.New("the request's body is not documented"))
	}
	return errors.Join(err, body.checkJSON("the request", sent))
}

func (v documentedValue) checkJSON(what string, data []byte) error {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err == nil {
		err = v.Schema.Validate(value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// checkTexts checks a parameter or a header, where a number is text too.
func (v documentedValue) checkTexts(what string, texts []string) error {
	if v.Required && len(texts) == 0 {
		return fmt.Errorf("%s is missing", what)
	}
	for _, text := range texts {
		err := v.Schema.Validate(text)
		if number, notNumber := strconv.Atoi(text); err != nil && notNumber == nil {
			err = v.Schema.Validate(number)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
	}
	return nil
}
