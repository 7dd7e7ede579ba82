package embedded

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A backlog is a broker whose rounds of trimming the test makes itself.
type backlog struct {
	*trimmer
	t    *testing.T
	addr string
}

const recordBytes = 512 << 10

// newBacklog fills the topic with 40 records, which are 4 MiB more than a partition keeps.
func newBacklog(t *testing.T, backlogBytes int64) backlog {
	l := limits{partitionBytes: defaultLimits.partitionBytes, backlogBytes: backlogBytes, every: time.Hour}
	broker, err := startBroker(BrokerConfig{}, l)
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	createTopic(t, broker.Addr())
	client := connect(t, broker.Addr(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	value := make([]byte, recordBytes)
	_, _ = rand.Read(value)
	for range 40 {
		produce(t, client, string(value))
	}
	return backlog{&trimmer{limits: l, cluster: broker.cluster, admin: kadm.NewClient(client)}, t, broker.Addr()}
}

func (b backlog) commit(group string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	require.NoError(b.t, b.admin.CommitAllOffsets(patient(b.t), group, offsets))
}

// oldest trims, and returns the first offset that is left.
func (b backlog) oldest() int64 {
	require.NoError(b.t, b.trim(patient(b.t)))
	return b.cluster.PartitionInfo(topic, 0).LogStartOffset
}

func TestBrokerDropsOnlyWhatEveryGroupHasRead(t *testing.T) {
	t.Parallel()
	b := newBacklog(t, defaultLimits.backlogBytes)
	assert.Zero(t, b.oldest(), "nobody reads the topic")

	member := connect(t, b.addr, kgo.ConsumerGroup("starting"), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
	require.NoError(t, member.PollRecords(patient(t), 1).Err())
	b.commit("relay", 0)
	b.commit("quick", 40)
	b.commit("slow", 3)
	assert.Zero(t, b.oldest(), "a member has yet to commit")
	member.Close()
	assert.EqualValues(t, 3, b.oldest())

	b.commit("slow", 40)
	b.oldest()
	assert.InDelta(t, b.partitionBytes-recordBytes, b.cluster.PartitionInfo(topic, 0).NumBytes, recordBytes)
}

func TestAFullBrokerHoldsWritesBackUntilItIsRead(t *testing.T) {
	t.Parallel()
	b := newBacklog(t, 1<<20)
	assert.Zero(t, b.oldest())
	impatient := connect(t, b.addr, kgo.RecordRetries(0), kgo.DisableIdempotentWrite())
	require.ErrorIs(t, impatient.ProduceSync(patient(t), kgo.StringRecord("refused")).FirstErr(), kerr.KafkaStorageError)

	written, refused := make(chan error, 1), b.refusals.Hits()
	connect(t, b.addr, kgo.MetadataMinAge(10*time.Millisecond)).Produce(patient(t), kgo.StringRecord("waits"), func(_ *kgo.Record, err error) { written <- err })
	require.NoError(t, b.refusals.Wait(patient(t), refused+1))
	b.commit("reader", 40)
	assert.Positive(t, b.oldest())
	require.NoError(t, <-written)
}

func TestBrokerTrimsByItself(t *testing.T) {
	t.Parallel()
	b, err := startBroker(BrokerConfig{}, limits{partitionBytes: 1, backlogBytes: 1 << 20, every: 10 * time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(b.Close)
	createTopic(t, b.Addr())
	client := connect(t, b.Addr())
	produce(t, client, "read")
	produce(t, client, "unread")
	backlog{&trimmer{admin: kadm.NewClient(client)}, t, b.Addr()}.commit("reader", 1)
	require.Eventually(t, func() bool { return b.cluster.PartitionInfo(topic, 0).LogStartOffset == 1 }, time.Minute, 10*time.Millisecond)
}
