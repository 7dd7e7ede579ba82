package rig

import (
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/child"
	"example.com/payonce/internal/testenv"
)

// Process is one run of the binary. It is killed when its test ends. The test fails if it
// panicked or raced, and a test that fails shows the end of its output.
type Process struct {
	t      testing.TB
	env    []string
	args   []string
	cmd    *exec.Cmd
	output output
	exited chan struct{}
}

// Exec starts the binary with these PAYONCE_* variables and none of the developer's own.
func Exec(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	p := &Process{t: t, env: env, args: args, cmd: exec.Command(Binary(t), args...), exited: make(chan struct{})}
	p.cmd.Env = slices.Concat(child.EnvironWithout("PAYONCE_"), []string{"TMPDIR=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}, env)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = &p.output, &p.output, child.Attributes()
	require.NoError(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // Wait reports the exit status
		close(p.exited)
	}()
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

var (
	crash = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE)`)
	// A service logs its address, and the demo prints it.
	address = regexp.MustCompile(`(?:msg=listening address=|Orders +http://)\S*:(\d+)[\s/]`)
)

// Again starts the same command as a new process, which may get another port.
func (p *Process) Again() *Process {
	p.t.Helper()
	return Exec(p.t, p.env, p.args...)
}

// Output is its standard output and standard error so far.
func (p *Process) Output() string { return p.output.String() }

// URL waits until the process listens, and says where.
func (p *Process) URL() string {
	p.t.Helper()
	var match []string
	p.await("to listen", func() bool {
		match = address.FindStringSubmatch(p.Output())
		return match != nil
	})
	return "http://127.0.0.1:" + match[1]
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
	p.await("to be ready", p.Ready)
	return p
}

func (p *Process) await(what string, condition func() bool) {
	p.t.Helper()
	testenv.Eventually(p.t, "payonce "+p.args[0]+" "+what, func() bool {
		ended := p.Exited()
		if condition() {
			return true
		}
		require.False(p.t, ended, "payonce %s ended:\n%s", p.args[0], p.Output())
		return false
	})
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
	p.await(fmt.Sprint("to show ", name, labels, " of at least ", atLeast), func() bool {
		if p.Metric(name, labels...) >= float64(atLeast) {
			return true
		}
		time.Sleep(100 * time.Millisecond) // a scrape is dear
		return false
	})
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns the exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(testenv.Patience):
		p.t.Fatalf("payonce %s did not end", p.args[0])
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill is kill -9.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

// Terminate sends SIGTERM and returns at once.
func (p *Process) Terminate() { require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGTERM)) }

// Stop sends SIGTERM and demands a clean exit.
func (p *Process) Stop() {
	p.t.Helper()
	p.Terminate()
	assert.Zero(p.t, p.Wait(), "exit status of payonce %s after SIGTERM", p.args[0])
}

// Pause freezes the process, as a long garbage collection or a migrating machine would.
func (p *Process) Pause() {
	require.NoError(p.t, child.Freeze(p.cmd.Process))
	require.NoError(p.t, child.AwaitFrozen(p.cmd.Process))
}

// Resume wakes a paused process.
func (p *Process) Resume() { require.NoError(p.t, child.Thaw(p.cmd.Process)) }

type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}
