package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"example.com/payonce/internal/embedded"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/load"
	"example.com/payonce/provider/stripe"
	"example.com/payonce/services/mockprovider"
	"example.com/payonce/services/order"
	"example.com/payonce/services/payment"
	"example.com/payonce/services/retry"
	"example.com/payonce/txkafka"
)

type demoCommand struct {
	Data        string  `placeholder:"DIR" help:"Folder in which everything survives a restart. Default: a temporary one."`
	KafkaListen string  `placeholder:"HOST:PORT" help:"Address of the embedded broker. Default: a free port."`
	Rate        float64 `default:"5" help:"Sample orders a second, of every fate; 0 sends none. With --orders the default is no limit."`
	Orders      int     `placeholder:"N" help:"Send this many sample orders, wait for them, check them against the provider, and exit."`

	Pipeline pipelineFlags       `embed:"" set:"retry_delays=2s,6s"`
	Layout   kafka.Layout        `embed:"" group:"Kafka"`
	Order    order.Config        `embed:"" group:"Orders"`
	Payment  chargingFlags       `embed:"" group:"Provider"`
	Mock     mockprovider.Config `embed:"" group:"Provider"`
	Retry    retry.Config        `embed:"" group:"Retries"`
	Optional kong.Plugins        `embed:""` // each is an optionalPart

	// Each is true if the user set that option, so that the demo's stand-in or default is not used.
	ownBrokers, ownRegistry, ownDatabase, ownProviderURL, ownRate bool
	// ownProvider is set when orders are not charged at the mock: by --provider-url, or in code.
	ownProvider bool
	// mock is nil with --provider-url.
	mock *mockprovider.Service
}

// AfterApply sets the defaults that differ from a service's.
func (c *demoCommand) AfterApply(parsed *kong.Context) error {
	if c.Orders < 0 || c.Rate < 0 || math.IsNaN(c.Rate) {
		return errors.New("--orders and --rate cannot be negative")
	}
	parts := c.Pipeline.Parts
	c.ownBrokers, c.ownRegistry, c.ownDatabase = len(parts.Kafka.Brokers) > 0, parts.Registry.URL != "", parts.Database.URL != ""
	c.ownProviderURL, c.ownRate = given(parsed, "provider-url"), given(parsed, "rate")
	if !given(parsed, "log-level") {
		c.Pipeline.Process.Telemetry.LogLevel = "warn"
	}
	return nil
}

// given reports whether the user set a flag, on the command line or by its variable.
func given(parsed *kong.Context, flag string) bool {
	for _, f := range parsed.Flags() {
		if f.Name == flag && slices.ContainsFunc(f.Envs, func(env string) bool { return os.Getenv(env) != "" }) {
			return true
		}
	}
	return typed(parsed, flag)
}

// typed reports whether a flag is on the command line.
func typed(parsed *kong.Context, flag string) bool {
	return slices.ContainsFunc(parsed.Path, func(p *kong.Path) bool { return p.Flag != nil && p.Flag.Name == flag })
}

func (c *demoCommand) Run(ctx context.Context) error {
	screen := newScreen()
	p, err := c.Pipeline.Process.start(ctx, "demo", "127.0.0.1:8080", screen)
	if err != nil {
		return err
	}
	defer p.close()

	if err := c.startStandIns(ctx, p); err != nil {
		return err
	}
	parts, err := c.Pipeline.Parts.connect(ctx)
	if err != nil {
		return err
	}
	p.onClose(func() { _ = parts.db.Close() })
	p.watchTransactions(parts.kafka, parts.transactionalGroups()...)
	services := pipeline{p, parts, txkafka.Tuning(c.Pipeline.Tuning)}
	// Each call of paymentDeps may make a new adapter, and all of the demo must share one.
	deps := services.paymentDeps(true)
	deps.MaxResendAge = c.Retry.MaxReplayAge
	if err := c.prepare(ctx, services, deps); err != nil {
		return err
	}

	adapter := deps.Adapter(c.Payment.Config)
	orders, err := services.addOrder(ctx, c.Order, adapter)
	if err != nil {
		return err
	}
	payments, err := services.addPayment(ctx, c.Payment, deps)
	if err != nil {
		return err
	}
	if err := services.addRetry(ctx, c.Retry, payments); err != nil {
		return err
	}
	if err := p.server.Listen(); err != nil {
		return err
	}
	url := localURL(p.server.Addr())
	c.runMock(p, url)

	wiring := &demoWiring{pipeline: services, flags: c, url: url, adapter: adapter}
	for _, part := range c.Optional {
		if err := part.(optionalPart).addToDemo(ctx, wiring); err != nil {
			return err
		}
	}

	c.printAddresses(wiring)
	ctx, finish := context.WithCancel(ctx)
	defer finish()
	if c.Orders > 0 {
		p.tasks = append(p.tasks, func(ctx context.Context) error {
			defer finish()
			_, err := load.Run(ctx, c.sampleOrders(url), os.Stdout)
			return err
		})
	} else {
		c.printInvitation(url)
		p.tasks = append(p.tasks,
			func(ctx context.Context) error { return load.Sample(ctx, c.sampleOrders(url), io.Discard) },
			func(ctx context.Context) error { return screen.showCounts(ctx, orders, p.metrics) })
	}
	return p.run(ctx)
}

// prepare sets the parts up, once it is sure that they are not somebody else's.
func (c *demoCommand) prepare(ctx context.Context, p pipeline, deps payment.Deps) error {
	c.ownProvider = c.ownProviderURL || deps.Provider != nil
	if !c.ownRate && (c.Orders > 0 || c.ownProvider) {
		c.Rate = 0 // unasked, no sample orders go to somebody's real provider
	}
	if !c.ownProvider {
		c.Payment.ProviderKey = "sk_test_demo" // the shell may hold a live key, which the mock would refuse
		c.Payment.WebhookSecret = cmp.Or(strings.TrimSpace(c.Payment.WebhookSecret), "whsec_"+rand.Text())
	}

	if err := payment.CheckLedger(ctx, c.Payment.Config, deps); err != nil {
		return fmt.Errorf("the demo needs a database of its own: %w", err)
	}
	if c.ownDatabase {
		if err := holdDatabase(p.process, p.db); err != nil {
			return err
		}
	}
	var topics topicClaim
	if c.ownBrokers {
		if err := topics.claim(ctx, p); err != nil {
			return err
		}
	}
	if c.Data == "" && !c.ownDatabase {
		// A temporary ledger must not pass for a deployment at the provider. Orders
		// that an earlier demo left in the topics have intents under that demo's name.
		c.Payment.Deployment = cmp.Or(c.Payment.Deployment, topics.deployment, "demo-"+strings.ToLower(rand.Text()[:10]))
	}
	if err := setUp(ctx, p.parts, c.Layout); err != nil {
		return err
	}
	if err := topics.mark(ctx, c.Payment.Deployment); err != nil {
		return err
	}
	return c.matchStores(ctx, p, deps, topics.demos)
}

// startStandIns starts each part that the user did not name, and names it.
func (c *demoCommand) startStandIns(ctx context.Context, p *process) error {
	dir, err := c.dataFolder(p)
	if err != nil {
		return err
	}
	// What is lost with a temporary folder anyway is kept in memory, which is faster.
	durable := func(sub string) string {
		if c.Data == "" {
			return ""
		}
		return filepath.Join(dir, sub)
	}
	flags := &c.Pipeline.Parts
	flags.Database.URL = cmp.Or(flags.Database.URL, filepath.Join(dir, name+".db"))

	if !c.ownBrokers {
		broker, err := embedded.StartBroker(embedded.BrokerConfig{Listen: c.KafkaListen, Dir: durable("kafka")})
		if err != nil {
			return err
		}
		p.onClose(broker.Close)
		p.server.AddReadyCheck("the disk under --data", broker.Ready)
		flags.Kafka.Brokers, flags.Kafka.BootID = []string{broker.Addr()}, broker.BootID()
	}

	// The services reach the registry and the mock on a port of their own, which
	// opens before they start and closes after they finish.
	inner := httpserve.New(httpserve.Config{}, p.log, nil)
	if err := inner.Listen(); err != nil {
		return err
	}
	if !c.ownRegistry {
		registry, err := openRegistry(p, durable("registry"))
		if err != nil {
			return err
		}
		mountRegistry(inner.Under("/registry"), registry)
		mountRegistry(p.server.Under("/registry"), registry)
		flags.Registry.URL = localURL(inner.Addr()) + "/registry"
	}
	if !c.ownProviderURL {
		c.Mock.Data = cmp.Or(c.Mock.Data, durable("provider"))
		mock, err := openMock(ctx, p, c.Mock, "acct_demo")
		if err != nil {
			return err
		}
		c.mock = mock
		mock.Mount(inner.Under("/provider"))
		if c.Pipeline.Process.HTTP.AdminKey == "" {
			mock.Mount(p.server.Under("/provider"))
		} else {
			mock.MountForOperators(p.server.Under("/provider"))
		}
		c.Payment.ProviderURL = localURL(inner.Addr()) + "/provider"
	}
	p.background(inner.Serve)
	return nil
}

// runMock tells the mock the demo's address, which is known only once the demo listens, and runs it.
func (c *demoCommand) runMock(p *process, url string) {
	if c.mock == nil {
		return
	}
	c.mock.SetPublicURL(cmp.Or(c.Mock.PublicURL, url+"/provider"))
	if !c.ownProvider {
		c.mock.SendWebhooks(url+"/v1/provider/webhooks", c.Payment.WebhookSecret)
	}
	p.background(c.mock.Run)
}

func (c *demoCommand) dataFolder(p *process) (string, error) {
	if c.Data != "" {
		return c.Data, p.claimFolder("--data", c.Data, "demo")
	}
	dir, err := os.MkdirTemp("", name+"-demo-")
	if err != nil {
		return "", fmt.Errorf("make a temporary folder, or give --data: %w", err)
	}
	p.onClose(func() { _ = os.RemoveAll(dir) })
	return dir, nil
}

func (c *demoCommand) sampleOrders(url string) load.Config {
	keys := c.Pipeline.Process.HTTP
	return load.Config{
		URL: url, ProviderURL: c.Payment.ProviderURL, APIKey: keys.APIKey, AdminKey: keys.AdminKey,
		Rate: c.Rate, Orders: c.Orders, Fates: load.Mixed, ChargeToISO: stripe.ToISO,
		StallTimeout: 2*time.Minute + slices.Max(c.Pipeline.Parts.RetryDelays),
	}
}
