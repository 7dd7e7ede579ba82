package stripe

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConversionBothWays(t *testing.T) {
	for _, c := range []struct {
		currency     string
		ours, theirs int64
	}{
		{"usd", 1999, 1999}, {"USD", 999_999_999_999, 999_999_999_999}, {"JPY", 500, 500},
		{"ISK", 500, 50_000}, {"UGX", 999_999, 99_999_900}, {"MGA", 50_000, 500},
		{"KWD", 5120, 5120}, {"IQD", 5120, 512}, {"HUF", 1045, 1045},
	} {
		theirs, err := fromISO(c.ours, c.currency)
		require.NoError(t, err)
		assert.Equal(t, c.theirs, theirs, c.currency)
		ours, err := ToISO(c.theirs, c.currency)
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
		{"USD", 0, "positive"}, {"USD", -1, "positive"}, {"USD", 1_000_000_000_000, "at most 999999999999"},
		{"ISK", 10_000_000_000, "at most 9999999999"}, {"ISK", math.MaxInt64, "at most"},
		{"KWD", 5124, "multiple of 10"}, {"MGA", 150, "multiple of 100"}, {"ZZZ", 1, "unknown currency"},
	} {
		_, err := fromISO(c.amount, c.currency)
		assert.ErrorContains(t, err, c.why, "%d %s", c.amount, c.currency)
	}
	for _, amount := range []int64{0, 150, math.MaxInt64} {
		_, err := ToISO(amount, "ISK")
		assert.Error(t, err, amount)
	}
}
