package deadletter

import (
	"bytes"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
)

func TestAnyRecordIsKeptAndReplayedByteForByte(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	r.work.describe = func(id string) error {
		if id == "panic" {
			panic("boom")
		}
		return nil
	}
	records := []*kgo.Record{
		{Key: nil, Value: nil},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("a\x00\xff"), Value: []byte("\x00\xc3"), Headers: []kgo.RecordHeader{
			{Key: "twice", Value: nil}, {Key: "twice", Value: []byte{}}, {Key: "\xff\x00", Value: []byte("\x00\xfe")}, {Key: ""},
		}},
		{Key: bytes.Repeat([]byte("k"), 10_000), Value: bytes.Repeat([]byte{0xff}, 1<<20)},
		{Key: []byte("panic"), Timestamp: time.Now().Add(30 * time.Minute)},
		r.dead("\x00\xff", Summary{ID: "\x00\x1b[2J", Amount: math.MaxInt64, Currency: "USD"}),
	}
	for _, record := range records {
		record.Topic = r.kafka.Name(kafka.DeadLetterTopic)
	}
	producer := testenv.Client(t, r.kafka, kgo.ProducerBatchMaxBytes(kafkaclient.MaxRecordBytes))
	require.NoError(t, producer.ProduceSync(t.Context(), records...).FirstErr())
	in := r.instance()
	in.start()

	stored := in.awaitOpen(len(records))
	slices.Reverse(stored)
	assert.Equal(t, `\x00\x1b[2J`, stored[5].OrderID)
	assert.Empty(t, get[backlogSummary](in, "/summary").Totals)
	assert.LessOrEqual(t, stored[4].DeadAt, millis.Now())
	for i, l := range stored {
		kept := get[detail](in, fmt.Sprint("/", l.ID)).Record.kafka()
		require.Equal(t, &kgo.Record{Key: records[i].Key, Value: records[i].Value, Headers: records[i].Headers}, kept)
		post[letter](in, http.StatusOK, fmt.Sprint("/", l.ID, "/replay"), "")
	}

	var replayed []*kgo.Record
	testenv.Eventually(t, "the replays", func() bool {
		replayed = testenv.ReadAll(t, r.kafka, r.kafka.Name(kafka.RetryTopic(0)))
		return len(replayed) == len(records)
	})
	for i, record := range replayed {
		assert.Equal(t, records[i].Key, record.Key)
		assert.Equal(t, records[i].Value, record.Value)
		assert.Equal(t, 1, retrytopic.ParseHeaders(record.Headers).Replays)
	}
	assert.Equal(t, records[2].Headers, replayed[2].Headers[:4])
}

func TestARecordIsStoredOnceHoweverOftenItIsDelivered(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	twin := r.dead("conflict", order("o1"))
	testenv.Produce(t, r.kafka, twin, new(*twin)) // equal, but two records
	in := r.instance()
	stop := in.start()
	first := in.awaitOpen(2)[0]
	post[letter](in, http.StatusOK, fmt.Sprint("/", first.ID, "/discard"), "")
	stop()

	_, err := kadm.NewClient(testenv.Client(t, r.kafka)).DeleteGroup(t.Context(), twin.Topic)
	require.NoError(t, err)
	testenv.Produce(t, r.kafka, r.dead("timeout", order("last")))
	in = r.instance()
	in.start()
	testenv.Eventually(t, "the last letter", func() bool { return len(get[page](in, "?order_id=last").Items) == 1 })
	assert.Equal(t, 4, r.work.count("describe o1"))
	assert.Len(t, get[page](in, "?state=all").Items, 3)
	assert.Len(t, get[page](in, "?state=discarded").Items, 1)
}

func TestARecreatedTopicHidesNoLetter(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	junk := func(count int) (records []*kgo.Record) { // alike in all but their time
		for range count {
			records = append(records, r.dead("undecodable", Summary{}))
		}
		return records
	}
	testenv.Produce(t, r.kafka, junk(2)...)
	in := r.instance()
	in.start()
	in.awaitOpen(2)

	testenv.Recreate(t, r.kafka, 1, kafka.DeadLetterTopic)
	testenv.Produce(t, r.kafka, junk(3)...)
	in.awaitOpen(5)
}

func TestAnOffsetLostToRetentionIsReportedAndPassed(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	records := r.orders(4)
	testenv.Produce(t, r.kafka, records[0])
	in := r.instance()
	stop := in.start()
	admin, topic := kadm.NewClient(testenv.Client(t, r.kafka)), records[0].Topic
	testenv.Eventually(t, "a commit", func() bool {
		commits, err := admin.FetchOffsets(t.Context(), topic)
		return err == nil && commits[topic][0].At == 1
	})
	stop()
	require.Contains(t, in.scrape(), "payonce_dead_letter_offset_gaps_total 0")

	testenv.Produce(t, r.kafka, records[1:]...)
	_, err := admin.DeleteRecords(t.Context(), kadm.Offsets{topic: {0: {Topic: topic, At: 3}}})
	require.NoError(t, err)
	in = r.instance()
	in.start()
	assert.Equal(t, "o4", in.awaitOpen(2)[0].OrderID)
	assert.Contains(t, in.scrape(), "payonce_dead_letter_offset_gaps_total 1")
}

func TestLettersDeletedWhileTheGroupHasNoPositionAreWarnedOf(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	topic := r.kafka.Name(kafka.DeadLetterTopic)
	testenv.Produce(t, r.kafka, r.orders(2)...)
	_, err := kadm.NewClient(testenv.Client(t, r.kafka)).DeleteRecords(t.Context(), kadm.Offsets{topic: {0: {Topic: topic, At: 1}}})
	require.NoError(t, err)
	in := r.instance()
	in.start()
	assert.Equal(t, "o2", in.awaitOpen(1)[0].OrderID)
	assert.True(t, in.log.has("offsets.retention.minutes"))
	assert.Contains(t, in.scrape(), "payonce_dead_letter_offset_gaps_total 0", "a new deployment looks the same, and has lost nothing")
	assert.Len(t, testenv.ReadAll(t, r.kafka, r.kafka.Name(kafka.RecoveryTopic)), 1)
}

func TestStoredLettersThatExpireWithTheirTransactionMarkerLeaveNoGap(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	client, topic, records := testenv.Client(t, r.kafka), r.kafka.Name(kafka.DeadLetterTopic), r.orders(2)
	writer, err := kafkaclient.NewTransactor(t.Context(), r.kafka.Cluster(), "writer")
	require.NoError(t, err)
	defer writer.Close()
	require.NoError(t, writer.Append(t.Context(), records[:1]))
	stop := r.instance().start()
	testenv.Eventually(t, "a commit past the marker", func() bool { return testenv.Committed(t, client, topic, topic)[0].At == 2 })
	stop()

	_, err = kadm.NewClient(client).DeleteRecords(t.Context(), kadm.Offsets{topic: {0: {Topic: topic, At: 2}}})
	require.NoError(t, err)
	require.NoError(t, writer.Append(t.Context(), records[1:]))
	in := r.instance()
	in.start()
	in.awaitOpen(2)
	assert.Contains(t, in.scrape(), "payonce_dead_letter_offset_gaps_total 0")
	assert.Empty(t, testenv.ReadAll(t, r.kafka, r.kafka.Name(kafka.RecoveryTopic)))
}

func TestIngestWaitsForTheRegistryAndTheDatabase(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3)
	var registryUp atomic.Bool
	r.work.describe = func(string) error {
		if !registryUp.Load() {
			return errUnavailable
		}
		return nil
	}
	in := r.instance()
	require.NoError(t, r.db.Exec("ALTER TABLE dead_letter_records RENAME TO away").Error)
	testenv.Produce(t, r.kafka, r.orders(20)...)
	in.start()

	testenv.Eventually(t, "a wait for the registry", func() bool { return in.log.has("describe a dead letter") })
	registryUp.Store(true)
	testenv.Eventually(t, "a wait for the database", func() bool { return in.log.has("store dead letters") })
	require.NoError(t, r.db.Exec("ALTER TABLE away RENAME TO dead_letter_records").Error)
	for _, l := range in.awaitOpen(20) {
		assert.Equal(t, int64(100), l.Amount)
	}
	testenv.Eventually(t, "readiness", func() bool { return in.request(http.MethodGet, "/readyz", "").Code == http.StatusOK })
}

func TestMembersJoinAndLeaveUnderBacklog(t *testing.T) {
	t.Parallel()
	r := newRig(t, 4)
	records := r.orders(300)
	testenv.Produce(t, r.kafka, records[:150]...)
	first, second := r.instance(), r.instance()
	stopFirst := first.start()
	testenv.Eventually(t, "a first letter", func() bool { return len(get[page](first, "").Items) > 0 })
	second.start()
	testenv.Eventually(t, "the second member", func() bool { return second.ready(t.Context()) == nil })
	testenv.Produce(t, r.kafka, records[150:]...)
	stopFirst()
	second.awaitOpen(len(records))
	assert.Contains(t, second.scrape(), "payonce_dead_letter_offset_gaps_total 0")
}

func TestTheConsumerWaitsForItsTopic(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	r.kafka = testenv.Kafka(t)
	testenv.Topics(t, r.kafka, 1, kafka.RetryTopic(0))
	in := r.instance()
	in.start()
	testenv.Eventually(t, "a complaint", func() bool { return in.log.has("payonce setup") })
	assert.Equal(t, http.StatusServiceUnavailable, in.request(http.MethodGet, "/readyz", "").Code)

	testenv.Topics(t, r.kafka, 1, kafka.DeadLetterTopic)
	testenv.Produce(t, r.kafka, r.orders(1)...)
	in.awaitOpen(1)
}

func TestARedeliveryTrustsNoLetterThatTheStandbyLacks(t *testing.T) {
	primary := testenv.StartPrimary(t)
	r := newStoreRig(t)
	in := r.instance()
	batch := []incoming{newIncoming(r.orders(1)[0], []byte("{}"), order("o1"))}
	primary.RequireRepeatWaits(func() error { return in.save(t.Context(), batch) })
	assert.Contains(t, in.scrape(), "payonce_dead_letters_stored_total 0", "the write that was cut off had stored it")
}

// A new release must recognise the records that an older one has stored.
func TestTheFingerprintOfARecordNeverChanges(t *testing.T) {
	t.Parallel()
	records := &exactUnmarshaler{}
	msg, err := records.Unmarshal(&sarama.ConsumerMessage{Key: []byte("o1"), Headers: []*sarama.RecordHeader{{Key: []byte("h"), Value: []byte{}}}})
	require.NoError(t, err)
	require.NoError(t, records.fill(msg))
	record := &kgo.Record{Partition: 3, Offset: 17, Timestamp: time.UnixMilli(1769860800000)}
	assert.Equal(t, "74182b7629b529a473d72706ac097d64", fingerprint(record, msg.Payload))
}
