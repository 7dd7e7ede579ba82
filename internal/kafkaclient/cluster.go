// Package kafkaclient makes franz-go clients that are safe to build exactly-once delivery on.
// They read committed records only, write to all in-sync replicas, and bound what a fetch
// unpacks to. A Transactor commits records and a group's positions in one transaction.
package kafkaclient

import (
	"context"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
)

const (
	// ClientID is what the brokers' logs and quotas call us. It ends in a revision, by which the order service tells
	// whether a consumer is too old for an order. Raise it with a field that an older one must not ignore.
	ClientID = "payonce-v3"

	// DefaultSessionTimeout is how long a silent consumer keeps its partitions.
	DefaultSessionTimeout = 6 * time.Second
	// DefaultTransactionTimeout is how long a crashed producer's open transaction holds readers up.
	DefaultTransactionTimeout = 8 * time.Second

	// NetworkTimeout is how long a connection may stay silent before it counts as dead.
	NetworkTimeout = 5 * time.Second

	// partitionCheckInterval is how soon a group learns of added partitions.
	partitionCheckInterval = 10 * time.Second
)

// DialFunc opens a connection to a broker, with TLS if the cluster needs it.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// Cluster says how to reach a cluster, and which transactions on it are ours.
type Cluster struct {
	Options                            []kgo.Opt
	Dial                               DialFunc
	SessionTimeout, TransactionTimeout time.Duration

	// Prefix begins every transactional id, and BootID ends it. Both may be empty.
	Prefix, BootID string
	// Topics are those that transactions write to, and are where a hanging one is
	// looked for. Without any, it is every topic that has the prefix.
	Topics []string
	groups []string // whose positions transactions commit
}

// FromOptions makes a Cluster of a caller's franz-go options. It connects to nothing.
func FromOptions(opts []kgo.Opt) (Cluster, error) {
	// franz-go shows the value of an option only through a client. One whose context has ended dials nobody.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	defaults := []kgo.Opt{kgo.SessionTimeout(DefaultSessionTimeout), kgo.TransactionTimeout(DefaultTransactionTimeout), kgo.DialTimeout(NetworkTimeout)}
	client, err := kgo.NewClient(slices.Concat(defaults, opts, []kgo.Opt{kgo.WithContext(ended), kgo.HeartbeatInterval(time.Millisecond)})...)
	if err != nil {
		return Cluster{}, err
	}
	defer client.Close()

	// Every client is made from these options, so these would change what each one reads or where it writes.
	for name, option := range map[string]any{
		"ConsumerGroup": kgo.ConsumerGroup, "ConsumeTopics": kgo.ConsumeTopics, "ConsumePartitions": kgo.ConsumePartitions,
		"ConsumeRegex": kgo.ConsumeRegex, "AdjustFetchOffsetsFn": kgo.AdjustFetchOffsetsFn, "TransactionalID": kgo.TransactionalID,
		"DefaultProduceTopicAlways": kgo.DefaultProduceTopicAlways, "DisableIdempotentWrite": kgo.DisableIdempotentWrite,
	} {
		if !reflect.ValueOf(client.OptValue(option)).IsZero() {
			return Cluster{}, fmt.Errorf("kgo.%s would break the guarantees: leave it out", name)
		}
	}
	return Cluster{
		Options: opts, Dial: client.OptValue(kgo.Dialer).(DialFunc),
		SessionTimeout:     client.OptValue(kgo.SessionTimeout).(time.Duration),
		TransactionTimeout: client.OptValue(kgo.TransactionTimeout).(time.Duration),
	}, nil
}

// Outdated reports whether a client's id shows a lower revision than ours, or none.
func Outdated(clientID string) bool { return revision(clientID) < revision(ClientID) }

func revision(clientID string) int {
	n, _ := strconv.Atoi(clientID[strings.LastIndex(clientID, "v")+1:])
	return n
}

// NewClient makes a client that reads committed records only and writes to all in-sync replicas.
// What it fetches is bounded however well it is compressed: see fetchConn and CheckReadable.
func (c Cluster) NewClient(opts ...kgo.Opt) (*kgo.Client, error) {
	defaults := []kgo.Opt{
		kgo.ClientID(ClientID),
		kgo.DisableClientMetrics(),
		kgo.RequestTimeoutOverhead(NetworkTimeout),
		kgo.RetryBackoffFn(backoff.Delay),
		kgo.MetadataMinAge(250 * time.Millisecond), // find a new leader soon
	}
	// These follow c.Options, which therefore cannot turn them off.
	safety := []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.HeartbeatInterval(c.HeartbeatInterval()),
		kgo.DialTLSConfig(nil), // c.Dial does the TLS
		kgo.Dialer(BoundFetches(c.Dial, fetchBudget)),
		kgo.FetchMaxBytes(fetchBudget),
		kgo.MaxDecompressBatchBytes(4 * fetchBudget), // for the formats before Kafka 0.11, which fetchConn passes on
	}
	client, err := kgo.NewClient(slices.Concat(defaults, c.Options, safety, opts)...)
	if err != nil {
		return nil, fmt.Errorf("configure the Kafka client: %w", err)
	}
	return client, nil
}

// Group is the options that make a client a member of the named group.
func (c Cluster) Group(name string) []kgo.Opt {
	return []kgo.Opt{
		kgo.ConsumerGroup(name),
		kgo.SessionTimeout(c.SessionTimeout),
		kgo.RebalanceTimeout(c.CommitTimeout()),
		kgo.MetadataMaxAge(partitionCheckInterval),
	}
}

// HeartbeatInterval lets a member miss several heartbeats within its session.
func (c Cluster) HeartbeatInterval() time.Duration { return c.SessionTimeout / 6 }

// CommitTimeout is when a commit is given up. A rebalance waits as long for a
// member, which may be in the middle of one.
func (c Cluster) CommitTimeout() time.Duration { return c.TransactionTimeout + NetworkTimeout }
