package notify

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
)

// The dead-letter topic is the only store of dead letters: those that have been dealt with are deleted from it.
// A consumer group's position would not do as the mark, since Kafka forgets an idle group's after a week.

// transactionBytes is about the most that a replay holds in memory.
const transactionBytes = 1 << 20

// Letter is a webhook that waits for an operator. Its text is safe to print.
type Letter struct {
	OrderID  string    `json:"order_id"` // the record's key
	FailedAt time.Time `json:"failed_at"`
	Attempts int       `json:"attempts"`
	Cause    string    `json:"cause"`
	Error    string    `json:"error"`
	Origin   string    `json:"origin"` // topic/partition/offset of the result or event

	record *kgo.Record
}

// EachLetter visits the dead letters until visit is done.
func EachLetter(ctx context.Context, cluster kafka.Config, visit func(Letter) (done bool)) error {
	reader, err := cluster.NewReader(cluster.Name(deadLetterTopic))
	if err != nil {
		return err
	}
	defer reader.Close()
	err = reader.Read(ctx, nil, func(record *kgo.Record) bool {
		h := retrytopic.ParseHeaders(record.Headers)
		letter := Letter{
			OrderID: text.Clean(string(record.Key), 300), FailedAt: record.Timestamp.UTC(),
			Attempts: h.Attempts, Cause: h.Cause, Error: h.Error, Origin: h.Origin, record: record,
		}
		if len(h.History) > 0 {
			letter.FailedAt = h.History[len(h.History)-1].At
		}
		return visit(letter)
	})
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("topic %s does not exist: check --topic-prefix, and that `payonce notify` has run", cluster.Name(deadLetterTopic))
	}
	return err
}

// Replay sends the picked letters through their retry topics again, and says how many there were.
func Replay(ctx context.Context, cluster kafka.Config, pick func(Letter) bool) (int, error) {
	return remove(ctx, cluster, pick, func(letter *kgo.Record) *kgo.Record {
		from := results
		if strings.HasPrefix(retrytopic.ParseHeaders(letter.Headers).Origin, cluster.Name(paymentEvents.topic)+"/") {
			from = paymentEvents
		}
		return &kgo.Record{Topic: cluster.Name(from.retryTopic(0)), Key: letter.Key, Value: letter.Value, Headers: retrytopic.ReplayHeaders(letter.Headers)}
	})
}

// Discard deletes the picked letters, and says how many there were.
func Discard(ctx context.Context, cluster kafka.Config, pick func(Letter) bool) (int, error) {
	return remove(ctx, cluster, pick, func(*kgo.Record) *kgo.Record { return nil })
}

// remove takes the picked letters off the topic, and writes their successors, if any.
//
// Kafka deletes only from the start of a partition, so the other letters are copied to the end. Nothing is
// deleted before all is written: a crash can repeat a letter, under the same webhook id, but cannot lose one.
func remove(ctx context.Context, cluster kafka.Config, pick func(Letter) bool, successor func(*kgo.Record) *kgo.Record) (picked int, err error) {
	producer, err := kafkaclient.NewTransactor(ctx, cluster.Cluster(), deadLetterTopic+"-"+rand.Text()[:12])
	if err != nil {
		return 0, err
	}
	defer producer.Close()

	var (
		read       kadm.Offsets
		batch      []*kgo.Record
		batchBytes int
		writeErr   error
	)
	err = EachLetter(ctx, cluster, func(letter Letter) (done bool) {
		old := letter.record
		read.Add(kadm.Offset{Topic: old.Topic, Partition: old.Partition, At: old.Offset + 1, LeaderEpoch: -1})
		next := &kgo.Record{Topic: old.Topic, Key: old.Key, Value: old.Value, Headers: old.Headers}
		if pick(letter) {
			picked++
			next = successor(old)
		}
		if next != nil {
			batch, batchBytes = append(batch, next), batchBytes+kafkaclient.RecordSize(next)
		}
		if batchBytes >= transactionBytes {
			writeErr, batch, batchBytes = producer.Append(ctx, batch), nil, 0
		}
		return writeErr != nil
	})
	if err = cmp.Or(err, writeErr); err == nil && len(batch) > 0 {
		err = producer.Append(ctx, batch)
	}
	if err != nil || len(read) == 0 {
		return 0, err
	}
	return picked, deleteBefore(ctx, cluster, read)
}

func deleteBefore(ctx context.Context, cluster kafka.Config, offsets kadm.Offsets) error {
	client, err := cluster.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	deleted, err := kadm.NewClient(client).DeleteRecords(ctx, offsets)
	if err = cmp.Or(err, deleted.Error()); err != nil {
		return fmt.Errorf("the letters were copied, but not deleted from %s, which takes the right Delete: %w", cluster.Name(deadLetterTopic), err)
	}
	return nil
}
