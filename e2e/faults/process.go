package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"example.com/payonce/internal/child"
)

// shutdownLimit is how long a process may take over SIGTERM, whatever is broken around it.
const shutdownLimit = 90 * time.Second

var (
	errKilled  = errors.New("killed")
	errStopped = errors.New("asked to stop")
)

// process is one instance of a service, with a supervisor like a container runtime's. A service
// may refuse to start while Kafka or the database is down, and is then started again. Once it has
// come up it must survive every fault, so the run fails if it ends by itself.
type process struct {
	name    string
	addr    string
	command child.Command
	trouble func(format string, args ...any)

	mu      sync.Mutex
	end     context.CancelCauseFunc // nil while it is not meant to run
	ended   chan struct{}
	current atomic.Pointer[child.Process]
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
				p.trouble("%s %v: see %s", p.name, err, p.command.LogFile)
			}
			sleep(ctx, time.Second)
		}
	}()
}

// runOnce returns when the process has ended. An error says what was wrong with how it did.
func (p *process) runOnce(ctx context.Context) error {
	running, err := child.Start(p.command)
	if err != nil {
		return err
	}
	p.current.Store(running)
	cameUp := make(chan bool)
	go func() { cameUp <- running.AwaitOK(context.Background(), p.url()+"/healthz") == nil }()

	select {
	case <-running.Done():
	case <-ctx.Done():
		if errors.Is(context.Cause(ctx), errStopped) {
			running.Stop(shutdownLimit)
		} else {
			running.Kill()
		}
	}
	state, wasUp := running.Wait(), <-cameUp
	p.current.Store(nil)
	p.cpu.Add(int64(state.UserTime() + state.SystemTime()))
	p.logEnd(state)

	switch {
	case wasUp && ctx.Err() == nil:
		return fmt.Errorf("ended by itself (%s)", state)
	case wasUp && errors.Is(context.Cause(ctx), errStopped) && !state.Success():
		return fmt.Errorf("did not shut down cleanly on SIGTERM (%s)", state)
	}
	return nil
}

// logEnd marks where one run ends in the log that all runs of the instance share.
func (p *process) logEnd(state *os.ProcessState) {
	if log, err := os.OpenFile(p.command.LogFile, os.O_WRONLY|os.O_APPEND, 0); err == nil {
		defer log.Close()
		fmt.Fprintf(log, "--- %s: %s\n", time.Now().UTC().Format("15:04:05.000"), state)
	}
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
	if frozen == nil || frozen.Freeze() != nil {
		return errMissed
	}
	sleep(ctx, d)
	return frozen.Thaw()
}

// awaitReady waits through any restarts until /readyz answers 200.
func (p *process) awaitReady(ctx context.Context) error {
	var err error
	for ; ctx.Err() == nil; sleep(ctx, 100*time.Millisecond) {
		if err = call(ctx, http.MethodGet, p.url()+"/readyz", nil, nil); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%s is not ready: see %s: %w", p.name, p.command.LogFile, errors.Join(err, ctx.Err()))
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
