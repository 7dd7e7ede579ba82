package text_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/text"
)

func TestClean(t *testing.T) {
	for in, want := range map[string]string{
		`Zoë "東京"`:              `Zoë "東京"`,
		"a\x00b\xff":            `a\x00b\xff`,
		"\x1b[2J\r\n":           `\x1b[2J\r\n`,
		"\u202eabc":             `\u202eabc`,
		strings.Repeat("é", 8):  strings.Repeat("é", 8),
		strings.Repeat("é", 20): strings.Repeat("é", 6) + "...",
	} {
		require.Equal(t, want, text.Clean(in, 16))
	}
}

func TestCheckNamesTheFault(t *testing.T) {
	require.NoError(t, text.Check("東京", 6))
	require.ErrorContains(t, text.Check("東京", 5), "longer than 5")
	require.ErrorContains(t, text.Check("\xff", 5), "UTF-8")
	require.ErrorContains(t, text.Check("a\x00", 5), "NUL")
}

func FuzzClean(f *testing.F) {
	f.Add("a\x00\xff\u2028é", uint8(9))
	f.Add("abc", uint8(2))
	f.Add("\u009b2J\u202e\x7f\U000e0001", uint8(200))
	f.Fuzz(func(t *testing.T, s string, limit uint8) {
		clean := text.Clean(s, int(limit))
		require.NoError(t, text.Check(clean, int(limit)))
		require.False(t, strings.ContainsFunc(clean, unicode.IsControl))
		require.Equal(t, clean, text.Clean(clean, int(limit)))

		encoded, err := json.Marshal(s)
		require.NoError(t, err)
		safe := text.SafeJSON(encoded)
		require.JSONEq(t, string(encoded), string(safe))
		require.Equal(t, string(safe), text.Clean(string(safe), len(safe)), "nothing is left to escape")
	})
}
