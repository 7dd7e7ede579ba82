package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/retrytopic"
)

// The pipeline's topics, without the topic prefix.
const (
	OrdersTopic     = "orders"
	PaymentsTopic   = "payments"
	DeadLetterTopic = "payment-dlq"
	// CommandsTopic carries what a shop asks of a payment: to schedule, cancel, capture or refund it.
	CommandsTopic = "payment-commands"
	// EventsTopic carries all that happens to a payment, apart from its one result.
	EventsTopic = "payment-events"
	// RecoveryTopic carries reports of gaps in the other topics, and results that are sent again after one.
	RecoveryTopic = "payment-recovery"
	// OwnersTopic says which database each service uses with these topics. It is compacted.
	OwnersTopic = "payment-owners"
)

// The consumer groups that are not named after their topic, without the topic prefix.
const (
	PaymentGroup = "payment"      // reads OrdersTopic
	StatusGroup  = "order-status" // reads PaymentsTopic
	EventsGroup  = "order-events" // reads EventsTopic
)

// MaxRetryTopics is the most that a pipeline can have.
const MaxRetryTopics = 10

// RetryTopic names the nth retry topic, counting from 0.
func RetryTopic(n int) string { return "payment-retry-" + strconv.Itoa(n) }

// maxRetryDelay is well within the retry topics' retention.
const maxRetryDelay = 7 * 24 * time.Hour

// PaymentChain is the pipeline's chain, with one retry topic for each delay. Its names are without the topic prefix.
func PaymentChain(delays []time.Duration) retrytopic.Chain {
	chain := retrytopic.Chain{Source: OrdersTopic, DeadLetters: DeadLetterTopic}
	for n, delay := range delays {
		chain.Retries = append(chain.Retries, retrytopic.Step{Topic: RetryTopic(n), Delay: delay})
	}
	return chain
}

// CheckRetryDelays says why a pipeline cannot have these delays.
func CheckRetryDelays(delays []time.Duration) error {
	if len(delays) < 1 || len(delays) > MaxRetryTopics {
		return fmt.Errorf("there must be from 1 to %d retry delays, not %d", MaxRetryTopics, len(delays))
	}
	for _, delay := range delays {
		if delay < 0 || delay > maxRetryDelay {
			return fmt.Errorf("a retry delay must be from 0s to %s, not %s", maxRetryDelay, delay)
		}
	}
	return nil
}

// MinBatchBytes is the least max.message.bytes that has room for our headers and any valid order without metadata.
const MinBatchBytes = 4 << 10

// Topic is a topic to create.
type Topic struct {
	Name      string // without the topic prefix
	Retention time.Duration
	// TakesCopies marks a topic that receives other topics' records with
	// headers added, and so should allow MaxRecordBytes.
	TakesCopies bool
	// Compacted marks a small topic that keeps each key's last record for good. It gets one partition.
	Compacted bool
}

// EventRetention is how long setup has Kafka keep orders, retries and results.
const EventRetention = 14 * 24 * time.Hour

// PipelineTopics lists every topic of a pipeline with that many retry topics.
func PipelineTopics(retryTopics int) []Topic {
	const year = 365 * 24 * time.Hour
	topics := []Topic{{Name: OrdersTopic, Retention: EventRetention}, {Name: PaymentsTopic, Retention: EventRetention}}
	for n := range retryTopics {
		topics = append(topics, Topic{Name: RetryTopic(n), Retention: EventRetention, TakesCopies: true})
	}
	// Commands and events must outlive the longest wait of a scheduled order, for a recovery to find them.
	return append(topics,
		Topic{Name: CommandsTopic, Retention: year},
		Topic{Name: EventsTopic, Retention: year},
		Topic{Name: DeadLetterTopic, Retention: year, TakesCopies: true},
		Topic{Name: RecoveryTopic, Retention: year},
		Topic{Name: OwnersTopic, Compacted: true})
}

// Layout is how new topics are spread over the cluster.
type Layout struct {
	Partitions        int `name:"partitions" default:"12" help:"Partitions of each new topic."`
	ReplicationFactor int `name:"replication-factor" default:"0" help:"Replicas of each new topic; 0 takes one per broker, up to 3."`
	MinInSyncReplicas int `name:"min-insync-replicas" default:"0" help:"Replicas that must have a write to a new topic. 0 takes a majority, but 1 of 2: with 2 of 2, every restart of a broker would stop the pipeline."`
}

// Validate names the first setting that is wrong.
func (l Layout) Validate() error {
	if l.Partitions < 1 || l.Partitions > 10_000 {
		return fmt.Errorf("--partitions must be from 1 to 10000, not %d", l.Partitions)
	}
	if l.ReplicationFactor < 0 || l.ReplicationFactor > 10 {
		return fmt.Errorf("--replication-factor must be from 0 to 10, not %d", l.ReplicationFactor)
	}
	if l.MinInSyncReplicas < 0 {
		return fmt.Errorf("--min-insync-replicas cannot be negative, as %d is", l.MinInSyncReplicas)
	}
	return nil
}

// EnsureTopics creates the topics that are missing and waits until they can be
// used. It leaves existing ones as they are, and needs no right to create those.
func EnsureTopics(ctx context.Context, c Config, layout Layout, topics ...Topic) error {
	if err := layout.Validate(); err != nil {
		return err
	}
	client, err := c.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)

	replicas := layout.ReplicationFactor
	if replicas == 0 {
		brokers, err := admin.ListBrokers(ctx)
		if err != nil {
			return fmt.Errorf("list the Kafka brokers: %w", err)
		}
		replicas = min(len(brokers), 3)
	}

	// A majority has every write, yet one broker may be away. Two replicas cannot give both.
	inSync := cmp.Or(layout.MinInSyncReplicas, max(1, min(replicas/2+1, replicas-1)))
	if inSync > replicas {
		return fmt.Errorf("--min-insync-replicas is %d, but new topics get only %d replicas: lower it, or raise --replication-factor", inSync, replicas)
	}

	var names []string
	for _, topic := range topics {
		names = append(names, c.Name(topic.Name))
	}
	// Kafka checks the right to create a topic before it looks whether the topic is there.
	found, err := LookUpTopics(ctx, client, names...)
	if err != nil {
		return err
	}
	for i, name := range names {
		if found[name].Err == nil {
			continue
		}
		partitions := int32(layout.Partitions)
		if topics[i].Compacted {
			partitions = 1
		}
		created, err := admin.CreateTopic(ctx, partitions, int16(replicas), topics[i].settings(inSync), name)
		switch {
		case err == nil, errors.Is(err, kerr.TopicAlreadyExists):
		case kafkaclient.Denied(err):
			return fmt.Errorf("topic %s is missing or hidden from this user, who may not create it: have it made and grant Describe on it, or grant Create", name)
		case errors.Is(err, kerr.InvalidReplicationFactor):
			return fmt.Errorf("topic %s cannot have %d replicas: change --replication-factor, or start more brokers: %w",
				name, replicas, explained(err, created.ErrMessage))
		default:
			return fmt.Errorf("create topic %s with replication factor %d: %w", name, replicas, explained(err, created.ErrMessage))
		}
	}
	return awaitLeaders(ctx, admin, names)
}

// explained adds what a broker said, such as the rule of a policy that it enforces.
func explained(err error, message string) error {
	if message == "" {
		return err
	}
	return fmt.Errorf("%w (%q)", err, message)
}

func (t Topic) settings(inSync int) map[string]*string {
	settings := map[string]*string{
		"min.insync.replicas": new(strconv.Itoa(inSync)),
		"cleanup.policy":      new("delete"),
	}
	if t.Compacted {
		settings["cleanup.policy"] = new("compact")
	}
	if t.Retention != 0 {
		settings["retention.ms"] = new(strconv.FormatInt(t.Retention.Milliseconds(), 10))
	}
	if t.TakesCopies {
		settings["max.message.bytes"] = new(strconv.Itoa(kafkaclient.MaxBatchBytes))
	}
	return settings
}

func awaitLeaders(ctx context.Context, admin *kadm.Client, topics []string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for failures := 1; ; failures++ {
		ends, err := admin.ListEndOffsets(ctx, topics...)
		if err == nil {
			err = ends.Error()
		}
		if err == nil {
			return nil
		}
		if backoff.Sleep(ctx, backoff.Delay(failures)) != nil {
			return fmt.Errorf("wait for the new topics' leaders: %w", err)
		}
	}
}
