package httpserve

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxDepth     = 32
	maxFieldName = 100 // runes of a caller's field name that a problem repeats
)

var rejectUnknown = json.RejectUnknownMembers(true)

// DecodeJSON reads the request's body into v, or returns the problem to answer
// with: 413 past 64 KiB, 400 for what is not one well-formed JSON value, and
// 422 for a value that does not fit v. Unknown, repeated and wrong-case fields,
// NUL, invalid UTF-8 and nesting past 32 levels are all refused, by field name.
//
// A byte order mark and the Content-Type are ignored, so `curl -d` works. That
// is safe because Server has already refused forms posted from other sites.
func DecodeJSON(w http.ResponseWriter, r *http.Request, v any) *Problem {
	body, p := readBody(w, r)
	if p != nil {
		return p
	}
	if p := checkTokens(body); p != nil {
		return p
	}
	if err := json.Unmarshal(body, v, rejectUnknown); err != nil {
		return explain(err, body)
	}
	return nil
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, *Problem) {
	if coding := r.Header.Get("Content-Encoding"); coding != "" && !strings.EqualFold(coding, "identity") {
		return nil, &Problem{Status: http.StatusUnsupportedMediaType, Field: "Content-Encoding", Detail: "send the body without a Content-Encoding"}
	}
	body, err := ReadBody(w, r, maxBodyBytes)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, &Problem{Status: http.StatusRequestEntityTooLarge, Detail: fmt.Sprintf("the body is over the limit of %d KiB", maxBodyBytes>>10)}
	}
	if err != nil {
		return nil, &Problem{Status: http.StatusBadRequest, Detail: "the body was cut off or came too slowly: send the request again"}
	}
	if isUTF16(body) {
		return nil, &Problem{Status: http.StatusBadRequest, Detail: "the body looks like UTF-16: send it as UTF-8"}
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if content := bytes.TrimSpace(body); len(content) == 0 || string(content) == "null" {
		return nil, &Problem{Status: http.StatusBadRequest, Detail: "the body is empty, blank or null: send a JSON object"}
	}
	return body, nil
}

func isUTF16(body []byte) bool {
	if len(body) < 2 {
		return false
	}
	switch string(body[:2]) {
	case "\xff\xfe", "\xfe\xff", "{\x00", "\x00{":
		return true
	}
	return false
}

// checkTokens refuses two things that are valid JSON: an escaped NUL, which
// PostgreSQL cannot store, and deep nesting. An ordinary body is cleared
// without being parsed.
func checkTokens(body []byte) *Problem {
	brackets := bytes.Count(body, []byte("{")) + bytes.Count(body, []byte("["))
	if brackets <= maxDepth && !bytes.Contains(body, []byte(`\u0000`)) {
		return nil
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(body))
	for {
		token, err := dec.ReadToken()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return explain(err, body)
		case dec.StackDepth() > maxDepth:
			outermost := dec.StackPointer()
			for outermost.Parent() != "" {
				outermost = outermost.Parent()
			}
			return bodyProblem(http.StatusBadRequest, outermost, fmt.Sprintf("is nested more than %d levels deep", maxDepth))
		case token.Kind() == '"' && strings.ContainsRune(token.String(), 0):
			return bodyProblem(http.StatusUnprocessableEntity, dec.StackPointer(), "must not contain a NUL character")
		}
	}
}
