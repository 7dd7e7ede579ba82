package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/payonce/internal/backoff"
)

// The pipeline's topics, before Config.Name.
const (
	OrdersTopic     = "orders"
	PaymentsTopic   = "payments"
	DeadLetterTopic = "payment-dlq"
	// RecoveryTopic carries reports of gaps in the other topics, and results that are sent again after one.
	RecoveryTopic = "payment-recovery"
)

// PaymentGroup is the consumer group that reads OrdersTopic, before Config.Name.
const PaymentGroup = "payment"

// RetryTopic names the nth retry topic, counting from 0.
func RetryTopic(n int) string { return "payment-retry-" + strconv.Itoa(n) }

// MaxRecordBytes bounds the key, value and headers of a record that we write.
// It is four times Kafka's default limit, so that a record which only just
// fitted its source topic, perhaps compressed, still fits with our headers.
const MaxRecordBytes = 4 << 20

// maxBatchBytes leaves room for the framing around the largest record.
const maxBatchBytes = MaxRecordBytes + 64<<10

// Topic is a topic to create.
type Topic struct {
	Name      string // before Config.Name
	Retention time.Duration
	// TakesCopies marks a topic that receives other topics' records with
	// headers added, and so must allow MaxRecordBytes.
	TakesCopies bool
}

// PipelineTopics lists every topic of a pipeline with that many retry topics.
func PipelineTopics(retryTopics int) []Topic {
	const day = 24 * time.Hour
	topics := []Topic{{Name: OrdersTopic, Retention: 14 * day}, {Name: PaymentsTopic, Retention: 14 * day}}
	for n := range retryTopics {
		topics = append(topics, Topic{Name: RetryTopic(n), Retention: 14 * day, TakesCopies: true})
	}
	return append(topics,
		Topic{Name: DeadLetterTopic, Retention: 365 * day, TakesCopies: true}, Topic{Name: RecoveryTopic, Retention: 365 * day})
}

// Layout is how new topics are spread over the cluster.
type Layout struct {
	Partitions        int `name:"partitions" default:"12" help:"Partitions of each new topic."`
	ReplicationFactor int `name:"replication-factor" default:"0" help:"Replicas of each new topic; 0 takes one per broker, up to 3."`
}

// Validate names the first setting that is wrong.
func (l Layout) Validate() error {
	if l.Partitions < 1 || l.Partitions > 10_000 {
		return fmt.Errorf("--partitions must be from 1 to 10000, not %d", l.Partitions)
	}
	if l.ReplicationFactor < 0 || l.ReplicationFactor > 10 {
		return fmt.Errorf("--replication-factor must be from 0 to 10, not %d", l.ReplicationFactor)
	}
	return nil
}

// EnsureTopics creates the topics that are missing and waits until they can be
// used. It leaves existing ones as they are.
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

	var names []string
	for _, topic := range topics {
		name := c.Name(topic.Name)
		_, err := admin.CreateTopic(ctx, int32(layout.Partitions), int16(replicas), topic.settings(replicas), name)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("create topic %s with replication factor %d: %w", name, replicas, err)
		}
		names = append(names, name)
	}
	return awaitLeaders(ctx, admin, names)
}

func (t Topic) settings(replicas int) map[string]*string {
	settings := map[string]*string{
		// A majority: three replicas survive one broker and go on taking writes.
		"min.insync.replicas": new(strconv.Itoa(replicas/2 + 1)),
		"cleanup.policy":      new("delete"),
	}
	if t.Retention != 0 {
		settings["retention.ms"] = new(strconv.FormatInt(t.Retention.Milliseconds(), 10))
	}
	if t.TakesCopies {
		settings["max.message.bytes"] = new(strconv.Itoa(maxBatchBytes))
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

// CheckTopics fails when one of the topics, named as before Config.Name, is missing.
func CheckTopics(ctx context.Context, c Config, names ...string) error {
	client, err := c.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()

	full := make([]string, len(names))
	for i, name := range names {
		full[i] = c.Name(name)
	}
	details, err := kadm.NewClient(client).ListTopics(ctx, full...)
	if err != nil {
		return fmt.Errorf("list the Kafka topics: %w", err)
	}
	for _, name := range full {
		if errors.Is(details[name].Err, kerr.UnknownTopicOrPartition) {
			return fmt.Errorf("topic %s does not exist: run `payonce setup` with the same --retry-delays and --topic-prefix", name)
		}
	}
	return nil
}
