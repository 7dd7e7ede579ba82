package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"example.com/payonce/e2e/internal/child"
)

// shutdownLimit is how long a process may take over SIGTERM, whatever is broken around it.
const shutdownLimit = 90 * time.Second

var (
	errKilled  = errors.New("killed")
	errStopped = errors.New("asked to stop")
)

// process is one instance of a service, with a supervisor like a container runtime's. A service
// may refuse to start while a part is away, and is then started again. One that has come up must
// ride out everything, so its ending by itself is trouble.
type process struct {
	name    string
	addr    string
	argv    []string
	env     []string
	log     string
	trouble func(format string, args ...any)

	mu      sync.Mutex
	end     context.CancelCauseFunc // nil while it is not meant to run
	ended   chan struct{}
	current atomic.Pointer[os.Process]
	cpu     atomic.Int64
}

func (p *process) url() string { return "http://" + p.addr }

// start returns at once. It does nothing to a process that is meant to run already.
func (p *process) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.end != nil {
		return
	}
	ctx, end := context.WithCancelCause(context.Background())
	ended := make(chan struct{})
	p.end, p.ended = end, ended
	go func() {
		defer close(ended)
		for ctx.Err() == nil {
			if err := p.runOnce(ctx); err != nil {
				p.trouble("%s %v: see %s", p.name, err, p.log)
			}
			sleep(ctx, time.Second)
		}
	}()
}

func (p *process) runOnce(ctx context.Context) error {
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, p.argv[0], p.argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p.env, log, log, child.Attributes()
	cmd.WaitDelay = shutdownLimit
	cmd.Cancel = func() error {
		if errors.Is(context.Cause(ctx), errStopped) {
			return cmd.Process.Signal(syscall.SIGTERM)
		}
		return cmd.Process.Kill()
	}
	if err := cmd.Start(); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	p.current.Store(cmd.Process)

	life, died := context.WithCancel(context.Background())
	cameUp := make(chan bool)
	go func() { cameUp <- p.await(life, "/healthz") == nil }()
	_ = cmd.Wait()
	died()
	state, wasUp := cmd.ProcessState, <-cameUp
	p.current.Store(nil)
	p.cpu.Add(int64(state.UserTime() + state.SystemTime()))
	fmt.Fprintf(log, "--- %s: %s\n", time.Now().UTC().Format("15:04:05.000"), state)

	switch {
	case wasUp && ctx.Err() == nil:
		return fmt.Errorf("ended by itself (%s)", state)
	case wasUp && errors.Is(context.Cause(ctx), errStopped) && !state.Success():
		return fmt.Errorf("did not shut down cleanly on SIGTERM (%s)", state)
	}
	return nil
}

func (p *process) kill() { p.finish(errKilled) }
func (p *process) stop() { p.finish(errStopped) }

func (p *process) finish(how error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.end != nil {
		p.end(how)
		<-p.ended
		p.end = nil
	}
}

// pause freezes the process for d, as a long garbage collection or a migrating machine would.
func (p *process) pause(ctx context.Context, d time.Duration) error {
	frozen := p.current.Load()
	if frozen == nil || child.Freeze(frozen) != nil {
		return errMissed
	}
	sleep(ctx, d)
	return child.Thaw(frozen)
}

// await waits until a probe answers 200.
func (p *process) await(ctx context.Context, probe string) error {
	var err error
	for ; ctx.Err() == nil; sleep(ctx, 100*time.Millisecond) {
		if err = call(ctx, http.MethodGet, p.url()+probe, nil, nil); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%s is not ready: see %s: %w", p.name, p.log, errors.Join(err, ctx.Err()))
}

// sleep reports whether the whole time passed.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
