package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/internal/child"
)

// patience bounds each wait for something that must happen. It is for a loaded machine, not a measure of speed.
const patience = 2 * time.Minute

var services = []string{"order", "payment", "retry"}

// timing is the product's timeouts, which the faults must outlast.
type timing struct {
	session, transaction, provider time.Duration
	retryDelays                    []time.Duration
	shortened                      bool
}

var (
	// defaultTiming only describes the defaults: the services get no such setting.
	defaultTiming = timing{6 * time.Second, 8 * time.Second, 5 * time.Second, []time.Duration{10 * time.Second, time.Minute}, false}
	shortTiming   = timing{2 * time.Second, 2 * time.Second, time.Second, []time.Duration{200 * time.Millisecond, 400 * time.Millisecond}, true}
)

// patientTiming lets a trap hold a call to the provider without its being given up.
func patientTiming() timing {
	patient := shortTiming
	patient.provider = 30 * time.Second
	return patient
}

// poll is the pause between two looks at the pipeline.
func (t timing) poll() time.Duration { return min(t.provider/5, t.session/6) }

// action is how long a customer has for 3-D Secure. The default, an hour, would outlast any run.
func (t timing) action() time.Duration { return 4 * t.provider }

func (t timing) settings() []string {
	var delays []string
	for _, delay := range t.retryDelays {
		delays = append(delays, delay.String())
	}
	settings := []string{"PAYONCE_RETRY_DELAYS=" + strings.Join(delays, ","), fmt.Sprint("PAYONCE_ACTION_TIMEOUT=", t.action())}
	if t.shortened {
		settings = append(settings, fmt.Sprint("PAYONCE_SESSION_TIMEOUT=", t.session),
			fmt.Sprint("PAYONCE_TRANSACTION_TIMEOUT=", t.transaction), fmt.Sprint("PAYONCE_PROVIDER_TIMEOUT=", t.provider))
	}
	return settings
}

// layout says what to run.
type layout struct {
	binary     string
	logs       string // a folder
	timing     timing
	instances  int // of each service
	partitions int
}

// pipeline is the product, running on its own topics and its own database.
type pipeline struct {
	layout
	t      *testing.T
	parts  *parts
	prefix string
	env    []string

	databases map[string]string // by service: order and payment
	stateLost bool
	wiped     []check.Records // what the topics held before each wipe

	processes          map[string]*process // order-1, order-2, order-extra, ..., registry, provider
	registry, provider *process
	audit              *process // nil unless startAudit was called
	shop               *shop    // nil unless startNotify was called
	providerProxy      *proxy.Proxy
	witness            *check.Witness
	book               book
	board              board
	followUps          followUps

	keysOutlastFreezes sync.RWMutex // see expireKeys

	switchesMu sync.Mutex
	switches   map[string]any

	troubleMu sync.Mutex
	troubles  []string

	disagreements []string // between the audit and the checker
}

var pipelines atomic.Int64

// ownOrderDatabase is an option of startPipeline.
func ownOrderDatabase(p *pipeline) {
	p.databases["order"] = p.parts.newDatabase(p.t, p.prefix+"orders")
}

// startPipeline returns once an order has gone all the way through.
func startPipeline(ctx context.Context, t *testing.T, parts *parts, l layout, options ...func(*pipeline)) *pipeline {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	name := fmt.Sprint("run", pipelines.Add(1))
	p := &pipeline{
		layout: l, t: t, parts: parts, prefix: name + ".", providerProxy: proxy.New(proxy.Stream),
		processes: map[string]*process{}, switches: map[string]any{},
	}
	t.Cleanup(p.providerProxy.Close)
	p.followUps.ctx, p.followUps.cancel = context.WithCancel(t.Context())
	t.Cleanup(p.followUps.end)
	require.NoError(t, os.MkdirAll(l.logs, 0o755))

	shared := parts.newDatabase(t, name)
	p.databases = map[string]string{"order": shared, "payment": shared}
	for _, option := range options {
		option(p)
	}

	p.env = child.EnvironWithout("PAYONCE_")
	p.registry = p.add("registry", "registry", "--data", t.TempDir())
	p.provider = p.add("provider", "provider")
	providerVia, err := p.providerProxy.Listen(p.provider.addr)
	require.NoError(t, err)
	p.env = slices.Concat(p.env, l.timing.settings(), []string{
		"PAYONCE_BROKERS=" + strings.Join(parts.brokers, ","),
		"PAYONCE_TOPIC_PREFIX=" + p.prefix,
		"PAYONCE_DATABASE=" + shared,
		"PAYONCE_REGISTRY=" + p.registry.url(),
		"PAYONCE_PROVIDER_URL=http://" + providerVia,
		"PAYONCE_PROVIDER_WEBHOOK_SECRET=" + providerSecret,
	})
	for _, service := range services {
		args := []string{service, "--database", cmp.Or(p.databases[service], shared)}
		p.add(service+"-extra", args...)
		for i := 1; i <= l.instances; i++ {
			p.add(instanceName(service, i), args...)
		}
	}
	p.provider.command.Args = append(p.provider.command.Args,
		"--webhook-url", p.instance("payment", 1).url()+"/v1/provider/webhooks", "--webhook-secret", providerSecret)
	require.NoError(t, startAll(ctx, p.registry, p.provider))
	// Only a run has the provider's webhooks. A staged accident is easier to aim without them.
	require.NoError(t, p.setSwitch(ctx, "webhook_loss_rate", 1))
	require.NoError(t, p.setSwitch(ctx, "slow_ms", (l.timing.provider*6/5).Milliseconds()))
	require.NoError(t, p.setSwitch(ctx, "debit_ms", l.timing.session.Milliseconds()))
	p.setUp(ctx)
	p.watch()

	// In this order order-1 and payment-1 hold the relays' locks.
	for i := 1; i <= l.instances; i++ {
		require.NoError(t, startAll(ctx, p.instance("order", i), p.instance("payment", i)))
		require.NoError(t, startAll(ctx, p.instance("retry", i)))
	}
	require.NoError(t, p.awaitEnd(ctx, p.place(ctx, check.FlakyOnce)))
	return p
}

func (p *pipeline) setUp(ctx context.Context) {
	for _, database := range slices.Compact([]string{p.databases["payment"], p.databases["order"]}) {
		out, err := p.command(ctx, "setup", "--database", database, fmt.Sprint("--partitions=", p.partitions)).CombinedOutput()
		require.NoError(p.t, err, "payonce setup: %s", out)
	}
}

// watch starts the witness, at the beginning of every topic.
func (p *pipeline) watch() {
	topics := check.Topics{Orders: p.prefix + "orders", Payments: p.prefix + "payments", Commands: p.prefix + "payment-commands", Changes: p.prefix + "payment-events"}
	for i := range p.timing.retryDelays {
		topics.Hops = append(topics.Hops, fmt.Sprint(p.prefix, "payment-retry-", i))
	}
	topics.Hops = append(topics.Hops, p.prefix+"payment-dlq")
	var err error
	p.witness, err = check.Watch(p.parts.brokers, proxy.Witness, topics, p.board.post)
	require.NoError(p.t, err)
	p.t.Cleanup(p.witness.Close)
}

func (p *pipeline) add(name string, args ...string) *process {
	addr := loopback(freePorts(p.t, 1))
	added := &process{
		name: name, addr: addr, trouble: p.trouble,
		command: child.Command{
			Program: p.binary, Args: slices.Concat(args, []string{"--listen", addr}),
			Env: p.env, LogFile: filepath.Join(p.logs, name+".log"),
		},
	}
	p.processes[name] = added
	p.t.Cleanup(added.kill)
	return added
}

func (p *pipeline) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, p.binary, args...)
	cmd.Env = p.env
	return cmd
}

func instanceName(service string, n int) string { return fmt.Sprint(service, "-", n) }

func (p *pipeline) instance(service string, n int) *process {
	return p.processes[instanceName(service, n)]
}

// any returns some instance of a service, alive or not, as a load balancer without health checks would.
func (p *pipeline) any(service string) *process {
	return p.instance(service, 1+rand.N(p.instances))
}

func startAll(ctx context.Context, processes ...*process) error {
	for _, process := range processes {
		process.start()
	}
	for _, process := range processes {
		if err := process.awaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

// trouble fails the run for something that is wrong although it breaks no promise, and lets it go on.
func (p *pipeline) trouble(format string, args ...any) {
	p.troubleMu.Lock()
	defer p.troubleMu.Unlock()
	if len(p.troubles) < violationsShown {
		p.troubles = append(p.troubles, fmt.Sprintf(format, args...))
		p.t.Errorf(format, args...)
	}
}
