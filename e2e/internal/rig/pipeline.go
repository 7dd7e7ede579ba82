package rig

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

// Partitions is how many each topic has, unless a test sets PAYONCE_PARTITIONS.
const Partitions = 2

// Pipeline is the product on topics, a registry, a database and a provider of its own.
type Pipeline struct {
	Kafka              kafka.Config
	Registry, Database string
	Provider           *Provider
	// Env holds the settings that every process gets.
	Env []string

	// The processes that the test's requests go to. Replace one after a restart.
	Order, Payment, Retry *Process

	t       testing.TB
	witness *witness
	client  *kgo.Client
	admin   *kadm.Client
}

// Start runs the order, payment and retry services. Settings are written PAYONCE_NAME=value.
func Start(t testing.TB, settings ...string) *Pipeline {
	t.Helper()
	p := Prepare(t, settings...)
	p.Order, p.Payment, p.Retry = p.Exec("order"), p.Exec("payment"), p.Exec("retry")
	p.AwaitReady()
	p.Provider.SendWebhooksTo(p.Payment)
	return p
}

// Prepare starts the parts and runs `payonce setup`, but no service.
func Prepare(t testing.TB, settings ...string) *Pipeline {
	t.Helper()
	p := Parts(t, settings...)
	setup := p.Exec("setup")
	require.Zero(t, setup.Wait(), setup.Output())
	return p
}

// Parts starts the parts and leaves them empty.
func Parts(t testing.TB, settings ...string) *Pipeline {
	t.Helper()
	Binary(t)
	p := &Pipeline{t: t, Kafka: testenv.Kafka(t), Registry: testenv.RegistryURL(t), Database: testenv.DatabaseURL(t)}
	p.Provider = startProvider(t, slices.Contains(settings, Webhooks))
	p.witness = newWitness(t, p.Kafka)
	p.client = testenv.Client(t, p.Kafka)
	p.admin = kadm.NewClient(p.client)
	p.Env = append([]string{
		"PAYONCE_BROKERS=" + strings.Join(p.Kafka.Brokers, ","),
		"PAYONCE_TOPIC_PREFIX=" + p.Kafka.Prefix,
		"PAYONCE_REGISTRY=" + p.Registry,
		"PAYONCE_DATABASE=" + p.Database,
		"PAYONCE_DATABASE_CONNECTIONS=2",
		"PAYONCE_PROVIDER_URL=" + p.Provider.URL,
		"PAYONCE_LISTEN=127.0.0.1:0",
		fmt.Sprint("PAYONCE_PARTITIONS=", Partitions),
		"PAYONCE_RETRY_DELAYS=50ms,100ms",
		// A call that a test holds must not time out unless the test wants that.
		"PAYONCE_PROVIDER_TIMEOUT=1m",
		"PAYONCE_RECONCILE_INTERVAL=0",
	}, settings...)
	return p
}

// QuickTakeover is the settings for a test that kills or pauses a service.
func QuickTakeover(more ...string) []string {
	return append([]string{"PAYONCE_SESSION_TIMEOUT=2s", "PAYONCE_TRANSACTION_TIMEOUT=2s"}, more...)
}

// For is the same pipeline, reporting to another test, such as a subtest.
func (p *Pipeline) For(t testing.TB) *Pipeline {
	view := *p
	view.t = t
	return &view
}

// OnOtherTopics is a pipeline with no services, on the same database and provider.
func (p *Pipeline) OnOtherTopics() *Pipeline {
	p.t.Helper()
	other := p.For(p.t)
	other.Order, other.Payment, other.Retry = nil, nil, nil
	other.Kafka.Prefix += "other."
	other.witness = newWitness(p.t, other.Kafka)
	other.Env = append(slices.Clone(p.Env), "PAYONCE_TOPIC_PREFIX="+other.Kafka.Prefix)
	require.Zero(p.t, other.Exec("setup").Wait())
	return other
}

// Exec starts a command of the binary with the pipeline's settings. Flags override them.
func (p *Pipeline) Exec(args ...string) *Process {
	p.t.Helper()
	return Exec(p.t, slices.Clone(p.Env), args...)
}

// AwaitReady waits for those of Order, Payment and Retry that are set.
func (p *Pipeline) AwaitReady() {
	p.t.Helper()
	for _, process := range []*Process{p.Order, p.Payment, p.Retry} {
		if process != nil {
			process.AwaitReady()
		}
	}
}
