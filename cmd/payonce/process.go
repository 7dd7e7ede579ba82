package main

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"os"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/telemetry"
)

// flushTimeout bounds sending the last traces at exit.
const flushTimeout = 5 * time.Second

// processFlags are those of every long-running command.
type processFlags struct {
	HTTP      httpserve.Config `embed:"" group:"HTTP"`
	Telemetry telemetry.Config `embed:"" group:"Logs and traces"`
	Pprof     bool             `group:"Logs and traces" help:"Serve Go's profiles to operators under /debug/pprof/."`
	Logs      logsFlags        `embed:""`
}

// service is what each package under services/ makes.
type service interface {
	Mount(*httpserve.Server)
	Run(context.Context) error
}

// process is what the services in one process share.
type process struct {
	log     *slog.Logger
	metrics *prometheus.Registry
	server  *httpserve.Server

	tasks    []func(context.Context) error
	cleanups []func()
}

// serve runs the services that wire adds, until the context ends.
func (f processFlags) serve(ctx context.Context, command, defaultListen string, wire func(*process) error) error {
	p, err := f.start(ctx, command, defaultListen, os.Stderr)
	if err != nil {
		return err
	}
	defer p.close()
	if err := wire(p); err != nil {
		return err
	}
	return p.run(ctx)
}

func (f processFlags) start(ctx context.Context, command, defaultListen string, logs io.Writer) (*process, error) {
	p := &process{log: telemetry.NewLogger(f.Telemetry, logs), metrics: prometheus.NewRegistry()}
	if err := f.shipLogs(p, command); err != nil {
		return nil, err
	}
	slog.SetDefault(p.log) // for libraries
	p.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	stopTracing, err := telemetry.StartTracing(ctx, f.Telemetry, name+"-"+command)
	if err != nil {
		return nil, err
	}
	p.onClose(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := stopTracing(ctx); err != nil {
			p.log.Warn("the last traces were not sent", "error", err)
		}
	})

	f.HTTP.Listen = cmp.Or(f.HTTP.Listen, defaultListen)
	p.server = httpserve.New(f.HTTP, p.log, p.metrics)
	if f.Pprof {
		p.server.Handle(httpserve.Operator, "GET /debug/pprof/", http.HandlerFunc(pprof.Index))
		p.server.Handle(httpserve.Operator, "GET /debug/pprof/profile", http.HandlerFunc(pprof.Profile))
	}
	return p, nil
}

func (p *process) add(s service) {
	s.Mount(p.server)
	p.tasks = append(p.tasks, s.Run)
}

// run returns once every service has finished what it had in flight.
func (p *process) run(ctx context.Context) error {
	if err := p.server.Listen(); err != nil {
		return err
	}
	p.log.Info("listening", "address", p.server.Addr())

	group, ctx := errgroup.WithContext(ctx)
	for _, task := range append(p.tasks, p.server.Serve) {
		group.Go(func() error { return task(ctx) })
	}
	return group.Wait()
}

// background runs a task from now until close, for something that the services
// need while they start and while they finish.
func (p *process) background(task func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := task(ctx); err != nil {
			p.log.Error("a background task failed", "error", err)
		}
	}()
	p.onClose(func() {
		cancel()
		<-done
	})
}

func (p *process) onClose(cleanup func()) { p.cleanups = append(p.cleanups, cleanup) }

func (p *process) close() {
	for _, cleanup := range slices.Backward(p.cleanups) {
		cleanup()
	}
}
