package billing

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"example.com/payonce/internal/metadata"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

// The order API's limits, repeated here so that a wrong row is found before any is sent.
const (
	maxTextBytes       = 255
	maxAmount    int64 = 999_999_999_999
)

// charge is what a row and its order have in common.
type charge struct {
	Reference        string `json:"reference"`
	CustomerID       string `json:"customer_id"`
	Amount           int64  `json:"amount"`
	Currency         string `json:"currency"`
	PaymentMethod    string `json:"payment_method"`
	ProviderCustomer string `json:"provider_customer,omitempty"`
}

// row is one invoice. Its JSON is the body of its order.
type row struct {
	charge
	Metadata json.RawMessage `json:"metadata,omitempty"` // encoded, since a map for each row would double the memory

	line      int
	known     int       // how many orders its reference had when the run began
	createdAt time.Time // of the order that this run placed, by the API's clock
	result    result
}

// cells are a row's values as the file has them, by the names of their columns.
type cells map[string]string

var errNotUTF8 = errors.New(`is not UTF-8 text (it may be Windows-1252): save the file as "CSV UTF-8"`)

// mangled matches what a spreadsheet saves in place of a long number or a failed formula, in any language.
var mangled = regexp.MustCompile(`^(\d([.,]\d+)?[eE]\+\d+|#\D+|#\D+0[!?]|Err:\d+)$`)

func (c cells) row(amounts provider.AmountChecker) (*row, error) {
	r, pairs := &row{}, metadata.Pairs{}
	for name, value := range c {
		if key, ok := strings.CutPrefix(name, metadataPrefix); ok && value != "" {
			pairs[key] = value
		}
	}
	var currency string
	for _, field := range []struct {
		name string
		into *string
	}{
		{"reference", &r.Reference}, {"customer_id", &r.CustomerID}, {"currency", &currency},
		{"payment_method", &r.PaymentMethod}, {"provider_customer", &r.ProviderCustomer},
	} {
		value := strings.TrimSpace(c[field.name])
		switch err := text.Check(value, maxTextBytes); {
		case err != nil:
			return r, fmt.Errorf("%s %w", field.name, err)
		case value == "" && field.name != "provider_customer":
			return r, fmt.Errorf("%s is missing", field.name)
		case strings.ContainsRune(value, utf8.RuneError):
			return r, fmt.Errorf("%s %q has lost a character to a wrong encoding: export the file again as UTF-8", field.name, value)
		case mangled.MatchString(value):
			return r, fmt.Errorf("%s %q looks like a value that a spreadsheet has lost: export it again, with the column formatted as text", field.name, value)
		}
		*field.into = strings.Clone(value) // or it would keep its whole line in memory
	}

	// Each of these would be another invoice than the one that it looks like, and so a second charge.
	if strings.HasPrefix(r.Reference, "'") {
		return r, fmt.Errorf("reference %q begins with an apostrophe, as in a results file: remove it", r.Reference)
	}
	if strings.ContainsFunc(r.Reference, func(c rune) bool { return unicode.In(c, unicode.Cc, unicode.Cf) }) {
		return r, fmt.Errorf("reference %+q holds a line break or an invisible character: remove it", r.Reference)
	}

	var err error
	if r.Currency, err = money.Currency(currency); err != nil {
		return r, err
	}
	if r.Amount, err = c.amount(r.Currency); err != nil {
		return r, err
	}
	if r.Amount < 1 || r.Amount > maxAmount {
		return r, fmt.Errorf("amount must be from 1 to %d", maxAmount)
	}
	if amounts != nil {
		if err := amounts.CheckAmount(r.Amount, r.Currency); err != nil {
			return r, err
		}
	}
	if err := pairs.Check(); err != nil {
		return r, fmt.Errorf("metadata %w", err)
	}
	r.Metadata = json.RawMessage(pairs.Stored())
	return r, nil
}

func (c cells) amount(currency string) (amount int64, err error) {
	minor, major := strings.TrimSpace(c["amount"]), strings.TrimSpace(c["amount_major"])
	switch {
	case minor != "" && major != "":
		return 0, errors.New("has both amount and amount_major: give one")
	case major != "":
		if amount, err = money.ParseMajor(major, currency); err != nil {
			return 0, fmt.Errorf("amount_major %.40q %w", major, err)
		}
	case minor == "":
		return 0, errors.New("amount is missing")
	default:
		if amount, err = money.ParseMinor(minor); err != nil {
			return 0, fmt.Errorf("amount %.40q %w: write 1999 for %s, or name the column amount_major if it holds major units",
				minor, err, money.Format(1999, currency))
		}
	}
	return amount, nil
}
