// Package money checks currencies and formats amounts. An amount is always an integer
// of ISO 4217 minor units. A provider's own units and limits are its adapter's business.
package money

import (
	"fmt"
	"strconv"
	"strings"

	iso "github.com/bojanz/currency"
)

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

// Digits is the number of decimals in the minor unit of a code that Currency returned.
func Digits(code string) uint8 {
	digits, _ := iso.GetDigits(code)
	return digits
}

// Format writes ISO 4217 minor units for people, such as "19.99 USD". With an
// unknown currency it gives the bare number and the code in quotes.
func Format(amount int64, currency string) string {
	code, err := Currency(currency)
	if err != nil {
		return fmt.Sprintf("%d %.16q", amount, currency)
	}
	number, negative := strings.CutPrefix(strconv.FormatInt(amount, 10), "-")
	if digits := Digits(code); digits > 0 {
		number = strings.Repeat("0", max(0, int(digits)+1-len(number))) + number
		point := len(number) - int(digits)
		number = number[:point] + "." + number[point:]
	}
	if negative {
		number = "-" + number
	}
	return number + " " + code
}
