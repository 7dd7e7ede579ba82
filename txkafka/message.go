package txkafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
)

// UUIDHeader is where watermill-kafka keeps a message's UUID, so that either
// library reads the other's messages. Without it, the UUID is topic/partition/offset.
const UUIDHeader = "_watermill_message_uuid"

// KeyMetadata is the metadata entry that becomes an outgoing record's key.
const KeyMetadata = "_kafka_key"

type (
	handoffKey  struct{}
	outgoingKey struct{}
)

// RecordOf returns the record behind a delivered message, or nil for any other
// message. It has what Watermill's metadata cannot hold: the key, and the
// headers in order. It must not be changed.
func RecordOf(msg *message.Message) *kgo.Record {
	if h := handoffOf(msg.Context()); h != nil {
		return h.record
	}
	return nil
}

// NewMessage wraps a record so that it is published exactly as it is, to its
// own topic whichever one Publish is given.
func NewMessage(record *kgo.Record) *message.Message {
	msg := message.NewMessage("", record.Value)
	msg.SetContext(context.WithValue(context.Background(), outgoingKey{}, record))
	return msg
}

// Stopping is closed when the subscription that delivered the context's message
// begins to shut down. A handler that is only waiting should give up then; one
// that is working has until its context ends.
func Stopping(ctx context.Context) <-chan struct{} {
	if h := handoffOf(ctx); h != nil {
		return h.stopping
	}
	return nil
}

// DiscardOutputs drops what has been published so far for a delivered message. It is for
// middleware that acks a message although its handler has failed.
func DiscardOutputs(msg *message.Message) {
	if h := handoffOf(msg.Context()); h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.outputs = nil
	}
}

// Transactional is the middleware that ties a handler's outputs to its input.
// Watermill does not tell Publish which message the outputs came from.
func Transactional(next message.HandlerFunc) message.HandlerFunc {
	return func(in *message.Message) ([]*message.Message, error) {
		h := handoffOf(in.Context())
		outputs, err := next(in)
		for _, out := range outputs {
			out.SetContext(context.WithValue(out.Context(), handoffKey{}, h))
		}
		return outputs, err
	}
}

func handoffOf(ctx context.Context) *handoff {
	h, _ := ctx.Value(handoffKey{}).(*handoff)
	return h
}

func toMessage(ctx context.Context, record *kgo.Record) *message.Message {
	msg := message.NewMessageWithContext(ctx, "", record.Value)
	for _, header := range record.Headers {
		if header.Key == UUIDHeader {
			msg.UUID = string(header.Value)
		} else {
			msg.Metadata.Set(header.Key, string(header.Value))
		}
	}
	if msg.UUID == "" {
		msg.UUID = record.Topic + "/" + strconv.Itoa(int(record.Partition)) + "/" + strconv.FormatInt(record.Offset, 10)
	}
	return msg
}

func toRecords(topic string, messages []*message.Message) (records []*kgo.Record, err error) {
	records = make([]*kgo.Record, len(messages))
	for i, msg := range messages {
		if records[i], err = toRecord(topic, msg); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func toRecord(topic string, msg *message.Message) (*kgo.Record, error) {
	record, exact := msg.Context().Value(outgoingKey{}).(*kgo.Record)
	if !exact {
		record = &kgo.Record{Topic: topic, Value: msg.Payload}
		record.Headers = []kgo.RecordHeader{{Key: UUIDHeader, Value: []byte(msg.UUID)}}
		for _, name := range slices.Sorted(maps.Keys(msg.Metadata)) {
			if value := []byte(msg.Metadata[name]); name == KeyMetadata {
				record.Key = value
			} else {
				record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: value})
			}
		}
	}
	// Refused here, a bad output fails its own message and not the whole transaction.
	if record.Topic == "" {
		return nil, fmt.Errorf("txkafka: message %q has no topic", msg.UUID)
	}
	if size := kafkaclient.RecordSize(record); size > kafkaclient.MaxRecordBytes {
		return nil, fmt.Errorf("txkafka: a record of %d bytes for %s is over the limit of %d", size, record.Topic, kafkaclient.MaxRecordBytes)
	}
	return record, nil
}
