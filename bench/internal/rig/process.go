package rig

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"example.com/payonce/internal/child"
)

const (
	startPatience = 3 * time.Minute
	stopPatience  = 30 * time.Second
)

// Process is a program that the rig started.
type Process struct {
	Address string // where it serves HTTP, if it does

	child *child.Process
	log   string
}

func (r *Rig) launch(label string, env []string, program string, args ...string) (*Process, error) {
	log := filepath.Join(r.logs, label+".log")
	_ = os.Remove(log) // an earlier invocation may have left one
	started, err := child.Start(child.Command{Program: program, Args: args, Env: append(cleanEnv(), env...), LogFile: log})
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", label, err)
	}
	return &Process{child: started, log: log}, nil
}

// Serve starts a program that takes --listen, and waits until its /readyz says yes.
func (r *Rig) Serve(ctx context.Context, label string, env []string, program string, args ...string) (*Process, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := free.Addr().String()
	_ = free.Close()

	p, err := r.launch(label, env, program, append(args, "--listen", address)...)
	if err != nil {
		return nil, err
	}
	p.Address = address
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	if err := p.child.AwaitOK(ctx, p.URL()+"/readyz"); err != nil {
		p.child.Kill()
		return nil, fmt.Errorf("wait for %s to be ready: %w", label, err)
	}
	return p, nil
}

// URL is the base of the process's routes.
func (p *Process) URL() string { return "http://" + p.Address }

func (p *Process) get(ctx context.Context, path string, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL()+path, nil)
	if err != nil {
		return err
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", path, res.Status)
	}
	return read(res.Body)
}

func (p *Process) alive() error {
	if err := p.child.CheckRunning(); err != nil {
		return fmt.Errorf("%s: %w", p.log, err)
	}
	return nil
}

// Stop lets the process finish what it has in flight.
func (p *Process) Stop() { p.child.Stop(stopPatience) }
