package limits

import (
	"fmt"
	"slices"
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

// readers is every service that consumes, each under the cap.
type readers struct {
	*rig.Pipeline
	b              *testing.B
	audit, gateway *rig.Process
}

func startReaders(b *testing.B) readers {
	p := rig.Start(b, "PAYONCE_PARTITIONS=12", "PAYONCE_AUDIT_INTERVAL=100ms")
	r := readers{p, b, p.Exec("audit", "--serve", "--orders-url="+p.Order.URL()), p.Exec("gateway", "--gateway-read=orders")}
	for _, process := range r.all() {
		process.AwaitReady().Cap()
	}
	return r
}

func (r readers) all() []*rig.Process {
	return []*rig.Process{r.Order, r.Payment, r.Retry, r.audit, r.gateway}
}

// finish puts an order behind what is on partition 0, and waits for every consumer to get to the end.
func (r readers) finish(orders ...*rig.Order) {
	behind := rig.Foreign(check.Healthy)
	r.Write(0, behind)
	next := r.Subscribe(r.gateway, rig.Orders)
	testenv.Eventually(r.b, "the gateway's consumer", func() bool {
		for keys := next(); len(keys) > 0; keys = next() {
			if slices.Contains(keys, behind.ID) {
				return true
			}
		}
		return false
	})
	r.AwaitEnd("payment", rig.Orders)
	r.AwaitEnd(rig.Retry0, rig.Retry0)
	r.AwaitEnd("order-status", rig.Payments)
	r.AwaitEnd("order-events", rig.Events)
	r.AwaitEnd(rig.Commands, rig.Commands)
	r.AwaitEnd("order-recovery", kafka.RecoveryTopic)
	r.AwaitEnd("payment-recovery", kafka.RecoveryTopic)
	r.AwaitAudited(r.audit, len(orders)+1)
	for _, o := range append(orders, behind) {
		require.Len(r.b, r.Charges()[o.ID], 1)
	}
	rig.ReportMemory(r.b, r.all()...)
}

// padded is n orders, each with a header of that size.
func (r readers) padded(n, size int) (orders []*rig.Order, records []*kgo.Record) {
	for range n {
		orders = append(orders, rig.Foreign(check.Healthy))
	}
	records = r.Records(0, orders...)
	padding := make([]byte, size)
	for _, record := range records {
		record.Headers = []kgo.RecordHeader{{Key: "padding", Value: padding}}
	}
	return orders, records
}

func BenchmarkABatchOf600RecordsOf1MB(b *testing.B) {
	r := startReaders(b)
	orders, records := r.padded(600, 1<<20)
	batch := r.Pack(records...)
	for _, topic := range []string{rig.Orders, rig.Payments, rig.Commands, rig.Events, kafka.RecoveryTopic} {
		r.ProduceBatch(topic, 0, batch)
	}
	r.finish(orders...)
}

func BenchmarkRecordsAtTheReadLimitOnEveryPartition(b *testing.B) {
	r := startReaders(b)
	orders, records := r.padded(24, kafkaclient.MaxReadBytes-1<<10)
	for partition := range int32(12) {
		batch := r.Pack(records[2*partition:][:2]...)
		for _, topic := range []string{rig.Orders, rig.Retry0, rig.Payments, rig.Commands, rig.Events, kafka.RecoveryTopic} {
			r.ProduceBatch(topic, partition, batch)
		}
	}
	r.finish(orders...)
}

func BenchmarkTheLargestDeadLettersOnEveryPartition(b *testing.B) {
	r := startReaders(b)
	junk := make([]byte, kafkaclient.MaxRecordBytes-4<<10)
	for partition := range int32(12) {
		r.ProduceBatch(rig.Orders, partition, r.Pack(&kgo.Record{Key: fmt.Append(nil, partition), Value: junk}))
		r.ProduceBatch(rig.DLQ, partition, r.Pack(&kgo.Record{Value: junk}))
	}
	testenv.Eventually(b, "24 letters", func() bool { return len(r.Letters("")) == 24 })
	r.finish()
}

func BenchmarkTinyRecordsAndMillionsOfHeaders(b *testing.B) {
	r := startReaders(b)
	orders, records := r.padded(200, 0)
	headers := make([]kgo.RecordHeader, kafkaclient.MaxReadHeaders)
	for i := range headers {
		headers[i].Key = fmt.Sprint(i)
	}
	for _, record := range records {
		record.Headers = headers
	}
	for part := range slices.Chunk(records, 20) {
		r.ProduceBatch(rig.Orders, 0, r.Pack(part...))
	}
	r.ProduceBatch(kafka.RecoveryTopic, 0, r.Pack(slices.Repeat([]*kgo.Record{{}}, 200_000)...))
	r.finish(orders...)
}

func BenchmarkRecordsPastTheReadLimits(b *testing.B) {
	r := startReaders(b)
	batch := r.Pack(&kgo.Record{Value: make([]byte, 400<<20)}, &kgo.Record{Headers: make([]kgo.RecordHeader, 3_000_000)})
	began := time.Now()
	for _, topic := range []string{rig.Orders, rig.Retry0, rig.DLQ, rig.Payments, kafka.RecoveryTopic} {
		r.ProduceBatch(topic, 0, batch)
	}
	testenv.Eventually(b, "6 letters", func() bool { return len(r.Letters("cause=too_large")) == 6 })
	b.ReportMetric(time.Since(began).Seconds(), "s-to-refusal")
	r.finish()
}
