package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
)

// StartOwnKafka starts one Apache Kafka broker with these properties and variables, until the test ends. It returns the
// addresses of the listeners CLIENT and BROKER. Where tests run on the embedded broker, it skips the test with the reason why.
func StartOwnKafka(t *testing.T, why, properties string, variables ...string) (client, broker string) {
	t.Helper()
	if !testenv.RealKafka() {
		require.Empty(t, os.Getenv("PAYONCE_TEST_REQUIRE_REAL"), "PAYONCE_TEST_BROKERS is not set")
		t.Skip("needs Apache Kafka: " + why)
	}
	var port int
	testenv.Eventually(t, "nine free ports", func() bool {
		port = 15_500 + rand.IntN(3_000)
		for n := range 9 {
			if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+n)); err != nil || listener.Close() != nil {
				return false
			}
		}
		return true
	})
	settings := filepath.Join(t.TempDir(), "broker.properties")
	require.NoError(t, os.WriteFile(settings, []byte(properties), 0o600))
	env := slices.Concat(os.Environ(), variables, []string{
		"PARTS_DIR=" + t.TempDir(), "PARTS_BROKERS=1", fmt.Sprint("PARTS_KAFKA_PORT=", port), "PARTS_ADVERTISED_PORT=", "PARTS_KAFKA_SETTINGS=" + settings,
	})
	testenv.CleanPartsAtEnd(t, env)
	require.NoError(t, testenv.RunParts(env, "start", "kafka"))
	return fmt.Sprint("127.0.0.1:", port), fmt.Sprint("127.0.0.1:", port+3)
}
