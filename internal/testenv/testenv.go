// Package testenv gives each test parts of its own: embedded ones, or a corner
// of real Kafka and PostgreSQL when PAYONCE_TEST_BROKERS and
// PAYONCE_TEST_DATABASE name them (see scripts/parts.sh).
package testenv

import (
	"crypto/rand"
	"flag"
	"log/slog"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/embedded"
)

// Patience is how long a test waits for something that should happen. It is
// long because only a failing test uses it up.
const Patience = 90 * time.Second

// Eventually waits until the condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; !condition(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up after %s waiting for: %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// Logger writes to the test's output.
func Logger(t testing.TB) *slog.Logger {
	return slog.New(slog.NewTextHandler(t.Output(), nil))
}

// Defaults is a configuration with the defaults of its flags.
func Defaults[T any](t testing.TB) T {
	t.Helper()
	var config T
	require.NoError(t, kong.ApplyDefaults(&config))
	return config
}

// RegistryURL starts an empty schema registry.
func RegistryURL(t testing.TB) string {
	t.Helper()
	registry, err := embedded.NewRegistry("")
	require.NoError(t, err)
	server := httptest.NewServer(registry)
	t.Cleanup(server.Close)
	return server.URL
}

func uniqueName() string { return "test" + strings.ToLower(rand.Text()[:10]) }

// RaiseParallelism lets n of a package's tests run at once, unless the command line says otherwise. Call it in
// TestMain. go test's own default is one test a core, which is too few for tests that mostly wait.
func RaiseParallelism(n int) {
	given := false
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == "test.parallel" })
	if !given { // if the flags are parsed after this, they override it
		_ = flag.Set("test.parallel", strconv.Itoa(n))
	}
}
