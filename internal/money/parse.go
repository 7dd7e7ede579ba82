package money

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// The errors of both parsers read well after the text that was refused.

// ParseMinor reads minor units. It takes digits only, since 19.99, 1,999 and 1.999E+3 each have two readings.
func ParseMinor(s string) (int64, error) {
	amount, err := strconv.ParseUint(s, 10, 63)
	if errors.Is(err, strconv.ErrRange) {
		return 0, errors.New("is too large")
	}
	if err != nil {
		return 0, errors.New("is not a number of minor units in digits only")
	}
	return int64(amount), nil
}

var decimal = regexp.MustCompile(`^(\d+)(?:[.,](\d+))?$`)

// ParseMajor turns major units, such as 19.99 or 19,99, into the minor units of a code that Currency returned. It never rounds.
func ParseMajor(s, code string) (int64, error) {
	parts := decimal.FindStringSubmatch(s)
	if parts == nil {
		return 0, errors.New("is not a plain number: write it like 1234.50, with no sign, symbol, exponent or thousands separator")
	}
	digits, fraction := int(Digits(code)), strings.TrimRight(parts[2], "0")
	switch {
	case len(parts[2]) == 3:
		return 0, errors.New("is ambiguous, since its separator may mark thousands: leave that out, or write two or four decimals")
	case len(fraction) > digits:
		return 0, fmt.Errorf("is finer than %s, which has %d decimals", code, digits)
	}
	return ParseMinor(parts[1] + fraction + strings.Repeat("0", digits-len(fraction)))
}
