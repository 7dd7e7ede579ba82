package httpserve

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzDecodeJSON(f *testing.F) {
	for _, seed := range []string{
		`{"name":"é","count":3,"extra":[{"a":null}]}`, "\ufeff{}", `{"name":"\u0000"}`, `{"Name":1}`, `{"count":1,"count":2}`,
		`{"extra":` + strings.Repeat("[", maxDepth) + strings.Repeat("]", maxDepth) + `}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var got, want sample
		if p := DecodeJSON(httptest.NewRecorder(), post(body), &got); p != nil {
			require.Contains(t, []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}, p.Status)
			require.NotEmpty(t, p.Detail)
			require.LessOrEqual(t, utf8.RuneCountInString(p.Field), maxFieldName)
			return
		}
		require.NoError(t, json.Unmarshal(bytes.TrimPrefix([]byte(body), []byte("\ufeff")), &want))
		require.Equal(t, want, got, "encoding/json reads it otherwise")
		require.NotContains(t, got.Name, "\x00")
		require.Less(t, depthOf(got.Extra), maxDepth)
	})
}

func depthOf(value any) (depth int) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			depth = max(depth, depthOf(item))
		}
	case map[string]any:
		for _, item := range value {
			depth = max(depth, depthOf(item))
		}
	default:
		return 0
	}
	return depth + 1
}
