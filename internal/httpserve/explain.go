package httpserve

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// explain words a decoding error for someone who has never seen our Go types.
func explain(err error, body []byte) *Problem {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return bodyProblem(http.StatusBadRequest, syntax.JSONPointer, syntaxFault(syntax, body))
	}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		return bodyProblem(http.StatusUnprocessableEntity, semantic.JSONPointer, valueFault(semantic))
	}
	return &Problem{Status: http.StatusBadRequest, Detail: "the body is not valid JSON"}
}

func syntaxFault(err *jsontext.SyntacticError, body []byte) string {
	rest := body[min(int(err.ByteOffset), len(body)):]
	r, size := utf8.DecodeRune(rest)
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return "appears more than once"
	case errors.Is(err, io.ErrUnexpectedEOF):
		return "is cut off before the end of the JSON"
	case r == utf8.RuneError && size == 1:
		return fmt.Sprintf("is not valid UTF-8 at byte %d", err.ByteOffset)
	default:
		return fmt.Sprintf("is not valid JSON at byte %d: %v", err.ByteOffset, err.Err)
	}
}

func valueFault(err *json.SemanticError) string {
	if errors.Is(err, json.ErrUnknownName) {
		return "is not a known field" + knownFields(err.GoType)
	}
	if errors.Is(err, strconv.ErrRange) {
		return "is out of range"
	}
	if err.GoType == nil {
		return "has a value that cannot be used"
	}
	switch kind := err.GoType.Kind(); {
	case err.GoType.ConvertibleTo(reflect.TypeFor[time.Time]()):
		const want = `must be a time such as "2026-01-31T12:00:00Z"`
		if err.GoType != reflect.TypeFor[time.Time]() && err.JSONKind == '"' && err.Err != nil { // a type of our own says why
			return want + ": " + err.Err.Error()
		}
		return want
	case kind == reflect.String && err.JSONKind != '"':
		return "must be a string in quotes"
	case kind == reflect.Bool:
		return "must be true or false"
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return "must be a whole number, without quotes, decimal point or exponent"
	case kind == reflect.Float32 || kind == reflect.Float64:
		return "must be a number, without quotes"
	case (kind == reflect.Slice || kind == reflect.Array) && err.JSONKind != '[':
		return "must be an array"
	case (kind == reflect.Struct || kind == reflect.Map) && err.JSONKind != '{':
		return "must be a JSON object"
	default:
		return "has a value that cannot be used"
	}
}

func knownFields(t reflect.Type) string {
	if t == nil || t.Kind() != reflect.Struct {
		return ""
	}
	var names []string
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "; the fields are " + strings.Join(names, ", ")
}

func bodyProblem(status int, at jsontext.Pointer, fault string) *Problem {
	if at == "" {
		return &Problem{Status: status, Detail: "the body " + fault}
	}
	var path []string
	for token := range at.Tokens() {
		path = append(path, token)
	}
	field := fmt.Sprintf("%.*s", maxFieldName, strings.Join(path, "."))
	return &Problem{Status: status, Field: field, Detail: strconv.Quote(field) + " " + fault}
}
