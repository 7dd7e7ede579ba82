// Package mockprovider is a stateful payment provider that speaks Stripe's
// PaymentIntents API and fails on request.
//
// It promises what Stripe does and no more: one intent is charged at most once,
// and never after it was cancelled. Two intents for one order make two charges,
// and idempotency keys expire. With a data folder, everything that a caller has
// seen survives kill -9.
package mockprovider

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/payonce/internal/httpserve"
)

// sweepInterval is how often an idle provider frees expired keys. A busy one
// frees them as it goes.
const sweepInterval = 10 * time.Second

// Config holds the mock provider's settings.
type Config struct {
	Data    string        `name:"provider-data" placeholder:"DIR" help:"Folder in which the mock provider keeps its intents and charges. Without one they last until it stops."`
	Latency time.Duration `name:"provider-latency" default:"0s" help:"Time that each call to the mock provider takes, unless the latency_ms switch says otherwise."`
}

// Validate reports a setting that cannot work.
func (c Config) Validate() error {
	if c.Latency < 0 || c.Latency > maxDelay {
		return fmt.Errorf("--provider-latency is %s: use a duration from 0s to %s", c.Latency, maxDelay)
	}
	return nil
}

// Deps holds what the provider borrows. Each field may be left out.
type Deps struct {
	// Account is the id of a provider without a data folder. The default is a random one.
	Account string
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Service is the mock provider.
type Service struct {
	log      *slog.Logger
	store    *store
	index    orderIndex
	defaults faults
	faults   atomic.Pointer[faults]
	stopping chan struct{}
}

// New returns a provider holding whatever cfg.Data has recorded.
func New(_ context.Context, cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	st, err := openStore(cfg.Data, deps.Account)
	if err != nil {
		return nil, fmt.Errorf("open --provider-data: %w", err)
	}
	s := &Service{
		log:      cmp.Or(deps.Logger, slog.New(slog.DiscardHandler)),
		store:    st,
		defaults: defaultFaults(cfg.Latency),
		stopping: make(chan struct{}),
	}
	s.faults.Store(&s.defaults)
	if deps.Metrics != nil {
		charges := prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "payonce_mock_charges_total",
			Help: "Charges that the mock provider has made.",
		}, func() float64 { return float64(len(st.charged())) })
		if err := deps.Metrics.Register(charges); err != nil {
			_ = s.Close()
			return nil, fmt.Errorf("register the mock provider's metrics: %w", err)
		}
	}
	return s, nil
}

// Mount adds Stripe's routes and the /mock routes to srv. Only a change of the
// switches needs the admin key.
func (s *Service) Mount(srv *httpserve.Server) { s.mount(srv, httpserve.Public) }

// MountForOperators is Mount for a server that has an admin key. Every route
// needs that key, which takes the place of Stripe's.
func (s *Service) MountForOperators(srv *httpserve.Server) { s.mount(srv, httpserve.Operator) }

func (s *Service) mount(srv *httpserve.Server, access httpserve.Access) {
	for pattern, h := range s.stripeRoutes() {
		srv.Handle(access, pattern, s.serveStripe(h, access))
	}
	srv.Handle(access, "GET /mock/charges", http.HandlerFunc(s.getCharges))
	srv.Handle(access, "GET /mock/faults", http.HandlerFunc(s.getFaults))
	srv.Handle(httpserve.Operator, "PUT /mock/faults", http.HandlerFunc(s.putFaults))
	srv.AddReadyCheck("mock provider", func(context.Context) error { return s.store.journal.flush() })
}

// Run frees expired keys until ctx ends. From then on calls are still answered,
// without their delays, so that callers can finish what they have in flight.
func (s *Service) Run(ctx context.Context) error {
	defer close(s.stopping)
	tick := time.NewTicker(sweepInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
			s.store.expireKeys(s.faults.Load().keyTTL())
		}
	}
}

// Close releases the data folder. Call it once the HTTP server has stopped; a
// process that exits without it loses nothing.
func (s *Service) Close() error {
	return s.store.journal.close()
}

// pause ignores the caller's context on purpose: a real provider carries on
// with a request whose sender has given up.
func (s *Service) pause(d time.Duration) {
	if d <= 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-s.stopping:
	}
}
