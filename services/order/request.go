package order

import (
	"net/http"
	"strings"

	"github.com/google/uuid"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

const keyHeader = "Idempotency-Key"

func badRequest(field, fault string) *httpserve.Problem {
	return &httpserve.Problem{Status: http.StatusBadRequest, Field: field, Detail: field + " " + fault}
}

// unescapeKey undoes the two escapes of a quoted header value (RFC 8941).
var unescapeKey = strings.NewReplacer(`\"`, `"`, `\\`, `\`)

func readKey(r *http.Request) (string, *httpserve.Problem) {
	if len(r.Header.Values(keyHeader)) > 1 {
		return "", badRequest(keyHeader, "appears more than once")
	}
	key := r.Header.Get(keyHeader)
	if len(key) >= 2 && key[0] == '"' && key[len(key)-1] == '"' {
		key = unescapeKey.Replace(key[1 : len(key)-1])
	}
	if strings.TrimSpace(key) == "" {
		return "", badRequest(keyHeader, "is required: send a header that is unique to this order, such as a UUID")
	}
	if err := text.Check(key, maxTextBytes); err != nil {
		return "", badRequest(keyHeader, err.Error())
	}
	return key, nil
}

// readContent returns the request's body in normal form.
func readContent(w http.ResponseWriter, r *http.Request, amounts provider.AmountChecker) (content, *httpserve.Problem) {
	var c content
	if p := httpserve.DecodeJSON(w, r, &c); p != nil {
		return c, p
	}
	return c.normalize(amounts)
}

// parseID returns an order id as it is stored.
func parseID(s string) (id string, ok bool) {
	parsed, err := uuid.Parse(strings.TrimSpace(s))
	return parsed.String(), err == nil
}
