package order

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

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

// readFilter reads the query of a request for a list of orders.
func readFilter(r *http.Request) (filter, *httpserve.Problem) {
	f := filter{limit: defaultLimit}
	p := httpserve.ParseQuery(r,
		httpserve.Parameter{Name: "status", Set: f.setStatus},
		httpserve.Parameter{Name: "customer_id", Set: f.setCustomerID},
		httpserve.Parameter{Name: "created_from", Set: f.setCreatedFrom},
		httpserve.Parameter{Name: "after", Set: f.setAfter},
		httpserve.Limit(&f.limit, maxLimit),
	)
	return f, p
}

func (f *filter) setStatus(value string) error {
	f.status = status(strings.ToLower(value))
	if _, known := statusConditions[f.status]; !known {
		return errors.New("must be pending, paid or failed")
	}
	return nil
}

func (f *filter) setCustomerID(value string) error {
	f.customerID = value
	return text.Check(value, maxTextBytes)
}

// setCreatedFrom turns the time into an id to start after, since ids sort by the time of their creation.
func (f *filter) setCreatedFrom(value string) error {
	from, err := httpserve.ParseTime(value)
	if err != nil {
		return err
	}
	f.after = max(f.after, firstIDAt(from))
	return nil
}

func (f *filter) setAfter(value string) error {
	id, ok := parseID(value)
	if !ok {
		return errors.New("must be an order id, such as the last page's next")
	}
	f.after = max(f.after, id)
	return nil
}
