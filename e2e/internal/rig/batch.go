package rig

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/testenv"
)

// Pack makes one zstd batch of the records, however large they are. A client library would split it.
func (p *Pipeline) Pack(records ...*kgo.Record) []byte {
	p.t.Helper()
	var packed bytes.Buffer
	encoder, err := zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	require.NoError(p.t, err)
	var body []byte
	for i, r := range records {
		record := kmsg.Record{OffsetDelta: int32(i), Key: r.Key, Value: r.Value}
		for _, header := range r.Headers {
			record.Headers = append(record.Headers, kmsg.Header{Key: header.Key, Value: header.Value})
		}
		body = record.AppendTo(body[:0]) // it begins with a length of 0
		_, _ = encoder.Write(binary.AppendVarint(nil, int64(len(body)-1)))
		_, _ = encoder.Write(body[1:]) // Close reports any error
	}
	require.NoError(p.t, encoder.Close())

	now := time.Now().UnixMilli()
	batch := (&kmsg.RecordBatch{
		Length: int32(49 + packed.Len()), PartitionLeaderEpoch: -1, Magic: 2, Attributes: int16(kgo.CodecZstd),
		LastOffsetDelta: int32(len(records) - 1), FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: int32(len(records)), Records: packed.Bytes(),
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

// ProduceBatch writes what Pack made to a partition.
func (p *Pipeline) ProduceBatch(topic string, partition int32, batch []byte) {
	p.t.Helper()
	topics, err := p.admin.ListTopics(p.t.Context(), p.Kafka.Name(topic))
	require.NoError(p.t, err)
	details := topics[p.Kafka.Name(topic)]
	req := kmsg.NewPtrProduceRequest()
	req.Acks, req.TimeoutMillis = -1, 60_000
	req.Topics = []kmsg.ProduceRequestTopic{{
		Topic: details.Topic, TopicID: details.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}
	resp, err := req.RequestWith(p.t.Context(), p.client.Broker(int(details.Partitions[partition].Leader)))
	require.NoError(p.t, err)
	require.NoError(p.t, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
}

// AwaitEnd waits until a group, named without the prefix, has committed the end of a topic. Unlike AwaitConsumed, it reads no record.
func (p *Pipeline) AwaitEnd(group, topic string) {
	p.t.Helper()
	ends, err := p.admin.ListEndOffsets(p.t.Context(), p.Kafka.Name(topic))
	require.NoError(p.t, err)
	testenv.Eventually(p.t, group+" to reach the end of "+topic, func() bool {
		committed := testenv.Committed(p.t, p.client, p.Kafka.Name(group), p.Kafka.Name(topic))
		for partition, end := range ends[p.Kafka.Name(topic)] {
			if committed[partition].At < end.Offset {
				return false
			}
		}
		return true
	})
}

// Refused stands for a record that the gateway would not send.
const Refused = "(refused)"

// Subscribe makes a gateway consumer of a topic's bytes, and returns a function that fetches the next keys.
// It steps past a record that the gateway refuses to send, and lists that one as Refused.
func (p *Pipeline) Subscribe(gateway *Process, topic string) (nextKeys func() []string) {
	p.t.Helper()
	const plain = "Content-Type: application/vnd.kafka.v2+json"
	created := Call(p.t, http.MethodPost, gateway.URL()+"/consumers/reader", `{"format":"binary","auto.offset.reset":"earliest"}`, plain)
	require.Equal(p.t, http.StatusOK, created.Status, created.Body)
	instance := Decode[map[string]string](p.t, created)["base_uri"]
	subscribed := Call(p.t, http.MethodPost, instance+"/subscription", `{"topics":["`+topic+`"]}`, plain)
	require.Equal(p.t, http.StatusNoContent, subscribed.Status, subscribed.Body)
	return func() (keys []string) {
		answer := Call(p.t, http.MethodGet, instance+"/records?timeout=200", "", "Accept: application/vnd.kafka.binary.v2+json")
		if answer.Status == http.StatusUnprocessableEntity {
			at := Decode[struct {
				Position struct{ Partition, Offset int }
			}](p.t, answer).Position
			past := fmt.Sprintf(`{"offsets":[{"topic":%q,"partition":%d,"offset":%d}]}`, topic, at.Partition, at.Offset+1)
			moved := Call(p.t, http.MethodPost, instance+"/positions", past, plain)
			require.Equal(p.t, http.StatusNoContent, moved.Status, moved.Body)
			return []string{Refused}
		}
		require.Equal(p.t, http.StatusOK, answer.Status, answer.Body)
		for _, record := range Decode[[]struct{ Key []byte }](p.t, answer) {
			keys = append(keys, string(record.Key))
		}
		return keys
	}
}

// AwaitAudited waits until an audit service has read at least n orders from the orders topic.
func (p *Pipeline) AwaitAudited(audit *Process, n int) {
	p.t.Helper()
	type stage struct {
		Name  string
		Count int
	}
	testenv.Eventually(p.t, "the audit to count the orders", func() bool {
		stages := Get[struct{ Stages []stage }](p.t, audit.URL()+"/v1/audit").Stages
		return slices.ContainsFunc(stages, func(s stage) bool { return s.Name == Orders && s.Count >= n })
	})
}
