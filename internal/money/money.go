// Package money checks currencies and converts amounts between ISO 4217 minor
// units, which payonce uses everywhere, and the provider's units. Amounts are
// integers, and one that cannot be converted exactly is refused, never rounded.
package money

import (
	"fmt"
	"strconv"
	"strings"

	iso "github.com/bojanz/currency"
)

// maxProviderAmount is the largest amount that Stripe takes: eight digits.
const maxProviderAmount = 99_999_999

// Currency returns code in its canonical form, such as "USD" for " usd".
// It refuses codes that are not in ISO 4217.
func Currency(code string) (string, error) {
	canonical := strings.TrimSpace(code)
	// The length comes first, since upper-casing turns "uſd" into "USD".
	if len(canonical) == 3 {
		canonical = strings.ToUpper(canonical)
		if iso.IsValid(canonical) {
			return canonical, nil
		}
	}
	return "", fmt.Errorf("unknown currency %.16q: use an ISO 4217 code such as USD", code)
}

// ToProvider converts ISO 4217 minor units to the provider's. It refuses an
// amount that is not positive, is too large, or cannot be sent exactly.
func ToProvider(amount int64, currency string) (int64, error) {
	u, err := unitOf(currency)
	if err != nil {
		return 0, err
	}
	if err := u.check(amount); err != nil {
		return 0, err
	}
	return amount / u.step * u.providerStep, nil
}

// FromProvider is the inverse of ToProvider. It refuses an amount that
// ToProvider could not have returned.
func FromProvider(amount int64, currency string) (int64, error) {
	u, err := unitOf(currency)
	if err != nil {
		return 0, err
	}
	if amount <= 0 || amount > maxProviderAmount || amount%u.providerStep != 0 {
		return 0, fmt.Errorf("provider amount %d is not a chargeable amount of %s", amount, u.code)
	}
	return amount / u.providerStep * u.step, nil
}

// Format writes ISO 4217 minor units for people, such as "19.99 USD". With an
// unknown currency it gives the bare number and the code in quotes.
func Format(amount int64, currency string) string {
	code, err := Currency(currency)
	if err != nil {
		return fmt.Sprintf("%d %.16q", amount, currency)
	}
	number, negative := strings.CutPrefix(strconv.FormatInt(amount, 10), "-")
	if digits, _ := iso.GetDigits(code); digits > 0 {
		number = strings.Repeat("0", max(0, int(digits)+1-len(number))) + number
		point := len(number) - int(digits)
		number = number[:point] + "." + number[point:]
	}
	if negative {
		number = "-" + number
	}
	return number + " " + code
}

// unit is the smallest sum that can be charged in a currency, counted in ISO
// minor units (step) and in the provider's units (providerStep).
type unit struct {
	code               string
	step, providerStep int64
}

func unitOf(currency string) (unit, error) {
	code, err := Currency(currency)
	if err != nil {
		return unit{}, err
	}
	ours, _ := iso.GetDigits(code)
	theirs := providerDigits(code)
	// Stripe charges no finer than a hundredth, even where it counts thousandths.
	finest := min(ours, theirs, 2)
	return unit{code: code, step: pow10(ours - finest), providerStep: pow10(theirs - finest)}, nil
}

func (u unit) check(amount int64) error {
	largest := maxProviderAmount / u.providerStep * u.step
	switch {
	case amount <= 0:
		return fmt.Errorf("amount must be positive, not %d", amount)
	case amount > largest:
		return fmt.Errorf("amount must be at most %d (%s)", largest, Format(largest, u.code))
	case amount%u.step != 0:
		return fmt.Errorf("amount must be a multiple of %d: the provider charges in steps of %s", u.step, Format(u.step, u.code))
	}
	return nil
}

// providerDigits is the number of decimals in Stripe's unit for a currency.
// ISK and UGX have none in ISO 4217 and two here; MGA is the other way round.
func providerDigits(code string) uint8 {
	switch code {
	case "BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA", "PYG", "RWF", "VND", "VUV", "XAF", "XOF", "XPF":
		return 0
	case "BHD", "JOD", "KWD", "OMR", "TND":
		return 3
	}
	return 2
}

func pow10(n uint8) int64 {
	p := int64(1)
	for range n {
		p *= 10
	}
	return p
}
