package order

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

const (
	keyHeader    = "Idempotency-Key"
	maxTextBytes = 255
	defaultLimit = 100
	maxLimit     = 1000

	// maxAmount holds for any provider. It is far enough below the limits of SQL and JavaScript for amounts to be added up.
	maxAmount int64 = 999_999_999_999
)

func badRequest(field, fault string) *httpserve.Problem {
	return &httpserve.Problem{Status: http.StatusBadRequest, Field: field, Detail: field + " " + fault}
}

func unprocessable(field, detail string) *httpserve.Problem {
	return &httpserve.Problem{Status: http.StatusUnprocessableEntity, Field: field, Detail: detail}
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

// readContent returns the request's body in normal form. It refuses an amount
// that the provider could not charge exactly, while the client can still fix it.
func readContent(w http.ResponseWriter, r *http.Request, amounts provider.AmountChecker) (content, *httpserve.Problem) {
	var c content
	if p := httpserve.DecodeJSON(w, r, &c); p != nil {
		return c, p
	}
	c.CustomerID, c.PaymentMethod = strings.TrimSpace(c.CustomerID), strings.TrimSpace(c.PaymentMethod)
	for _, field := range []struct{ name, value string }{
		{"customer_id", c.CustomerID}, {"currency", c.Currency}, {"payment_method", c.PaymentMethod},
	} {
		if field.value == "" {
			return c, unprocessable(field.name, field.name+" is required")
		}
		if err := text.Check(field.value, maxTextBytes); err != nil {
			return c, unprocessable(field.name, field.name+" "+err.Error())
		}
	}
	var err error
	if c.Currency, err = money.Currency(c.Currency); err != nil {
		return c, unprocessable("currency", err.Error())
	}
	if c.Amount == 0 {
		return c, unprocessable("amount", "amount is required: a positive number of minor units, such as 1999 for 19.99 USD")
	}
	if err := checkAmount(c, amounts); err != nil {
		return c, unprocessable("amount", err.Error())
	}
	return c, nil
}

func checkAmount(c content, amounts provider.AmountChecker) error {
	if c.Amount < 0 {
		return fmt.Errorf("amount must be positive, not %d", c.Amount)
	}
	if amounts != nil {
		if err := amounts.CheckAmount(c.Amount, c.Currency); err != nil {
			return err
		}
	}
	if c.Amount > maxAmount {
		return fmt.Errorf("amount must be at most %d", maxAmount)
	}
	return nil
}

// parseID returns an order id as it is stored.
func parseID(s string) (id string, ok bool) {
	parsed, err := uuid.Parse(strings.TrimSpace(s))
	return parsed.String(), err == nil
}

// readFilter refuses a parameter that it does not know, since ignoring a
// misspelt filter would pass every order off as a match.
func readFilter(r *http.Request) (filter, *httpserve.Problem) {
	f := filter{limit: defaultLimit}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return f, &httpserve.Problem{Status: http.StatusBadRequest, Detail: "the query is malformed: percent-encode its values"}
	}
	for name, values := range query {
		fault := "appears more than once"
		if len(values) == 1 {
			fault = f.set(name, strings.TrimSpace(values[0]))
		}
		if fault != "" {
			return f, badRequest(text.Clean(name, maxTextBytes), fault)
		}
	}
	return f, nil
}

// set applies one query parameter, or says what is wrong with it. An empty
// value is the same as none.
func (f *filter) set(name, value string) (fault string) {
	if value == "" {
		return ""
	}
	switch name {
	case "status":
		f.status = status(strings.ToLower(value))
		if _, known := statusConditions[f.status]; !known {
			return "must be pending, paid or failed"
		}
	case "customer_id":
		if err := text.Check(value, maxTextBytes); err != nil {
			return err.Error()
		}
		f.customerID = value
	case "limit":
		var err error
		if f.limit, err = strconv.Atoi(value); err != nil || f.limit < 1 || f.limit > maxLimit {
			return fmt.Sprintf("must be a whole number from 1 to %d", maxLimit)
		}
	case "after":
		id, ok := parseID(value)
		if !ok {
			return "must be an order id, such as the last page's next"
		}
		f.after = max(f.after, id)
	case "created_from":
		// An unescaped + in the offset arrives as a space.
		from, err := time.Parse(time.RFC3339, strings.ToUpper(strings.ReplaceAll(value, " ", "+")))
		if err != nil {
			return "must be an RFC 3339 time, such as 2026-01-31T12:00:00Z"
		}
		f.after = max(f.after, firstIDAt(from))
	default:
		return "is not a known parameter; they are status, customer_id, created_from, after and limit"
	}
	return ""
}
