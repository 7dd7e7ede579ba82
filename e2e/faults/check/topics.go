package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// CopyHeader marks a record that the test itself wrote to orders, which is no fault of the pipeline's.
const CopyHeader = "test-copy"

const endHeader = "test-end"

// Topics names the pipeline's topics.
type Topics struct {
	Orders   string
	Hops     []string // each retry topic in turn, then the dead-letter queue
	Payments string
	Commands string
	Changes  string
}

// Witness is a read_committed reader of every topic, for the whole of a run. So it sees what any
// other reader would, when that reader would.
type Witness struct {
	topics   Topics
	notice   func(orderID, state string)
	client   sarama.Client
	consumer sarama.Consumer
	readers  []*partitionReader
	reading  sync.WaitGroup
	closing  sync.Once

	mu      sync.Mutex
	records Records
}

type partitionReader struct {
	sarama.PartitionConsumer
	topic     string
	partition int32
	done      chan struct{}
	sawEnd    bool
}

// Watch starts reading the topics from their beginning. It gives notice of each phase and each result as it sees them.
func Watch(brokers []string, clientID string, topics Topics, notice func(orderID, state string)) (*Witness, error) {
	client, err := sarama.NewClient(brokers, witnessConfig(clientID))
	if err != nil {
		return nil, fmt.Errorf("witness: %w", err)
	}
	w := &Witness{topics: topics, notice: notice, client: client}
	w.records = Records{Hops: make([][]Event, len(topics.Hops)), Copies: map[string]int{}}
	if w.consumer, err = sarama.NewConsumerFromClient(client); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	for _, topic := range append([]string{topics.Orders, topics.Payments, topics.Commands, topics.Changes}, topics.Hops...) {
		if err := w.follow(topic); err != nil {
			w.Close()
			return nil, fmt.Errorf("witness of %s: %w", topic, err)
		}
	}
	return w, nil
}

func witnessConfig(clientID string) *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = clientID
	config.Version = sarama.V3_0_0_0
	config.Metadata.AllowAutoTopicCreation = false
	config.Metadata.Retry.Max = 20
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Retry.Backoff = 500 * time.Millisecond
	// Ten fetches a second, however many commits there are: cheap, and exact to 100 ms.
	config.Consumer.Fetch.Min = 1 << 20
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Retry.Max = 100
	return config
}

func (w *Witness) follow(topic string) error {
	partitions, err := w.client.Partitions(topic)
	if err != nil {
		return err
	}
	for _, partition := range partitions {
		consumer, err := w.consumer.ConsumePartition(topic, partition, sarama.OffsetOldest)
		if err != nil {
			return err
		}
		reader := &partitionReader{PartitionConsumer: consumer, topic: topic, partition: partition, done: make(chan struct{})}
		w.readers = append(w.readers, reader)
		w.reading.Go(func() {
			finish := sync.OnceFunc(func() { close(reader.done) })
			defer finish()
			for message := range consumer.Messages() {
				if !hasHeader(message, endHeader) {
					w.note(message)
				} else if !reader.sawEnd {
					reader.sawEnd = true
					finish()
				}
			}
		})
	}
	return nil
}

func hasHeader(message *sarama.ConsumerMessage, key string) bool {
	return slices.ContainsFunc(message.Headers, func(h *sarama.RecordHeader) bool { return string(h.Key) == key })
}

func (w *Witness) note(message *sarama.ConsumerMessage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	id, err := w.file(message)
	if err == nil && id != string(message.Key) {
		err = fmt.Errorf("key %q on order %q", message.Key, id)
	}
	if err != nil {
		w.records.Unreadable = append(w.records.Unreadable, fmt.Sprintf("%s/%d at %d: %v", message.Topic, message.Partition, message.Offset, err))
	}
}

func (w *Witness) file(message *sarama.ConsumerMessage) (orderID string, err error) {
	records := &w.records
	switch message.Topic {
	case w.topics.Payments:
		result, body, err := decodeResult(message.Value)
		if err == nil {
			result.SeenAt = time.Now()
			records.Results, records.Bodies = append(records.Results, result), append(records.Bodies, body)
			w.notice(result.OrderID, result.Status)
		}
		return result.OrderID, err
	case w.topics.Commands:
		command, err := decodeCommand(message.Value)
		if err == nil {
			records.Commands = append(records.Commands, command)
		}
		return command.OrderID, err
	case w.topics.Changes:
		change, body, err := decodeChange(message.Value)
		if err == nil {
			records.Changes = append(records.Changes, change)
			if body.Type != "" {
				records.Bodies = append(records.Bodies, body)
			}
			w.notice(change.OrderID, change.Phase)
		}
		return change.OrderID, err
	}
	event, err := decodeEvent(message.Value)
	if err != nil {
		return "", err
	}
	switch hop := slices.Index(w.topics.Hops, message.Topic); {
	case hop >= 0:
		records.Hops[hop] = append(records.Hops[hop], event)
	case hasHeader(message, CopyHeader):
		records.Copies[event.OrderID]++
	default:
		records.Orders = append(records.Orders, event)
	}
	return event.OrderID, nil
}

// Bodies returns the webhooks that are due so far.
func (w *Witness) Bodies() []Body {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clip(w.records.Bodies)
}

// Finish returns everything that was committed before the call. It writes a last record to each
// partition and reads up to it, which also waits out any open transaction. Stop the pipeline
// first, or it will take those records for bad orders.
func (w *Witness) Finish(ctx context.Context) (Records, error) {
	producer, err := sarama.NewSyncProducerFromClient(w.client)
	if err != nil {
		return Records{}, err
	}
	var ends []*sarama.ProducerMessage
	for _, reader := range w.readers {
		ends = append(ends, &sarama.ProducerMessage{
			Topic: reader.topic, Partition: reader.partition, Headers: []sarama.RecordHeader{{Key: []byte(endHeader)}},
		})
	}
	if err := errors.Join(producer.SendMessages(ends), producer.Close()); err != nil {
		return Records{}, fmt.Errorf("marking the end of the topics: %w", err)
	}
	for _, reader := range w.readers {
		select {
		case <-reader.done:
			if !reader.sawEnd {
				return Records{}, fmt.Errorf("the reader of %s/%d stopped early: its offset went out of range", reader.topic, reader.partition)
			}
		case <-ctx.Done():
			return Records{}, fmt.Errorf("a read_committed reader cannot reach the end of %s/%d: %w", reader.topic, reader.partition, ctx.Err())
		}
	}
	w.Close()
	return w.records, nil
}

// Abandon stops reading, and returns what was seen so far.
func (w *Witness) Abandon() Records {
	w.Close()
	return w.records
}

// Close stops reading. It can be called again.
func (w *Witness) Close() {
	w.closing.Do(func() {
		for _, reader := range w.readers {
			reader.AsyncClose()
		}
		w.reading.Wait()
		_ = w.consumer.Close()
		_ = w.client.Close()
	})
}
