package order

import (
	"net/http"
	"strings"

	"github.com/google/uuid"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
)

const (
	keyHeader      = "Idempotency-Key"
	replayedHeader = "Idempotent-Replayed"
)

func badRequest(field, fault string) *httpserve.Problem {
	return &httpserve.Problem{Status: http.StatusBadRequest, Field: field, Detail: field + " " + fault}
}

// unescapeKey undoes the two escapes of a quoted header value (RFC 8941).
var unescapeKey = strings.NewReplacer(`\"`, `"`, `\\`, `\`)

// readKey returns the key of a request that makes one thing, such as an "order".
func readKey(r *http.Request, thing string) (string, *httpserve.Problem) {
	if len(r.Header.Values(keyHeader)) > 1 {
		return "", badRequest(keyHeader, "appears more than once")
	}
	key := r.Header.Get(keyHeader)
	if len(key) >= 2 && key[0] == '"' && key[len(key)-1] == '"' {
		key = unescapeKey.Replace(key[1 : len(key)-1])
	}
	if strings.TrimSpace(key) == "" {
		return "", badRequest(keyHeader, "is required: send a header that is unique to this "+thing+", such as a UUID")
	}
	if err := text.Check(key, maxTextBytes); err != nil {
		return "", badRequest(keyHeader, err.Error())
	}
	return key, nil
}

// readContent returns the request's body in normal form.
func readContent(w http.ResponseWriter, r *http.Request, rules ProviderRules) (content, *httpserve.Problem) {
	var c content
	if p := httpserve.DecodeJSON(w, r, &c); p != nil {
		return c, p
	}
	return c.normalize(rules)
}

// readOptionalBody leaves v as it is if there is no body. It refuses a query, or "?amount=5" would be passed over and all refunded.
func readOptionalBody(w http.ResponseWriter, r *http.Request, v any) *httpserve.Problem {
	if r.URL.RawQuery != "" {
		return badRequest("query", "must be empty: this route reads only its JSON body")
	}
	if body, err := httpserve.ReadBody(w, r, 0); err == nil && len(body) == 0 {
		return nil
	}
	return httpserve.DecodeJSON(w, r, v)
}

// readAmount returns 0 only for a request that leaves the amount out. A 0 or a null is more likely
// an unset variable than a wish to move all the money, so both are refused.
func readAmount(w http.ResponseWriter, r *http.Request) (int64, actor, *httpserve.Problem) {
	var body struct {
		Amount int64 `json:"amount"`
		actor
	}
	var fields map[string]any
	for _, into := range []any{&body, &fields} {
		if p := readOptionalBody(w, r, into); p != nil {
			return 0, actor{}, p
		}
	}
	if _, given := fields["amount"]; given && body.Amount <= 0 {
		return 0, actor{}, unprocessable("amount", "amount must be a positive number of minor units: leave it out to ask for all")
	}
	p := body.normalize()
	return body.Amount, body.actor, p
}

// parseID returns an order id as it is stored.
func parseID(s string) (id string, ok bool) {
	parsed, err := uuid.Parse(strings.TrimSpace(s))
	return parsed.String(), err == nil
}
