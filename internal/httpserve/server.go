// Package httpserve is the HTTP server that every service mounts its routes on.
//
// It guarantees that a route meant for clients or operators is never served
// beyond loopback without its key, that a web page on another site can neither
// call nor read any route, that slow or stalled clients can neither exhaust its
// memory nor keep others out, and that a request in progress at shutdown is given
// time to finish. Its refusals are application/problem+json.
package httpserve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	readHeaderTimeout = 10 * time.Second
	readTimeout       = 30 * time.Second
	writeTimeout      = 2 * time.Minute // a stream extends its own with http.ResponseController
	idleTimeout       = 2 * time.Minute // longer than Go clients keep a connection, so they close first
	shutdownGrace     = 15 * time.Second
	maxScrapes        = 4
)

// Server routes requests to services and serves /healthz, /readyz and /metrics.
// Routes and ready checks may be added at any time, even while it serves.
type Server struct {
	*core
	prefix    string
	bodyLimit int
}

// core is what a Server shares with the views that Under makes of it.
type core struct {
	cfg    Config
	log    *slog.Logger
	mux    *http.ServeMux
	guard  *guard
	ready  readiness
	budget *budget

	mu       sync.Mutex
	listener *net.TCPListener
	mounted  map[Access]bool
}

// New returns a Server with only the probes and /metrics mounted.
func New(cfg Config, log *slog.Logger, metrics prometheus.Gatherer) *Server {
	s := &Server{bodyLimit: maxBodyBytes, core: &core{
		cfg:     cfg,
		log:     log,
		mux:     http.NewServeMux(),
		guard:   newGuard(cfg),
		ready:   readiness{log: log, timeout: readyTimeout},
		budget:  newBudget(int64(cmp.Or(cfg.MemoryMiB, defaultMemoryMiB))<<20, log),
		mounted: map[Access]bool{},
	}}
	s.Handle(probe, "GET /healthz", http.HandlerFunc(serveHealth))
	s.Handle(probe, "GET /readyz", &s.ready)
	if metrics != nil {
		// One failing collector must not blind the dashboards during an outage.
		s.Handle(probe, "GET /metrics", Throttle(maxScrapes, promhttp.HandlerFor(metrics, promhttp.HandlerOpts{
			ErrorHandling: promhttp.ContinueOnError,
			ErrorLog:      slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		})))
	}
	return s
}

// Handle mounts h at an http.ServeMux pattern, for the callers that access admits.
// It is called only once the whole body has arrived.
func (s *Server) Handle(access Access, pattern string, h http.Handler) {
	if s.prefix != "" {
		path := max(strings.IndexByte(pattern, '/'), 0)
		pattern = pattern[:path] + s.prefix + pattern[path:]
		h = http.StripPrefix(s.prefix, h)
	}
	s.mu.Lock()
	s.mounted[access] = true
	s.mu.Unlock()

	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.(*response).routed = true // the mux is reached only through ServeHTTP
		if p := s.guard.check(access, r); p != nil {
			WriteProblem(w, *p)
			return
		}
		serveWhole(w, r, h, s.bodyLimit, access == probe)
	})
}

// Under returns a view of the same server whose routes are mounted below
// prefix. Their handlers see paths without it.
func (s *Server) Under(prefix string) *Server {
	return &Server{core: s.core, prefix: s.prefix + strings.TrimSuffix(prefix, "/"), bodyLimit: s.bodyLimit}
}

// WithBodyLimit returns a view of the same server whose routes take bodies of
// up to limit bytes, in place of 64 KiB.
func (s *Server) WithBodyLimit(limit int) *Server {
	s.budget.makeRoomFor(limit)
	return &Server{core: s.core, prefix: s.prefix, bodyLimit: limit}
}

// AddReadyCheck makes /readyz fail, naming name, while check returns an error.
// The error itself goes only to the log.
func (s *Server) AddReadyCheck(name string, check func(context.Context) error) {
	s.ready.add(name, check)
}

// ServeHTTP routes one request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	res := newResponse(w)
	defer res.recoverPanic(s.log, r)
	r.Trailer = nil // no route reads trailers, and a few kilobytes of their names make a large map
	if p := checkHead(r); p != nil {
		res.Header().Set("Connection", "close")
		WriteProblem(res, *p)
		return
	}
	s.mux.ServeHTTP(res, r)
}

// Listen opens the port, unless it is open already. It refuses an address
// beyond loopback while a mounted route lacks its key.
func (s *Server) Listen() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		return s.requireKeys()
	}
	if err := s.cfg.Validate(); err != nil {
		return err
	}
	address := s.cfg.Listen
	if address == "" {
		address = "127.0.0.1:0"
	}
	addr, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return fmt.Errorf("cannot listen on %s, check --listen: %w", address, err)
	}
	s.guard.exposed.Store(!addr.IP.IsLoopback())
	if err := s.requireKeys(); err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return fmt.Errorf("cannot listen on %s, choose another address with --listen: %w", address, err)
	}
	s.listener = listener
	return nil
}

func (s *Server) requireKeys() error {
	if !s.guard.exposed.Load() {
		return nil
	}
	var missing []string
	for _, access := range []Access{Client, Operator} {
		if key, flag := s.cfg.keyFor(access); s.mounted[access] && key == "" {
			missing = append(missing, flag)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("--listen %s is reachable from other machines: set %s, or listen on 127.0.0.1",
		s.cfg.Listen, strings.Join(missing, " and "))
}

// Addr is the host and port in use after Listen, and the configured one before.
func (s *Server) Addr() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener == nil {
		return s.cfg.Listen
	}
	return s.listener.Addr().String()
}

// Serve answers requests until ctx ends, lets those in progress finish, and
// returns nil. It calls Listen first.
func (s *Server) Serve(ctx context.Context) error {
	if err := s.Listen(); err != nil {
		if s.listener != nil {
			_ = s.listener.Close()
		}
		return err
	}
	srv := &http.Server{
		Handler:           s,
		ReadHeaderTimeout: readHeaderTimeout,
		ReadTimeout:       readTimeout,
		WriteTimeout:      writeTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		ConnState:         trackConn,
		ConnContext:       withConn,
	}
	srv.RegisterOnShutdown(s.budget.closeUnused)

	served := make(chan error, 1)
	go func() { served <- srv.Serve(budgetListener{s.listener, s.budget}) }()
	select {
	case err := <-served:
		return errors.Join(fmt.Errorf("serve HTTP: %w", err), srv.Close())
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if err := srv.Shutdown(grace); err != nil {
		s.log.Warn("cutting off requests that outlasted shutdown", "grace", shutdownGrace)
		_ = srv.Close()
	}
	<-served
	return nil
}
