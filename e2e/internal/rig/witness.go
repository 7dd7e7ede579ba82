package rig

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

// The topics, spelled out because their names are a promise too.
const (
	Orders   = "orders"
	Retry0   = "payment-retry-0"
	Retry1   = "payment-retry-1"
	DLQ      = "payment-dlq"
	Payments = "payments"
	Commands = "payment-commands"
	Events   = "payment-events"
)

// Record is what a read_committed reader got.
type Record struct {
	Key, Value []byte
	Headers    map[string]string
	Size       int // of its key, value and headers
	Partition  int32
	Offset     int64
	Time       time.Time
}

// witness reads topics with stock watermill-kafka, which shares no code with the product's transactions.
type witness struct {
	t     testing.TB // the pipeline's owner
	kafka kafka.Config

	mu          sync.Mutex
	subscribers []*wmkafka.Subscriber
	records     map[string][]Record // by full topic name, from the first time it is asked for
	reading     sync.WaitGroup
}

func newWitness(t testing.TB, cfg kafka.Config) *witness {
	w := &witness{t: t, kafka: cfg, records: map[string][]Record{}}
	t.Cleanup(w.forget)
	return w
}

// forget stops reading. A topic that is asked for afterwards is read from its start.
func (w *witness) forget() {
	for _, subscriber := range w.subscribers {
		w.reading.Go(func() { _ = subscriber.Close() })
	}
	w.reading.Wait()
	w.subscribers, w.records = nil, map[string][]Record{}
}

func (w *witness) seen(topic string) ([]Record, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if records, following := w.records[topic]; following {
		return slices.Clone(records), nil
	}

	config := wmkafka.DefaultSaramaSubscriberConfig()
	config.Version = sarama.V3_0_0_0
	config.Metadata.AllowAutoTopicCreation = false
	config.Metadata.Full = false
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.MaxWaitTime = 250 * time.Millisecond
	subscriber, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
		Brokers: w.kafka.Brokers, Unmarshaler: w, OverwriteSaramaConfig: config,
	}, watermill.NopLogger{})
	if err != nil {
		return nil, err
	}
	w.subscribers = append(w.subscribers, subscriber)
	messages, err := subscriber.Subscribe(w.t.Context(), topic)
	if err != nil {
		return nil, err
	}
	w.records[topic] = nil
	w.reading.Go(func() {
		for msg := range messages {
			msg.Ack()
		}
	})
	return nil, nil
}

// Unmarshal keeps the record, because a Watermill message has no place for a key or a null.
func (w *witness) Unmarshal(m *sarama.ConsumerMessage) (*message.Message, error) {
	record := Record{
		Key: m.Key, Value: m.Value, Headers: map[string]string{}, Size: len(m.Key) + len(m.Value),
		Partition: m.Partition, Offset: m.Offset, Time: m.Timestamp,
	}
	for _, header := range m.Headers {
		record.Headers[string(header.Key)] = string(header.Value)
		record.Size += len(header.Key) + len(header.Value)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records[m.Topic] = append(w.records[m.Topic], record)
	return message.NewMessage("", nil), nil
}

// Seen is what has been read of a topic so far. It is cheap, for waiting on a record.
func (p *Pipeline) Seen(topic string) []Record {
	p.t.Helper()
	records, err := p.witness.seen(p.Kafka.Name(topic))
	require.NoError(p.t, err)
	return records
}

// Read is every committed record of a topic, for saying that there are no more.
func (p *Pipeline) Read(topic string) []Record {
	p.t.Helper()
	// Sarama hides transaction markers, so it cannot tell where a topic ends. Another client can.
	committed := testenv.ReadAll(p.t, p.Kafka, p.Kafka.Name(topic))
	var records []Record
	testenv.Eventually(p.t, "the witness to reach the end of "+topic, func() bool {
		records = p.Seen(topic)
		reached := map[int32]int64{}
		for _, r := range records {
			reached[r.Partition] = r.Offset + 1
		}
		return !slices.ContainsFunc(committed, func(r *kgo.Record) bool { return r.Offset >= reached[r.Partition] })
	})
	return records
}

// RecordsOf is the order's records on a topic.
func (p *Pipeline) RecordsOf(o *Order, topic string) []Record {
	p.t.Helper()
	return byKey(p.Read(topic))[o.ID]
}

// AwaitRecord returns the order's first record on a topic.
func (p *Pipeline) AwaitRecord(o *Order, topic string) Record {
	p.t.Helper()
	var records []Record
	testenv.Eventually(p.t, o.ID+" on "+topic, func() bool {
		records = byKey(p.Seen(topic))[o.ID]
		return len(records) > 0
	})
	return records[0]
}

func byKey(records []Record) map[string][]Record {
	keyed := map[string][]Record{}
	for _, r := range records {
		keyed[string(r.Key)] = append(keyed[string(r.Key)], r)
	}
	return keyed
}
