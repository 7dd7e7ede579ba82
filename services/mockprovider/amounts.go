package mockprovider

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unique"

	"example.com/payonce/internal/money"
	"example.com/payonce/provider/stripe"
)

// minimums are the least that Stripe charges, in its units: about US$0.50. For another
// currency Stripe goes by the day's exchange rate, and the mock has no minimum.
var minimums = map[string]uint64{
	"usd": 50, "aud": 50, "brl": 50, "cad": 50, "chf": 50, "eur": 50, "gbp": 30, "inr": 50, "jpy": 50, "nzd": 50, "sgd": 50,
}

func (in *intent) parseAmount(form url.Values) *apiError {
	for _, param := range []string{"amount", "currency"} {
		if form.Get(param) == "" {
			return missing(param)
		}
	}
	currency, err := money.Currency(form.Get("currency"))
	if err != nil {
		return badRequest("", "currency", err.Error())
	}
	amount, err := strconv.ParseInt(form.Get("amount"), 10, 64)
	switch {
	case amount > maxAmount:
		return badRequest("amount_too_large", "amount", "amount has twelve digits at most.")
	case err != nil || amount < 1:
		return badRequest("parameter_invalid_integer", "amount", "amount must be a positive integer.")
	}
	if _, err := stripe.ToISO(amount, currency); err != nil {
		return badRequest("parameter_invalid_integer", "amount", err.Error())
	}
	in.Amount, in.Currency = uint64(amount), unique.Make(strings.ToLower(currency)).Value()
	return nil
}

// parsePart reads the amount of a capture or a refund. It is 0 if the parameter is left out.
func parsePart(form url.Values, param, currency string) (uint64, *apiError) {
	if !form.Has(param) {
		return 0, nil
	}
	amount, err := strconv.ParseInt(form.Get(param), 10, 64)
	if err != nil || amount < 1 {
		return 0, badRequest("parameter_invalid_integer", param, param+" must be a positive integer.")
	}
	if _, err := stripe.ToISO(amount, strings.ToUpper(currency)); err != nil {
		return 0, badRequest("parameter_invalid_integer", param, err.Error())
	}
	return uint64(amount), nil
}

func (in *intent) checkMinimum() *apiError {
	if least := minimums[in.Currency]; in.Amount < least {
		return badRequest("amount_too_small", "amount", fmt.Sprintf("amount must be at least %d in %s.", least, in.Currency))
	}
	return nil
}
