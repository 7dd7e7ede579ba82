// Package kafka is the pipeline's own use of Kafka: the flags that reach a cluster, the
// topics, and consumers that report to Prometheus. The clients under them are in kafkaclient.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
)

// Config says how to reach a cluster. Only Brokers is required.
type Config struct {
	Brokers []string `name:"brokers" placeholder:"HOST:PORT" help:"Kafka brokers to start from."`
	Prefix  string   `name:"topic-prefix" help:"Put before every topic, group and transactional id, so that pipelines can share a cluster."`

	SessionTimeout     time.Duration `name:"session-timeout" default:"6s" help:"How long a silent consumer keeps its partitions."`
	TransactionTimeout time.Duration `name:"transaction-timeout" default:"8s" help:"How long a crashed producer's open transaction holds readers up."`

	Security Security `embed:""`

	// BootID ends every transactional id. It is for the embedded broker, which
	// mixes up the transactions of an id that is used again after its crash.
	BootID string `kong:"-"`

	// Topics are the full names of those that transactions write to, and are where a
	// hanging one is looked for. Without any, it is every topic that has the prefix.
	Topics []string `kong:"-"`
}

var validPrefix = regexp.MustCompile(`^[a-zA-Z0-9._-]{0,100}$`)

// Validate names the first setting that is wrong.
func (c Config) Validate() error {
	for _, broker := range c.seeds() {
		if _, port, err := net.SplitHostPort(broker); err != nil || port == "" || strings.ContainsAny(broker, "/@") {
			return fmt.Errorf("--brokers takes HOST:PORT with no scheme, such as 127.0.0.1:9092, not %q", broker[strings.LastIndex(broker, "@")+1:])
		}
		if err := c.Security.checkTokenIsPrivate(broker); err != nil {
			return err
		}
	}
	if !validPrefix.MatchString(c.Prefix) {
		return fmt.Errorf("--topic-prefix takes up to 100 letters, digits, dots, dashes and underscores, not %q", c.Prefix)
	}
	if cluster := c.Cluster(); cluster.SessionTimeout < time.Second || cluster.TransactionTimeout < time.Second {
		return fmt.Errorf("--session-timeout and --transaction-timeout must be at least 1s, not %s and %s", cluster.SessionTimeout, cluster.TransactionTimeout)
	}
	return c.Security.Validate()
}

// Name is the name in the cluster of a topic, group or transactional id.
func (c Config) Name(name string) string { return c.Prefix + name }

// Cluster is the settings as package kafkaclient takes them.
func (c Config) Cluster() kafkaclient.Cluster {
	return kafkaclient.Cluster{
		Options: append(c.Security.login(), kgo.SeedBrokers(c.seeds()...)), Dial: c.Security.dial,
		SessionTimeout:     cmp.Or(c.SessionTimeout, kafkaclient.DefaultSessionTimeout),
		TransactionTimeout: cmp.Or(c.TransactionTimeout, kafkaclient.DefaultTransactionTimeout),
		Prefix:             c.Prefix, BootID: c.BootID, Topics: c.Topics,
	}
}

// ClientOptions is the settings as packages txkafka and retrytopic take them.
func (c Config) ClientOptions() []kgo.Opt {
	cluster := c.Cluster()
	return append(cluster.Options,
		kgo.Dialer(cluster.Dial), kgo.SessionTimeout(cluster.SessionTimeout), kgo.TransactionTimeout(cluster.TransactionTimeout))
}

// NewClient makes a client with the safe settings of kafkaclient.
func (c Config) NewClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return c.Cluster().NewClient(opts...)
}

// Ping reports, in one line, why the cluster cannot be used.
func (c Config) Ping(ctx context.Context) error {
	if tokens := c.Security.tokens(); tokens != nil { // so that the brokers are not blamed for the issuer
		if _, err := tokens.get(ctx); err != nil {
			return err
		}
	}
	client, err := c.NewClient(kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()

	ctx, cancel := context.WithTimeout(ctx, 2*kafkaclient.NetworkTimeout)
	defer cancel()
	if err = client.Ping(ctx); err == nil {
		if err = kafkaclient.CheckFeatures(ctx, client); errors.Is(err, kafkaclient.ErrTooOld) {
			return fmt.Errorf("--brokers: %w", err)
		}
		return err
	}
	return fmt.Errorf("cannot reach Kafka at %s (check %s): %w", strings.Join(c.seeds(), ","), c.Security.suspects(), err)
}

func (c Config) seeds() []string {
	var seeds []string
	for _, broker := range c.Brokers {
		if broker = strings.TrimSpace(broker); broker != "" {
			seeds = append(seeds, broker)
		}
	}
	return seeds
}
