// Package kafka holds what every Kafka client here has in common: how to reach
// the cluster, the durable settings, the topics, and a producer that commits
// records and a group's positions in one transaction.
package kafka

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
)

const (
	clientID = "payonce"

	defaultSessionTimeout     = 6 * time.Second
	defaultTransactionTimeout = 8 * time.Second

	// networkTimeout is how long a silent connection is believed to be alive.
	networkTimeout = 5 * time.Second

	// partitionCheckInterval is how soon a group learns of added partitions.
	partitionCheckInterval = 10 * time.Second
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
	groups []string // whose positions transactions commit
}

var validPrefix = regexp.MustCompile(`^[a-zA-Z0-9._-]{0,100}$`)

// Validate names the first setting that is wrong.
func (c Config) Validate() error {
	for _, broker := range c.seeds() {
		if _, port, err := net.SplitHostPort(broker); err != nil || port == "" || strings.ContainsAny(broker, "/@") {
			return fmt.Errorf("--brokers takes HOST:PORT with no scheme, such as 127.0.0.1:9092, not %q", broker[strings.LastIndex(broker, "@")+1:])
		}
	}
	if !validPrefix.MatchString(c.Prefix) {
		return fmt.Errorf("--topic-prefix takes up to 100 letters, digits, dots, dashes and underscores, not %q", c.Prefix)
	}
	if c.sessionTimeout() < time.Second || c.transactionTimeout() < time.Second {
		return fmt.Errorf("--session-timeout and --transaction-timeout must be at least 1s, not %s and %s", c.sessionTimeout(), c.transactionTimeout())
	}
	return c.Security.Validate()
}

// Name is the name in the cluster of a topic, group or transactional id.
func (c Config) Name(name string) string { return c.Prefix + name }

// Committing is the Config for a Transactor that commits a group's positions in a topic. Both are
// full names, and the transactional id must be the group's name, with or without a randomEnding.
func (c Config) Committing(group, topic string) Config {
	c.groups = []string{group}
	if len(c.Topics) > 0 {
		c.Topics = append(slices.Clip(c.Topics), topic)
	}
	return c
}

// randomEnding ends the transactional ids that txkafka and the gateway make up.
var randomEnding = regexp.MustCompile(`(-[A-Z2-7]{12}|gateway-[A-Z2-7]{26}-\d+)$`)

// parseID returns a transactional id without its prefix, BootID and random ending.
func (c Config) parseID(id string) (name string, random bool) {
	full := strings.TrimPrefix(id, c.Prefix)
	if c.BootID != "" {
		full = strings.TrimSuffix(full, "-"+c.BootID)
	}
	name = randomEnding.ReplaceAllString(full, "")
	return name, name != full
}

// groupOf returns the group that a transactional id is named after, or "" if there is none.
func (c Config) groupOf(id string) string {
	name, _ := c.parseID(id)
	for _, group := range c.groups {
		if strings.TrimPrefix(group, c.Prefix) == name {
			return group
		}
	}
	return ""
}

// owns reports whether a transactional id is one of ours. The prefix alone does not say, since it may be empty.
func (c Config) owns(id string) bool {
	_, random := c.parseID(id)
	return strings.HasPrefix(id, c.Prefix) && (random || c.groupOf(id) != "")
}

// NewClient makes a client that reads committed records only and writes
// idempotently to all in-sync replicas. It never creates a topic.
// What it fetches is bounded however well it is compressed: see fetchConn and Unread.
func (c Config) NewClient(opts ...kgo.Opt) (*kgo.Client, error) {
	security, err := c.Security.clientOptions()
	if err != nil {
		return nil, err
	}
	all := append([]kgo.Opt{
		kgo.SeedBrokers(c.seeds()...),
		kgo.ClientID(clientID),
		kgo.DisableClientMetrics(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.FetchMaxBytes(fetchBudget),
		kgo.MaxDecompressBatchBytes(4 * fetchBudget), // for the formats before Kafka 0.11, which fetchConn passes on
		kgo.RequestTimeoutOverhead(networkTimeout),
		kgo.RetryBackoffFn(backoff.Delay),
		kgo.MetadataMinAge(250 * time.Millisecond), // find a new leader soon
	}, security...)
	client, err := kgo.NewClient(append(all, opts...)...)
	if err != nil {
		return nil, fmt.Errorf("configure the Kafka client: %w", err)
	}
	return client, nil
}

// Group is the options that make a client a member of the named group.
func (c Config) Group(name string) []kgo.Opt {
	return []kgo.Opt{
		kgo.ConsumerGroup(name),
		kgo.SessionTimeout(c.sessionTimeout()),
		kgo.HeartbeatInterval(c.heartbeatInterval()),
		kgo.RebalanceTimeout(c.commitTimeout()),
		kgo.MetadataMaxAge(partitionCheckInterval),
	}
}

// Sarama is the same settings for watermill-kafka, whose own defaults read
// aborted records, start at the newest offset and reset a lost one silently.
func (c Config) Sarama() (*sarama.Config, error) {
	s := sarama.NewConfig()
	s.ClientID = clientID
	s.Version = sarama.V2_8_0_0
	s.Metadata.Full = false
	s.Metadata.AllowAutoTopicCreation = false
	s.Producer.RequiredAcks = sarama.WaitForAll
	s.Consumer.Return.Errors = true
	s.Consumer.Fetch.Default, s.Consumer.Fetch.MaxBytes = saramaFetchBudget/4, saramaFetchBudget
	s.Consumer.IsolationLevel = sarama.ReadCommitted
	s.Consumer.Offsets.Initial = sarama.OffsetOldest
	s.Consumer.Group.ResetInvalidOffsets = false
	s.Consumer.Group.Session.Timeout = c.sessionTimeout()
	s.Consumer.Group.Heartbeat.Interval = c.heartbeatInterval()
	s.Consumer.Group.Rebalance.Timeout = c.commitTimeout()
	return s, c.Security.applyToSarama(s)
}

// Ping reports, in one line, why the cluster cannot be used.
func (c Config) Ping(ctx context.Context) error {
	client, err := c.NewClient(kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()

	ctx, cancel := context.WithTimeout(ctx, 2*networkTimeout)
	defer cancel()
	if err = client.Ping(ctx); err == nil {
		_, err = askFeatures(ctx, client)
		return err
	}
	suspects := "--brokers, --kafka-tls and --kafka-sasl"
	if c.Security.mechanism() != "" { // some brokers hang up on a wrong password without a word
		suspects = "--brokers, --kafka-tls, --kafka-sasl, --kafka-username and --kafka-password"
	}
	return fmt.Errorf("cannot reach Kafka at %s (check %s): %w", strings.Join(c.seeds(), ","), suspects, err)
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

func (c Config) sessionTimeout() time.Duration {
	return cmp.Or(c.SessionTimeout, defaultSessionTimeout)
}

func (c Config) heartbeatInterval() time.Duration { return c.sessionTimeout() / 6 }

func (c Config) transactionTimeout() time.Duration {
	return cmp.Or(c.TransactionTimeout, defaultTransactionTimeout)
}

// commitTimeout is when a commit is given up. A rebalance waits as long for a
// member, which may be in the middle of one.
func (c Config) commitTimeout() time.Duration { return c.transactionTimeout() + networkTimeout }
