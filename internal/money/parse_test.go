package money

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParsingNeverGuessesOrRounds(t *testing.T) {
	for _, s := range []string{"", "19.99", "1,999", "1999.00", "1.999E+3", "1 999", "1_999", "+1", "-1", "0x10", "１", "9223372036854775808"} {
		_, err := ParseMinor(s)
		assert.Error(t, err, s)
	}
	for text, want := range map[string]int64{
		"19.99 USD": 1999, "19,9 EUR": 1990, "20 USD": 2000, "0.29 USD": 29, "80.00 JPY": 80, "1.23 KWD": 1230, "1.2340 KWD": 1234,
		"1,999 USD": 0, "1.000 JPY": 0, "1.230 KWD": 0, "1,999.00 USD": 0, "80.5 JPY": 0, "1.0001 USD": 0, "1E+3 USD": 0, "-5 USD": 0, ".5 USD": 0,
	} {
		number, code, _ := strings.Cut(text, " ")
		got, err := ParseMajor(number, code)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want == 0, err != nil, text)
	}
}

func FuzzParseMajor(f *testing.F) {
	for _, seed := range []string{"19.99", "019,9", "1,999", "1.2300", "92233720368547758.08"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		amount, err := ParseMajor(s, "USD")
		if err != nil {
			return
		}
		bare := func(number string) string {
			whole, fraction, _ := strings.Cut(strings.ReplaceAll(number, ",", "."), ".")
			return strings.Trim(whole+"."+fraction, "0")
		}
		require.Equal(t, bare(s), bare(strings.TrimSuffix(Format(amount, "USD"), " USD")))
	})
}
