package metadata

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func full(pairs int) Pairs {
	p := Pairs{}
	for i := range pairs {
		p[fmt.Sprintf("%040d", i)] = strings.Repeat("v", maxValueBytes)
	}
	return p
}

func TestEachRefusalNamesItsCause(t *testing.T) {
	require.NoError(t, full(maxPairs).Check())
	require.NoError(t, Pairs{"é & =": "", "Order_ID": "<b>\n"}.Check())
	for cause, pairs := range map[string]Pairs{
		"has 21 pairs":          full(maxPairs + 1),
		"longer than 40 bytes":  {strings.Repeat("k", 41): "v"},
		"longer than 500 bytes": {"k": strings.Repeat("v", 501)},
		`"shop_order_id"`:       {"order_id": "mine"},
		`"a][order_id"`:         {"a][order_id": "v"},
		`"deployment "`:         {"deployment ": "v"},
		"is empty":              {"": "v"},
		"NUL":                   {"k": "\x00"},
	} {
		require.ErrorContains(t, pairs.Check(), cause)
	}
}

func FuzzStoredPairsAreReadBackWhole(f *testing.F) {
	f.Add("plan", `"gold" \ é`+"\u2028")
	f.Fuzz(func(t *testing.T, key, value string) {
		pairs := Pairs{key: value}
		if pairs.Check() != nil {
			pairs = nil
		}
		read := Pairs{"left": "over"}
		require.NoError(t, read.Scan(pairs.Stored()))
		require.Equal(t, pairs, read)
	})
}
