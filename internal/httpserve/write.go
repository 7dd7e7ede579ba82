package httpserve

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"example.com/payonce/internal/text"
)

const (
	problemType   = "application/problem+json"
	maxFieldBytes = 255
)

// Problem is a refusal, sent as application/problem+json (RFC 9457).
type Problem struct {
	Status int `json:"status"`
	// Detail says in one line what is wrong and what to do about it.
	Detail string `json:"detail"`
	// Field names the body field, query parameter or header at fault, if one is.
	Field string `json:"field,omitempty"`
	// DuplicateOf is the id of what stands in the way of a request that got a 409.
	DuplicateOf string `json:"duplicate_of,omitempty"`
}

// Error lets a [Route] return a problem as its error. Check that the pointer is not nil first: a nil *Problem in an
// error is not a nil error.
func (p *Problem) Error() string { return p.Detail }

// FieldProblem refuses one field, parameter or header. The fault follows the field's name, so it should read like
// "is required". The name may be the client's own text.
func FieldProblem(status int, field string, fault error) *Problem {
	field = text.Clean(field, maxFieldBytes)
	return &Problem{Status: status, Field: field, Detail: fmt.Sprintf("%q %v", field, fault)}
}

// WriteProblem answers with p. A 429 or 503 says Retry-After: 1 unless the
// caller has set that header.
func WriteProblem(w http.ResponseWriter, p Problem) {
	p.addHeaders(w.Header())
	write(w, p.Status, problemType, p.document())
}

func (p Problem) addHeaders(h http.Header) {
	switch p.Status {
	case http.StatusUnauthorized:
		h.Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		if h.Get("Retry-After") == "" {
			h.Set("Retry-After", "1")
		}
	}
}

func (p Problem) document() any {
	return struct {
		Type  string `json:"type"`
		Title string `json:"title"`
		Problem
	}{"about:blank", http.StatusText(p.Status), p}
}

// WriteJSON answers with v. It panics if encoding/json cannot encode v, which
// is a bug in the caller and reaches the client as a 500.
func WriteJSON(w http.ResponseWriter, status int, v any) {
	write(w, status, "application/json", v)
}

func write(w http.ResponseWriter, status int, contentType string, v any) {
	body, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	body = append(text.SafeJSON(body), '\n') // curl prints it to a terminal
	h := w.Header()
	h.Set("Content-Type", contentType)
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h.Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only when the client has gone
}
