package txkafka_test

import (
	"bytes"
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/txkafka"
)

const stuckKey = "stuck"

func (r *rig) echoUnlessStuck(msg *message.Message) ([]*message.Message, error) {
	if string(txkafka.RecordOf(msg).Key) == stuckKey {
		return hang(msg)
	}
	return r.echo(msg)
}

func TestThousandsOfRecordsBehindOneKeyHoldUpNoOtherKey(t *testing.T) {
	r := newRig(t, 1)
	r.produce(6000, func(n int) string {
		if n%6 == 5 {
			return strconv.Itoa(n)
		}
		return stuckKey
	})

	first := r.join(r.echoUnlessStuck)
	r.awaitOutputs(1000)
	first.stop()

	// The next owner has too little room for the stuck records, and must still tell them from the finished ones.
	r.produce(10, nil)
	r.join(r.echo, func(c *txkafka.Config) { c.MaxHeldBytes = 1 << 20 })
	r.requireEachOnce()
}

func TestLargeCopiesBehindOneKeyAreHeldOnce(t *testing.T) {
	r := newRig(t, 1)
	padding := bytes.Repeat([]byte("x"), 50<<10)
	var records []*kgo.Record
	for range 100 {
		records = append(records, &kgo.Record{Topic: r.in, Key: []byte(stuckKey), Value: padding, Headers: []kgo.RecordHeader{{Key: "h", Value: padding}}})
	}
	testenv.Produce(t, r.kafka, append(records, &kgo.Record{Topic: r.in, Key: []byte("other")})...)

	r.join(r.echoUnlessStuck, func(c *txkafka.Config) { c.MaxHeldBytes = 1 << 20 })
	require.Equal(t, "other", string(r.awaitOutputs(1)[0].Key))
}

func TestAddedPartitionsAreReadFromTheirStartAndCountAsLag(t *testing.T) {
	r := newRig(t, 1)
	r.produce(1, nil)
	m := r.join(r.echoUnlessStuck)
	r.awaitOutputs(1)

	added, err := r.admin.CreatePartitions(t.Context(), 1, r.in)
	require.NoError(t, err)
	require.NoError(t, added.Error())
	testenv.Eventually(t, "the new partition", func() bool {
		ends, err := r.admin.ListEndOffsets(t.Context(), r.in)
		return err == nil && ends.Error() == nil && len(ends[r.in]) == 2
	})
	writer := testenv.Client(t, r.kafka, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(t, writer.ProduceSync(t.Context(),
		&kgo.Record{Topic: r.in, Partition: 1, Key: []byte("first")}, &kgo.Record{Topic: r.in, Partition: 1, Key: []byte(stuckKey)}).FirstErr())

	require.Equal(t, "first", string(r.awaitOutputs(2)[1].Key))
	testenv.Eventually(t, "a lag of 1", func() bool { return m.metric("payonce_consumer_lag") == 1 && m.Ready(t.Context()) == nil })
	require.Zero(t, m.metric("payonce_consumer_offset_resets_total"))
}
