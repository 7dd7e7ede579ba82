package limits

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

// Each case sends failing orders whose records are padded by a header, which a hop must copy.
func BenchmarkHopSize(b *testing.B) {
	const orders = 12
	for _, c := range []struct {
		name, topicLimit string
		padding          int
		endsIn           string
	}{
		{"at the limit", "", kafkaclient.MaxRecordBytes - kafka.MinBatchBytes, rig.Retry0},
		{"past the limit", "", kafkaclient.MaxRecordBytes, rig.DLQ},
		{"past the limit of the topics", "1048588", 2 << 20, rig.DLQ},
	} {
		b.Run(c.name, func(b *testing.B) {
			p := rig.Prepare(b, "PAYONCE_RETRY_DELAYS=1h")
			if c.topicLimit != "" {
				p.SetTopicConfig(rig.Retry0, "max.message.bytes", c.topicLimit)
				p.SetTopicConfig(rig.DLQ, "max.message.bytes", c.topicLimit)
			}
			payment := p.Exec("payment").Cap().AwaitReady()
			producer := testenv.Client(b, p.Kafka, kgo.ProducerBatchMaxBytes(2*kafkaclient.MaxRecordBytes), kgo.RecordPartitioner(kgo.ManualPartitioner()))

			began := time.Now()
			for range orders {
				record := p.Records(0, rig.Foreign(check.Broken))[0]
				record.Headers = []kgo.RecordHeader{{Key: "padding", Value: make([]byte, c.padding)}}
				require.NoError(b, producer.ProduceSync(b.Context(), record).FirstErr())
			}
			testenv.Eventually(b, "every hop to be committed", func() bool { return p.Committed(rig.Orders)[0].At == orders })
			b.ReportMetric(time.Since(began).Seconds()*1000/orders, "ms/record")
			require.Len(b, testenv.ReadAll(b, p.Kafka, p.Kafka.Name(c.endsIn)), orders)
			rig.ReportMemory(b, payment)
		})
	}
}
