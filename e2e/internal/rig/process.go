package rig

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

// Process is one run of the binary. It is killed when its test ends. The test fails if it
// panicked or raced, and a test that fails shows the end of its output.
type Process struct {
	t     testing.TB
	env   []string
	args  []string
	child *child.Process
}

// Exec starts the binary with these PAYONCE_* variables and none of the developer's own.
func Exec(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	return ExecProgram(t, Binary(t), env, args...)
}

// ExecProgram is Exec for another binary, such as a released one.
func ExecProgram(t testing.TB, program string, env []string, args ...string) *Process {
	t.Helper()
	started, err := child.Start(child.Command{
		Program: program, Args: args,
		Env: slices.Concat(child.EnvironWithout("PAYONCE_"), []string{"TMPDIR=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}, env),
	})
	require.NoError(t, err)
	p := &Process{t: t, env: env, args: args, child: started}
	t.Cleanup(func() {
		p.Kill()
		out := p.Output()
		if at := crash.FindStringIndex(out); at != nil {
			t.Errorf("payonce %s crashed:\n%.6000s", args[0], out[at[0]:])
		} else if t.Failed() {
			t.Logf("output of payonce %s:\n%s", strings.Join(args, " "), out[max(0, len(out)-3000):])
		}
	})
	return p
}

var crash = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE)`)

// Again starts the same command as a new process, which may get another port.
func (p *Process) Again() *Process {
	p.t.Helper()
	return Exec(p.t, p.env, p.args...)
}

// Output is its standard output and standard error so far.
func (p *Process) Output() string { return p.child.Output() }

// URL waits until the process listens, and says where.
func (p *Process) URL() string {
	p.t.Helper()
	var url string
	p.await("to listen", func(ctx context.Context) (err error) {
		url, err = p.child.AwaitURL(ctx)
		return err
	})
	return url
}

// Ready reports whether /readyz answers 200.
func (p *Process) Ready() bool {
	p.t.Helper()
	answer, err := Try(http.MethodGet, p.URL()+"/readyz", "")
	return err == nil && answer.Status == http.StatusOK
}

// AwaitReady waits for Ready.
func (p *Process) AwaitReady() *Process {
	p.t.Helper()
	p.await("to be ready", func(ctx context.Context) error { return p.child.AwaitOK(ctx, p.URL()+"/readyz") })
	return p
}

// await fails the test if a wait fails, or takes longer than testenv.Patience.
func (p *Process) await(what string, wait func(context.Context) error) {
	p.t.Helper()
	// Not the test's context, which has ended by the time that its clean-ups run.
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	require.NoError(p.t, wait(ctx), "waiting for payonce %s %s", p.args[0], what)
}

// Metric adds up the series of that name which have all the labels, each written as `key="value"`.
func (p *Process) Metric(name string, labels ...string) (sum float64) {
	p.t.Helper()
	for line := range strings.Lines(Call(p.t, http.MethodGet, p.URL()+"/metrics", "").Body) {
		named := strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")
		if named && !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			require.NoError(p.t, err)
			sum += value
		}
	}
	return sum
}

// AwaitMetric waits until Metric has reached a value.
func (p *Process) AwaitMetric(atLeast int, name string, labels ...string) {
	p.t.Helper()
	reached := func() bool {
		if p.Metric(name, labels...) >= float64(atLeast) {
			return true
		}
		time.Sleep(100 * time.Millisecond) // a scrape costs the process a lot of CPU
		return false
	}
	p.await(fmt.Sprint("to show ", name, labels, " of at least ", atLeast), func(ctx context.Context) error { return p.child.Await(ctx, reached) })
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool { return p.child.Exited() }

// Wait returns the exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.child.Done():
	case <-time.After(testenv.Patience):
		p.t.Fatalf("payonce %s did not end", p.args[0])
	}
	return p.child.Wait().ExitCode()
}

// Kill is kill -9.
func (p *Process) Kill() { p.child.Kill() }

// Terminate sends SIGTERM and returns at once.
func (p *Process) Terminate() { require.NoError(p.t, p.child.Terminate()) }

// Stop sends SIGTERM and demands a clean exit.
func (p *Process) Stop() {
	p.t.Helper()
	p.Terminate()
	assert.Zero(p.t, p.Wait(), "exit status of payonce %s after SIGTERM", p.args[0])
}

// Pause freezes the process, as a long garbage collection or a migrating machine would.
func (p *Process) Pause() {
	require.NoError(p.t, p.child.Freeze())
	require.NoError(p.t, p.child.AwaitFrozen())
}

// Resume wakes a paused process.
func (p *Process) Resume() { require.NoError(p.t, p.child.Thaw()) }
