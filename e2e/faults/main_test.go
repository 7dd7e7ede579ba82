package faults

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

var (
	partsFlag      = flag.String("parts", "real", "real (needs Java, Maven and PostgreSQL) or embedded")
	seedFlag       = flag.Uint64("seed", 1, "chooses the faults and the orders")
	durationFlag   = flag.Duration("duration", 2*time.Minute, "how long the seeded faults go on; starting, -recovery and draining come on top")
	rateFlag       = flag.Int("rate", 170, "orders a second")
	partitionsFlag = flag.Int("partitions", 12, "partitions of each topic; three brokers on a small machine need much less CPU for fewer")
	quietFlag      = flag.Duration("quiet", fullPace.quiet, "the pause after each minute of faults")
	timedFlag      = flag.Bool("timed", true, "judge promise 5, which needs a machine that does nothing else")
	recoveryFlag   = flag.Bool("recovery", true, "first time the recovery from one kill of each service, which takes most of a minute")
	delaysFlag     = flag.String("retry-delays", "10s,1m", "the services' --retry-delays; shorter ones shorten the drain")
	killsFlag      = flag.Int("kills", 3, "how often TestLoneBrokerIsKilled kills it; it goes on until a marker has been skipped")
	lossesFlag     = flag.Int("losses", 5, "how often TestLosses takes a store back in time; five are one of each kind")
	levelFlag      = flag.Int("transaction-version", 2, "the real brokers' transaction.version; 0 behaves like Kafka 3")
	reportFlag     = flag.String("report", "", "folder for the report and the logs, from the repository's root (default: a temporary one, kept on failure)")
)

var binaries string // a folder

func TestMain(m *testing.M) {
	// This is for the staged accidents, which each send a few orders and then wait for timeouts. A run under load is never parallel.
	testenv.RaiseParallelism(6)
	var err error
	if binaries, err = os.MkdirTemp("", "payonce-binaries-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(binaries)
	m.Run()
}

var interrupted = sync.OnceValue(func() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
})

// begin returns a context that ends on Ctrl-C, and shortly before `go test` would time out. Either
// would otherwise skip the clean-up, and leave brokers running.
func begin(t *testing.T) context.Context {
	if runtime.GOOS == "windows" {
		t.Skip("needs SIGSTOP and SIGTERM")
	}
	ctx := interrupted()
	require.NoError(t, ctx.Err(), "interrupted")
	if deadline, ok := t.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-15*time.Second))
		t.Cleanup(cancel)
	}
	return ctx
}

func skipUnlessAsked(t *testing.T) {
	asked := os.Getenv("PAYONCE_TEST_REQUIRE_REAL") != ""
	flag.Visit(func(f *flag.Flag) { asked = asked || !strings.Contains(f.Name, ".") })
	if !asked {
		t.Skip("takes minutes and starts real Kafka and PostgreSQL: ask for it with `-args -parts real`, or PAYONCE_TEST_REQUIRE_REAL=1")
	}
}

func startParts(t *testing.T, brokers int, logs string) *parts {
	require.Contains(t, []string{"real", "embedded"}, *partsFlag, "-parts")
	if *partsFlag == "embedded" {
		return startEmbeddedParts(t)
	}
	return startRealParts(t, "all", brokers, logs, fmt.Sprint("PARTS_KAFKA_FEATURE=transaction.version=", *levelFlag))
}

// folder returns where a test writes: sub under -report, or a temporary folder that outlives a failure.
func folder(t *testing.T, sub string) string {
	dir := *reportFlag
	switch {
	case dir == "":
		var err error
		dir, err = os.MkdirTemp("", "payonce-faults-")
		require.NoError(t, err)
		t.Cleanup(func() {
			if t.Failed() {
				t.Log("the logs are in", dir)
			} else {
				_ = os.RemoveAll(dir)
			}
		})
	case !filepath.IsAbs(dir):
		dir = filepath.Join(repository, dir)
	}
	dir = filepath.Join(dir, sub)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "logs"), 0o755))
	return dir
}

var buildSound = sync.OnceValues(func() (string, error) {
	build := child.Build{Package: child.Payonce, Output: filepath.Join(binaries, "payonce")}
	return build.Output, build.RunCached(context.Background())
})

func soundBinary(t *testing.T) string {
	binary, err := buildSound()
	require.NoError(t, err)
	return binary
}

// replaceOnce returns a file's path, and its content with a snippet replaced.
func replaceOnce(t *testing.T, file, snippet, replacement string) (path, content string) {
	path, err := filepath.Abs(filepath.Join(repository, file))
	require.NoError(t, err)
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), snippet), "%s must hold this exactly once; if the code has moved, update the test:\n%s", file, snippet)
	return path, strings.Replace(string(source), snippet, replacement, 1)
}

// brokenBinary builds the product with one snippet of one file replaced. The file itself stays as it is.
func brokenBinary(t *testing.T, file, snippet, replacement string) string {
	path, content := replaceOnce(t, file, snippet, replacement)
	dir := t.TempDir()
	changed, overlay := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(changed, []byte(content), 0o644))
	replace, err := json.Marshal(map[string]any{"Replace": map[string]string{path: changed}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replace, 0o644))
	build := child.Build{Package: child.Payonce, Output: filepath.Join(dir, "payonce"), Flags: []string{"-ldflags=-s -w", "-overlay", overlay}}
	require.NoError(t, build.Run(t.Context()))
	return build.Output
}
