// Package rig runs the real binary for the tests in e2e, and looks at it only as a user can:
// over HTTP, in the provider's list of charges, and on the topics.
//
// It runs on embedded parts, or on real Kafka and PostgreSQL: see package testenv.
package rig

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

// parallelTests keeps about one core busy, and leaves the other to the packages that run beside this one.
const parallelTests = 6

var (
	workDir string
	suite   = &suiteTB{}
)

// Main is the suite's TestMain. The settings are for the Shared pipeline.
func Main(m *testing.M, settings ...string) int {
	shared.settings = settings
	testenv.RaiseParallelism(parallelTests)

	var err error
	if workDir, err = os.MkdirTemp("", "payonce-e2e-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(workDir)

	status := m.Run()
	if !suite.finish(status != 0) {
		return 1
	}
	return status
}

// AtExit has f run after the last test.
func AtExit(f func()) { suite.Cleanup(f) }

// Binary is the path of payonce, built once, with the race detector if the tests have it.
func Binary(t testing.TB) string {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("the suite stops and pauses processes with Unix signals")
	}
	path, err := build()
	require.NoError(t, err)
	return path
}

var build = sync.OnceValues(func() (string, error) {
	build := child.Build{Package: child.Payonce, Output: filepath.Join(workDir, "payonce")}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		build.Flags = append(build.Flags, "-race")
	}
	return build.Output, build.RunCached(context.Background())
})

var shared struct {
	sync.Once
	settings []string
	pipeline *Pipeline
}

// Shared is one running pipeline for all the tests that look only at their own
// orders, and leave its processes and the provider's switches alone.
func Shared(t testing.TB) *Pipeline {
	t.Helper()
	Binary(t)
	shared.Do(func() {
		suite.TB = t
		shared.pipeline = Start(suite, shared.settings...)
	})
	require.NotNil(t, shared.pipeline, "the shared pipeline did not start")
	return shared.pipeline.For(t)
}

// suiteTB owns what outlives the test that first asked for it.
type suiteTB struct {
	testing.TB
	mu                sync.Mutex // for cleanups
	cleanups          []func()
	finishing, failed bool
}

func (s *suiteTB) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *suiteTB) Context() context.Context { return context.Background() }
func (s *suiteTB) Failed() bool             { return s.failed }

func (s *suiteTB) Logf(format string, args ...any) { fmt.Printf(format+"\n", args...) }

func (s *suiteTB) Errorf(format string, args ...any) {
	s.failed = true
	s.Logf("the shared pipeline: "+format, args...)
}

func (s *suiteTB) FailNow() {
	if !s.finishing {
		s.TB.FailNow()
	}
}

func (s *suiteTB) TempDir() string {
	dir, err := os.MkdirTemp(workDir, "")
	require.NoError(s, err)
	return dir
}

// finish cleans up, and reports whether all went well.
func (s *suiteTB) finish(testsFailed bool) bool {
	s.finishing, s.failed = true, s.failed || testsFailed
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	return !s.failed
}
