package stripe

import (
	"fmt"

	"example.com/payonce/internal/money"
)

// The pipeline counts in ISO 4217 minor units. Stripe's units differ for a few currencies.
// An amount that cannot be converted exactly is refused, never rounded.

// MaxAmount is the largest amount that is sent to Stripe, in Stripe's units: twelve digits.
// That is the limit of most cards. Stripe declines an amount that is too large for another.
const MaxAmount = 999_999_999_999

// CheckAmount refuses an amount that is too large for Stripe, or finer than its units.
func (a *Adapter) CheckAmount(amount int64, currency string) error {
	_, err := fromISO(amount, currency)
	return err
}

// fromISO converts ISO 4217 minor units to Stripe's. It refuses an amount that
// is not positive, is too large, or cannot be sent exactly.
func fromISO(amount int64, currency string) (int64, error) {
	u, err := unitOf(currency)
	if err != nil {
		return 0, err
	}
	if err := u.check(amount); err != nil {
		return 0, err
	}
	return amount / u.isoStep * u.stripeStep, nil
}

// ToISO converts Stripe's units to ISO 4217 minor units. It refuses an amount
// that the adapter could not have sent for any order.
func ToISO(amount int64, currency string) (int64, error) {
	u, err := unitOf(currency)
	if err != nil {
		return 0, err
	}
	if amount <= 0 || amount > MaxAmount || amount%u.stripeStep != 0 {
		return 0, fmt.Errorf("provider amount %d is not a chargeable amount of %s", amount, u.code)
	}
	return amount / u.stripeStep * u.isoStep, nil
}

// unit is the smallest sum that can be charged in a currency, counted both ways.
// One Icelandic króna is an isoStep of 1 and a stripeStep of 100.
type unit struct {
	code                string
	isoStep, stripeStep int64
}

func unitOf(currency string) (unit, error) {
	code, err := money.Currency(currency)
	if err != nil {
		return unit{}, err
	}
	ours, theirs := money.Digits(code), stripeDigits(code)
	// Stripe charges no finer than a hundredth, even where it counts thousandths.
	finest := min(ours, theirs, 2)
	return unit{code: code, isoStep: pow10(ours - finest), stripeStep: pow10(theirs - finest)}, nil
}

func (u unit) check(amount int64) error {
	largest := MaxAmount / u.stripeStep * u.isoStep
	switch {
	case amount <= 0:
		return fmt.Errorf("amount must be positive, not %d", amount)
	case amount > largest:
		return fmt.Errorf("amount must be at most %d (%s)", largest, money.Format(largest, u.code))
	case amount%u.isoStep != 0:
		return fmt.Errorf("amount must be a multiple of %d: the provider charges in steps of %s", u.isoStep, money.Format(u.isoStep, u.code))
	}
	return nil
}

// stripeDigits is the number of decimals in Stripe's unit for a currency.
// ISK and UGX have none in ISO 4217 and two here; MGA is the other way round.
func stripeDigits(code string) uint8 {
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
