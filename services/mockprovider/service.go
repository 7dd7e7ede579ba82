// Package mockprovider is a stateful payment provider that speaks Stripe's
// API for payments, refunds and disputes, sends its webhooks, and fails on request.
//
// It promises what Stripe does and no more: one intent is charged at most once,
// and never after it was cancelled. Two intents for one order make two charges,
// and idempotency keys expire. With a data folder, everything that a caller has
// seen survives kill -9.
package mockprovider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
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
	Data      string        `name:"provider-data" placeholder:"DIR" help:"Folder in which the mock provider keeps its intents and charges. Without one they last until it stops."`
	Latency   time.Duration `name:"provider-latency" default:"0s" help:"Time that each call to the mock provider takes, unless the latency_ms switch says otherwise."`
	PublicURL string        `name:"provider-public-url" placeholder:"URL" help:"Where a customer's browser reaches the mock provider, for its 3-D Secure page. Default: the demo's address, or the one that the confirm was sent to."`

	// WebhookURL is where events are sent, signed with WebhookSecret. Without it there are none.
	// The two have no flags here, since in the demo those names mean the shop's webhooks.
	WebhookURL    string `kong:"-"`
	WebhookSecret string `kong:"-"`
}

// Validate reports a setting that cannot work.
func (c Config) Validate() error {
	if c.Latency < 0 || c.Latency > maxDelay {
		return fmt.Errorf("--provider-latency is %s: use a duration from 0s to %s", c.Latency, maxDelay)
	}
	switch {
	case c.PublicURL != "" && !isWebURL(c.PublicURL):
		return errors.New("--provider-public-url must be a whole http or https URL, such as http://127.0.0.1:8090")
	case c.WebhookURL != "" && !isWebURL(c.WebhookURL):
		return errors.New("--webhook-url must be a whole http or https URL, such as http://127.0.0.1:8082/v1/provider/webhooks")
	case c.WebhookURL != "" && strings.TrimSpace(c.WebhookSecret) == "":
		return errors.New("--webhook-url needs --webhook-secret: use the payment service's --provider-webhook-secret")
	}
	return nil
}

func isWebURL(s string) bool {
	u, err := url.Parse(strings.TrimSpace(s))
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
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
	webhooks *sender // nil if none are sent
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
	s.SetPublicURL(cfg.PublicURL)
	if cfg.WebhookURL != "" {
		s.SendWebhooks(cfg.WebhookURL, cfg.WebhookSecret)
	}
	st.landInterrupted()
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

// MountForOperators is Mount for a server that has an admin key. Every route but the
// customer's 3-D Secure page needs that key, which takes the place of Stripe's.
func (s *Service) MountForOperators(srv *httpserve.Server) { s.mount(srv, httpserve.Operator) }

func (s *Service) mount(srv *httpserve.Server, access httpserve.Access) {
	for pattern, h := range s.stripeRoutes() {
		srv.Handle(access, pattern, s.serveStripe(h, access))
	}
	srv.Handle(access, "GET /mock/charges", http.HandlerFunc(s.getCharges))
	srv.Handle(access, "GET /mock/refunds", http.HandlerFunc(s.getRefunds))
	srv.Handle(httpserve.Public, "GET "+challengePath+"{id}", http.HandlerFunc(s.showChallenge))
	srv.Handle(httpserve.Public, "POST "+challengePath+"{id}", http.HandlerFunc(s.answerChallenge))
	srv.Handle(access, "GET /mock/faults", http.HandlerFunc(s.getFaults))
	srv.Handle(httpserve.Operator, "PUT /mock/faults", http.HandlerFunc(s.putFaults))
	srv.AddReadyCheck("mock provider", func(context.Context) error { return s.store.journal.flush() })
}

// Run makes the changes that come with time, and sends webhooks, until ctx ends. From then on
// calls are still answered, without their delays, so that callers can finish what they have in flight.
func (s *Service) Run(ctx context.Context) error {
	var sending sync.WaitGroup
	defer sending.Wait()
	defer close(s.stopping)
	if s.webhooks != nil {
		sending.Go(func() { s.webhooks.run(ctx) })
	}
	sweep, tick := time.NewTicker(sweepInterval), time.NewTicker(tickInterval)
	defer sweep.Stop()
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
			s.store.advance(s.faults.Load())
		case <-sweep.C:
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
