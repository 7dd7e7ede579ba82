// Package child builds and runs other programs for the tests and the benchmark. The payonce
// binary does not use it.
//
// On Linux a child dies with its parent, so a test that is killed leaves nothing running.
package child

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Command says what to start.
type Command struct {
	Program string
	Args    []string
	// Env is the child's whole environment. Nil means the parent's.
	Env []string
	// LogFile, if set, has the child's output appended to it. Otherwise the output is kept in memory.
	LogFile string
}

// Process is one run of a program. It is safe for concurrent use.
type Process struct {
	cmd    *exec.Cmd
	output fmt.Stringer
	done   chan struct{}
}

// Start returns as soon as the program runs. The caller must end it with Kill or Stop.
func Start(c Command) (*Process, error) {
	cmd := exec.Command(c.Program, c.Args...)
	cmd.Env, cmd.SysProcAttr = c.Env, Attributes()
	p := &Process{cmd: cmd, done: make(chan struct{})}
	if c.LogFile == "" {
		buffer := &outputBuffer{}
		cmd.Stdout, cmd.Stderr, p.output = buffer, buffer, buffer
	} else {
		// The child writes to the file itself, so that its logging costs the parent nothing.
		file, err := os.OpenFile(c.LogFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		before, err := file.Stat()
		if err != nil {
			return nil, err
		}
		cmd.Stdout, cmd.Stderr, p.output = file, file, outputFile{path: c.LogFile, from: before.Size()}
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // Process.Wait reports how it ended
		close(p.done)
	}()
	return p, nil
}

// Pid is the operating system's id for the process.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Output is its standard output and standard error so far.
func (p *Process) Output() string { return p.output.String() }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end, and says how it did.
func (p *Process) Wait() *os.ProcessState {
	<-p.done
	return p.cmd.ProcessState
}

// CheckRunning returns nil while the process runs, and afterwards how it ended, with its last output.
func (p *Process) CheckRunning() error {
	if !p.Exited() {
		return nil
	}
	output := p.Output()
	return fmt.Errorf("the process ended (%s), and its output ends with:\n%s", p.Wait(), output[max(0, len(output)-3000):])
}

// Kill is kill -9. It returns once the process has ended.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.done
}

// Terminate sends SIGTERM and returns at once.
func (p *Process) Terminate() error { return p.cmd.Process.Signal(syscall.SIGTERM) }

// Stop does what a container runtime does: it sends SIGTERM, and kills a process that has not
// ended after the grace period. It returns once the process has ended.
func (p *Process) Stop(grace time.Duration) {
	_ = p.Terminate() // it may have ended already
	select {
	case <-p.done:
	case <-time.After(grace):
		p.Kill()
	}
}
