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
		assert.Equal(t, want, Digits(code), code)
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

func TestFormat(t *testing.T) {
	assert.Equal(t, "19.99 USD", Format(1999, "usd"))
	assert.Equal(t, "-0.05 EUR", Format(-5, "EUR"))
	assert.Equal(t, "500 JPY", Format(500, "JPY"))
	assert.Equal(t, "0.010 KWD", Format(10, "KWD"))
	assert.Equal(t, "-92233720368547758.08 USD", Format(math.MinInt64, "USD"))
	assert.Equal(t, `7 "\x1b[2J"`, Format(7, "\x1b[2J"))
}
