package preflight

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/retrytopic"
)

// Kafka makes the checks of one cluster. They share what it has answered, so run them in turn.
type Kafka struct {
	cfg     kafka.Config
	chain   retrytopic.Chain
	cluster func(context.Context) (kafka.ClusterState, error)
	topics  func(context.Context) (map[string]kafka.TopicState, error)
}

// NewKafka connects to nothing.
func NewKafka(cfg kafka.Config, chain retrytopic.Chain) *Kafka {
	k := &Kafka{cfg: cfg, chain: chain.Listed()}
	k.cluster = once(func(ctx context.Context) (kafka.ClusterState, error) { return kafka.DescribeCluster(ctx, cfg) })
	k.topics = once(func(ctx context.Context) (map[string]kafka.TopicState, error) {
		return kafka.DescribeTopics(ctx, cfg, k.topicNames()...)
	})
	return k
}

func once[T any](ask func(context.Context) (T, error)) func(context.Context) (T, error) {
	var answer T
	var err error
	var asked bool
	return func(ctx context.Context) (T, error) {
		if !asked {
			answer, err = ask(ctx)
			asked = true
		}
		return answer, err
	}
}

// Cluster checks that Kafka answers, and has the transactions that we need.
func Cluster(cfg kafka.Config) Check {
	return Check{Name: "kafka", Run: func(ctx context.Context) (string, error) {
		if strings.TrimSpace(strings.Join(cfg.Brokers, "")) == "" {
			return "", errors.New("set --brokers to Kafka's address, such as 127.0.0.1:9092")
		}
		return "answers, and has the transactions that we need", cfg.Ping(ctx)
	}}
}

// Brokers checks the cluster's release, features and settings.
func (k *Kafka) Brokers() []Check {
	timeouts := k.cfg.Cluster()
	return []Check{
		k.onCluster("kafka-release", checkRelease),
		k.onCluster("transaction-version", checkTransactionVersion),
		k.onCluster("session-timeout", func(c kafka.ClusterState) (string, error) {
			return checkTimeoutRange(c, "--session-timeout", timeouts.SessionTimeout, "group.min.session.timeout.ms", "group.max.session.timeout.ms")
		}),
		k.onCluster("transaction-timeout", func(c kafka.ClusterState) (string, error) {
			return checkTimeoutRange(c, "--transaction-timeout", timeouts.TransactionTimeout, "", "transaction.max.timeout.ms")
		}),
		k.onCluster("abort-interval", checkAbortInterval),
		k.onCluster("offsets-retention", checkOffsetsRetention),
		k.onCluster("internal-topics", checkInternalTopics),
	}
}

func (k *Kafka) onCluster(name string, check func(kafka.ClusterState) (string, error)) Check {
	return Check{Name: name, Needs: []string{"kafka"}, Run: func(ctx context.Context) (string, error) {
		cluster, err := k.cluster(ctx)
		if err != nil {
			return "", unknown("%w", err)
		}
		return check(cluster)
	}}
}

// checkRelease looks for the releases that can skip a transaction's marker (KAFKA-20734). No broker tells its patch release.
func checkRelease(c kafka.ClusterState) (string, error) {
	const flaw = "which can leave a transaction open when a partition has no leader (KAFKA-20734)"
	switch {
	case c.Release == "":
		return "", unknown("the cluster does not tell its release, or is newer than this build: "+
			"if it is Apache Kafka 4.3 or 4.4, %s, grant Read on %s and Alter on the cluster", flaw, kafka.OffsetsTopic)
	case c.Release != "4.3" && c.Release != "4.4":
		return "the cluster is at the level of Apache Kafka " + c.Release, nil
	case c.Rights.Allows(kafka.Alter) && c.Internal[kafka.OffsetsTopic].Rights.Allows(kafka.Read):
		return fmt.Sprintf("the cluster is at the level of Apache Kafka %s, %s; this user has the rights to repair that", c.Release, flaw), nil
	}
	return "", advice("the cluster is at the level of Apache Kafka %s, %s; the services repair most of those: "+
		"for the rest, grant Read on %s and Alter on the cluster", c.Release, flaw, kafka.OffsetsTopic)
}

func checkTransactionVersion(c kafka.ClusterState) (string, error) {
	if c.TransactionVersion < 2 {
		return "", advice("transaction.version is %d, at which Kafka cannot tell a late request from a new one. That is safe, since the services "+
			"then replace the producer, but each lost answer costs a pause: on Kafka 4, run kafka-features.sh upgrade --feature transaction.version=2",
			c.TransactionVersion)
	}
	return fmt.Sprint("transaction.version is ", c.TransactionVersion), nil
}

// checkTimeoutRange compares a flag with the broker's limits for it. least is "" if there is no lower one.
func checkTimeoutRange(c kafka.ClusterState, flag string, timeout time.Duration, least, most string) (string, error) {
	var low time.Duration
	high, err := brokerDuration(c, most, time.Millisecond)
	if err == nil && least != "" {
		low, err = brokerDuration(c, least, time.Millisecond)
	}
	switch {
	case err != nil:
		return "", err
	case timeout < low:
		return "", fault("%s is %s, and the brokers refuse less than %s: raise it, or lower %s", flag, timeout, low, least)
	case timeout > high:
		return "", fault("%s is %s, and the brokers refuse more than %s: lower it, or raise %s", flag, timeout, high, most)
	}
	return fmt.Sprintf("%s is %s, and the brokers take from %s to %s", flag, timeout, low, high), nil
}

func checkAbortInterval(c kafka.ClusterState) (string, error) {
	const setting = "transaction.abort.timed.out.transaction.cleanup.interval.ms"
	interval, err := brokerDuration(c, setting, time.Millisecond)
	if err == nil && interval > time.Second {
		err = advice("recovery from a crash takes up to %s longer, since the brokers look for abandoned transactions only that often: set %s=1000", interval, setting)
	}
	return fmt.Sprint("the brokers look for abandoned transactions every ", interval), err
}

func checkOffsetsRetention(c kafka.ClusterState) (string, error) {
	const setting = "offsets.retention.minutes"
	retention, err := brokerDuration(c, setting, time.Minute)
	found := fmt.Sprintf("the brokers keep an idle group's position for %.4g days", retention.Hours()/24)
	if err == nil && retention < kafka.EventRetention {
		err = advice("%s, so a consumer that stays away longer reads its topic again: raise %s above the topics' retention, to %.0f at least",
			found, setting, kafka.EventRetention.Minutes())
	}
	return found, err
}

func brokerDuration(c kafka.ClusterState, setting string, unit time.Duration) (time.Duration, error) {
	n, err := strconv.ParseInt(c.Settings[setting], 10, 64)
	switch {
	case len(c.Settings) == 0:
		return 0, unknown("%s cannot be read: grant DescribeConfigs on the cluster, or ask its owner", setting)
	case err != nil:
		return 0, unknown("the brokers do not show %s: ask the cluster's owner", setting)
	}
	// Kafka takes values that stand for "for ever", and would overflow.
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(n, int64(century/unit))) * unit, nil
}
