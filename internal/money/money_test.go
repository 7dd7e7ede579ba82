package money

import (
	"math"
	"slices"
	"strings"
	"testing"

	iso "github.com/bojanz/currency"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Currency libraries often give CLDR's digits for display, which differ from
// ISO's for IQD, HUF, RSD and others. Such an upgrade would change what we charge.
func TestLibraryGivesISODigits(t *testing.T) {
	notTwo := map[uint8]string{
		0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
		3: "BHD IQD JOD KWD LYD OMR TND",
		4: "CLF UYW",
	}
	for _, code := range iso.GetCurrencyCodes() {
		want := uint8(2)
		for digits, codes := range notTwo {
			if slices.Contains(strings.Fields(codes), code) {
				want = digits
			}
		}
		got, _ := iso.GetDigits(code)
		assert.Equal(t, want, got, code)
	}
}

func TestCurrency(t *testing.T) {
	code, err := Currency(" usd\r\n")
	require.NoError(t, err)
	assert.Equal(t, "USD", code)
	for _, bad := range []string{"", "   ", "US", "XXX", "uſd", "ſd", "dollars", "US\x00"} {
		_, err := Currency(bad)
		assert.ErrorContains(t, err, "unknown currency", "%q", bad)
	}
}

func TestConversionBothWays(t *testing.T) {
	for _, c := range []struct {
		currency     string
		ours, theirs int64
	}{
		{"usd", 1999, 1999}, {"USD", 99_999_999, 99_999_999}, {"JPY", 500, 500},
		{"ISK", 500, 50_000}, {"UGX", 999_999, 99_999_900}, {"MGA", 50_000, 500},
		{"KWD", 5120, 5120}, {"IQD", 5120, 512}, {"HUF", 1045, 1045},
	} {
		theirs, err := ToProvider(c.ours, c.currency)
		require.NoError(t, err)
		assert.Equal(t, c.theirs, theirs, c.currency)
		ours, err := FromProvider(c.theirs, c.currency)
		require.NoError(t, err)
		assert.Equal(t, c.ours, ours, c.currency)
	}
}

func TestInexactAmountsAreRefused(t *testing.T) {
	for _, c := range []struct {
		currency string
		amount   int64
		why      string
	}{
		{"USD", 0, "positive"}, {"USD", -1, "positive"}, {"USD", 100_000_000, "at most 99999999"},
		{"ISK", 1_000_000, "at most 999999"}, {"ISK", math.MaxInt64, "at most"},
		{"KWD", 5124, "multiple of 10"}, {"MGA", 150, "multiple of 100"}, {"ZZZ", 1, "unknown currency"},
	} {
		_, err := ToProvider(c.amount, c.currency)
		assert.ErrorContains(t, err, c.why, "%d %s", c.amount, c.currency)
	}
	for _, amount := range []int64{0, 150, math.MaxInt64} {
		_, err := FromProvider(amount, "ISK")
		assert.Error(t, err, amount)
	}
}

func TestFormat(t *testing.T) {
	assert.Equal(t, "19.99 USD", Format(1999, "usd"))
	assert.Equal(t, "-0.05 EUR", Format(-5, "EUR"))
	assert.Equal(t, "500 JPY", Format(500, "JPY"))
	assert.Equal(t, "0.010 KWD", Format(10, "KWD"))
	assert.Equal(t, "-92233720368547758.08 USD", Format(math.MinInt64, "USD"))
	assert.Equal(t, `7 "\x1b[2J"`, Format(7, "\x1b[2J"))
}
