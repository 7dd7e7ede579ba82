package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzDelays(f *testing.F) {
	for _, list := range []string{"10s,1m", " 1H , 0 ", "", "1s,,2s", "-1s", "169h", strings.Repeat("1s,", 10) + "1s"} {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		var parsed, again delays
		if parsed.UnmarshalText([]byte(list)) != nil {
			return
		}
		require.Len(t, parsed, strings.Count(list, ",")+1)
		require.LessOrEqual(t, len(parsed), 10)
		var items []string
		for _, delay := range parsed {
			require.True(t, delay >= 0 && delay <= 7*24*time.Hour, delay)
			items = append(items, delay.String())
		}
		require.NoError(t, again.UnmarshalText([]byte(strings.Join(items, " , "))))
		require.Equal(t, parsed, again)
	})
}
