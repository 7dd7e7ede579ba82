package kafkaclient

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The watchdog ends transactions of the ids that it owns, so it must know ours and claim no other.
func FuzzTransactionalID(f *testing.F) {
	f.Add("shop.", "payment", "", "other.payment-ABCDEFGHIJKL")
	f.Add("", "payment-retry-0", "boot", "gateway-ABCDEFGHIJKLMNOPQRSTUVWXYZ-7")
	f.Fuzz(func(t *testing.T, prefix, group, bootID, foreign string) {
		c := Cluster{Prefix: prefix, BootID: bootID, groups: []string{prefix + group}}
		ours := c.Prefix + group + "-ABCDEFGHIJ27"
		if bootID != "" {
			ours += "-" + bootID
		}
		require.True(t, c.owns(ours))
		require.Equal(t, c.Prefix+group, c.groupOf(ours))

		name, random := c.parseID(foreign)
		require.Contains(t, foreign, name)
		if c.owns(foreign) {
			require.True(t, strings.HasPrefix(foreign, prefix))
			require.True(t, random || name == group)
		}
	})
}
