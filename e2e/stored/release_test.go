package stored

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

const root = "../.."

// releasedBinary is the path of the first release's binary, which is built once from git's history.
// It skips a test that has no such history, or no real Kafka and PostgreSQL to upgrade on.
func releasedBinary(t *testing.T) string {
	t.Helper()
	notFound := child.FindFirstRelease(root)
	if errors.Is(notFound, child.ErrRenamed) {
		t.Skip(notFound)
	}
	missing := t.Skip
	if os.Getenv("PAYONCE_TEST_REQUIRE_REAL") != "" {
		missing = t.Fatal
	}
	if !testenv.RealKafka() || !testenv.RealDatabase() {
		missing("two releases run side by side only on real parts: set PAYONCE_TEST_BROKERS and PAYONCE_TEST_DATABASE")
	}
	if notFound != nil {
		missing(notFound)
	}
	path, err := buildRelease()
	require.NoError(t, err)
	return path
}

var buildRelease = sync.OnceValues(func() (string, error) { return child.BuildFirstRelease(context.Background(), root) })
