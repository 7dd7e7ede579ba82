package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// Anyone may write to orders. What can be charged is charged, and the rest is kept for an operator.

// newerSchema is the first released version with a field added in the middle, and an array at the end.
const newerSchema = `{"type": "record", "name": "OrderCreated", "namespace": "payonce", "fields": [
	{"name": "order_id", "type": "string"},
	{"name": "test_channel", "type": "string", "default": ""},
	{"name": "customer_id", "type": "string"},
	{"name": "amount", "type": "long"},
	{"name": "currency", "type": "string"},
	{"name": "payment_method", "type": "string"},
	{"name": "created_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
	{"name": "test_tags", "type": {"type": "array", "items": "null"}, "default": []}]}`

func newerFields(o *rig.Order) []any {
	return append(slices.Insert(o.FieldsV1(), 1, any("web")), int64(0))
}

func TestAnOrderFromAnotherProducerIsChargedLikeAnyOther(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	bare, keyless, oddHeaders := rig.Foreign(check.FlakyOnce), rig.Foreign(check.FlakyOnce), rig.Foreign(check.FlakyOnce)
	records := p.Records(0, bare, keyless, oddHeaders)
	records[1].Key = nil
	records[2].Headers = []kgo.RecordHeader{{Key: "\xff\x00", Value: []byte("\x00\xfe")}, {Key: "payonce-attempts", Value: []byte("-1")}}
	p.Produce(records...)
	p.RequirePaidOnce(bare, keyless, oddHeaders)
}

func TestOldAndNewSchemasAreChargedSideBySide(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	orders, newer := foreignOrders(6, check.FlakyOnce), p.RegisterSchema(newerSchema)
	require.NotEqual(t, p.SchemaID(), newer)
	records := p.Records(0, orders...)
	for i := 0; i < len(records); i += 2 {
		records[i].Value = rig.Avro(newer, newerFields(orders[i])...)
	}
	p.Produce(records...)
	p.RequirePaidOnce(orders...)
}

func TestAnUnusableRecordBecomesADeadLetterWithItsBytesAndThoseBehindItFlow(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	schemaID, newer := p.SchemaID(), p.RegisterSchema(newerSchema)
	changed := func(change func(*rig.Order)) func(*kgo.Record, *rig.Order) {
		return func(r *kgo.Record, o *rig.Order) {
			change(o)
			r.Value = rig.Avro(schemaID, o.Fields()...)
		}
	}

	for _, c := range []struct {
		name, cause string
		spoil       func(*kgo.Record, *rig.Order)
	}{
		{"empty value", "undecodable", func(r *kgo.Record, _ *rig.Order) { r.Value = []byte{} }},
		{"null value", "undecodable", func(r *kgo.Record, _ *rig.Order) { r.Value = nil }},
		{"null key and no order", "undecodable", func(r *kgo.Record, _ *rig.Order) { r.Key, r.Value = nil, []byte("?") }},
		{"JSON", "undecodable", func(r *kgo.Record, _ *rig.Order) { r.Value = []byte(`{"order_id":"1","amount":5}`) }},
		{"wrong magic byte", "undecodable", func(r *kgo.Record, _ *rig.Order) { r.Value[0] = 7 }},
		{"unknown schema id", "undecodable", func(r *kgo.Record, o *rig.Order) { r.Value = rig.Avro(987654, o.Fields()...) }},
		{"cut off before the amount", "undecodable", func(r *kgo.Record, o *rig.Order) { r.Value = rig.Avro(schemaID, o.Fields()[:2]...) }},
		{"trailing bytes", "undecodable", func(r *kgo.Record, _ *rig.Order) { r.Value = append(r.Value, 0) }},
		{"huge string length", "undecodable", func(r *kgo.Record, _ *rig.Order) { r.Value = rig.Avro(schemaID, int64(1)<<60) }},
		{"huge array count", "undecodable", func(r *kgo.Record, o *rig.Order) {
			r.Value = rig.Avro(newer, slices.Insert(newerFields(o), 7, any(int64(1)<<60))...)
		}},
		{"NUL and invalid UTF-8 in a header", "undecodable", func(r *kgo.Record, _ *rig.Order) {
			r.Value, r.Headers = []byte("?"), []kgo.RecordHeader{{Key: "\x00\xff", Value: []byte("\xfe\x00")}}
		}},
		{"NUL in a string", "undecodable", changed(func(o *rig.Order) { o.CustomerID = "a\x00b" })},
		{"invalid UTF-8 in a string", "undecodable", changed(func(o *rig.Order) { o.CustomerID = "a\xffb" })},
		{"negative amount", "invalid_order", changed(func(o *rig.Order) { o.Amount = -5 })},
		{"unknown currency", "invalid_order", changed(func(o *rig.Order) { o.Currency = "ABC" })},
		{"another order's key", "key_mismatch", func(r *kgo.Record, _ *rig.Order) { r.Key = []byte("other\x00\xff") }},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			p := p.For(t)
			bad, behind := rig.Foreign(check.Healthy), rig.Foreign(check.Healthy)
			records := p.Records(0, bad, behind)
			c.spoil(records[0], bad)
			p.Produce(records...)

			p.RequirePaidOnce(behind)
			require.Equal(t, c.cause, requireDeadLetterOf(t, p, records[0]).Cause)
			require.Empty(t, p.Charges()[bad.ID])
		})
	}
}

// requireDeadLetterOf finds a record that was written to orders, byte for byte, on the DLQ topic and in the API.
func requireDeadLetterOf(t *testing.T, p *rig.Pipeline, sent *kgo.Record) (letter rig.Letter) {
	t.Helper()
	origin := fmt.Sprintf("%s/%d/%d", sent.Topic, sent.Partition, sent.Offset)
	var copies []rig.Record
	testenv.Eventually(t, "the dead letter of "+origin, func() bool {
		copies = slices.DeleteFunc(p.Seen(rig.DLQ), func(r rig.Record) bool { return r.Headers["payonce-origin"] != origin })
		for _, letter = range p.Letters("state=open") {
			if len(copies) > 0 && letter.Partition == copies[0].Partition && letter.Offset == copies[0].Offset {
				return true
			}
		}
		return false
	})
	require.Len(t, copies, 1)
	require.Equal(t, sent.Key, copies[0].Key)
	require.Equal(t, sent.Value, copies[0].Value)

	type header struct{ Key, Value []byte }
	stored := rig.Get[struct {
		Record struct {
			Key, Value []byte
			Headers    []header
		}
	}](t, p.Retry.URL()+"/v1/dead-letters/"+letter.ID).Record
	require.Equal(t, sent.Key, stored.Key)
	require.Equal(t, sent.Value, stored.Value)
	for _, h := range sent.Headers {
		require.Contains(t, stored.Headers, header{[]byte(h.Key), h.Value})
	}
	return letter
}

func TestAConflictingCopyBecomesADeadLetterAndItsDiscardTouchesNoPayment(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o := p.Place(check.Healthy)
	p.RequirePaidOnce(o)

	dearer := *o
	dearer.Amount *= 2
	record := p.Records(0, &dearer)[0]
	p.Produce(record)
	letter := requireDeadLetterOf(t, p, record)
	require.Equal(t, "conflict", letter.Cause)

	p.Discard(letter)
	p.FlushResults()
	p.RequirePaidOnce(o)
}

func TestAFailingRecordAtTheBrokersSizeLimitReachesTheDLQ(t *testing.T) {
	t.Parallel()
	const limit = 1 << 20
	p := rig.Prepare(t)
	p.SetTopicConfig(rig.Orders, "max.message.bytes", fmt.Sprint(limit))
	p.Payment, p.Retry = p.Exec("payment"), p.Exec("retry")

	// It shrinks until the broker takes it, so there is no room left for one more header.
	producer := testenv.Client(t, p.Kafka, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableIdempotentWrite(),
		kgo.ProducerBatchMaxBytes(2*limit), kgo.ProducerBatchCompression(kgo.NoCompression()))
	padding := make([]byte, limit)
	_, _ = rand.Read(padding) // so that no hop can compress it
	big := rig.Foreign(check.Broken)
	var record *kgo.Record
	var err error = kerr.MessageTooLarge
	for spare := 64; errors.Is(err, kerr.MessageTooLarge); spare += 16 {
		record = p.Records(0, big)[0]
		record.Headers = []kgo.RecordHeader{{Key: "padding", Value: padding[len(record.Key)+len(record.Value)+spare:]}}
		err = producer.ProduceSync(t.Context(), record).FirstErr()
	}
	require.NoError(t, err)
	behind := rig.Foreign(check.Healthy)
	p.Write(0, behind)

	require.Equal(t, 3, requireDeadLetterOf(t, p, record).Attempts)
	p.RequirePaidOnce(behind)
	p.AwaitConsumed(rig.Orders)
}
