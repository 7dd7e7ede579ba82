package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

func TestEveryConsumerGetsThroughABatchThatUnpacksToMuchMore(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	auditor, gateway := p.Exec("audit", "--serve"), p.Exec("gateway", "--gateway-read=orders")

	// Good orders lie before, between and behind two records that no consumer reads.
	orders := []*rig.Order{rig.Foreign(check.Healthy), rig.Foreign(check.Healthy), rig.Foreign(check.Healthy)}
	good := p.Records(0, orders...)
	for _, record := range good {
		record.Headers = []kgo.RecordHeader{{Key: "padding", Value: make([]byte, 3<<20)}}
	}
	huge := &kgo.Record{Key: []byte("huge"), Value: make([]byte, 16<<20)}
	crowded := &kgo.Record{Key: []byte("crowded"), Headers: make([]kgo.RecordHeader, kafkaclient.MaxReadHeaders+1)}
	p.ProduceBatch(rig.Orders, 0, p.Pack(good[0], huge, good[1], crowded, good[2]))
	orders = append(orders, rig.Foreign(check.Healthy))
	p.Write(0, orders[3])
	p.RequirePaidOnce(orders...)

	huge.Key = []byte("huge-letter")
	batch := p.Pack(huge, &kgo.Record{Key: []byte("next-letter")})
	for _, topic := range []string{rig.DLQ, rig.Payments, rig.Events, kafka.RecoveryTopic} {
		p.ProduceBatch(topic, 0, batch)
	}
	huge.Key = []byte("huge-command")
	p.ProduceBatch(rig.Commands, 0, p.Pack(huge, &kgo.Record{Key: []byte("next-command")}))
	for key, where := range map[string]string{
		"huge":        p.Kafka.Name(rig.Orders) + ": not read: the record at offset 1 of partition 0 has 16777229 bytes",
		"crowded":     p.Kafka.Name(rig.Orders) + ": not read: the record at offset 3 of partition 0 has 10001 headers",
		"huge-letter": "of partition 0 has 16777236 bytes",
	} {
		letter := p.AwaitLetter(&rig.Order{ID: key})
		require.Equal(t, "too_large", letter.Cause)
		require.Contains(t, rig.Get[struct{ Error string }](t, p.Retry.URL()+"/v1/dead-letters/"+letter.ID).Error, where)
	}
	for _, key := range []string{"next-letter", "huge-command", "next-command"} {
		p.AwaitLetter(&rig.Order{ID: key})
	}
	p.AwaitEnd("order-status", rig.Payments)
	p.AwaitEnd("order-events", rig.Events)
	p.AwaitEnd(rig.Commands, rig.Commands)
	p.AwaitEnd("payment-recovery", kafka.RecoveryTopic)
	p.AwaitEnd("order-recovery", kafka.RecoveryTopic)

	var keys []string
	next := p.Subscribe(gateway.AwaitReady(), rig.Orders)
	testenv.Eventually(t, "the gateway's consumer", func() bool {
		keys = append(keys, next()...)
		return len(keys) >= 6
	})
	require.Equal(t, []string{orders[0].ID, rig.Refused, orders[1].ID, rig.Refused, orders[2].ID, orders[3].ID}, keys)
	p.AwaitAudited(auditor, 4)
}

func TestEveryConsumerReadsPartitionsThatAreAddedWhileItRuns(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	auditor, gateway := p.Exec("audit", "--serve"), p.Exec("gateway", "--gateway-read=orders")
	first := p.Place(check.Healthy)
	p.RequirePaidOnce(first)
	next := p.Subscribe(gateway.AwaitReady(), rig.Orders)
	testenv.Eventually(t, "the gateway's consumer", func() bool { return slices.Contains(next(), first.ID) })
	awaitAudit(t, auditor)

	const added = rig.Partitions
	for _, topic := range []string{rig.Orders, rig.Retry0, rig.DLQ, rig.Payments, rig.Commands, rig.Events, kafka.RecoveryTopic} {
		_, err := p.Admin().CreatePartitions(t.Context(), 1, p.Kafka.Name(topic))
		require.NoError(t, err)
		testenv.Eventually(t, "the new partition of "+topic, func() bool {
			ends, err := p.Admin().ListEndOffsets(t.Context(), p.Kafka.Name(topic))
			return err == nil && ends.Error() == nil && len(ends[p.Kafka.Name(topic)]) == added+1
		})
	}
	fresh := rig.Foreign(check.Healthy)
	p.Write(added, fresh)
	for _, topic := range []string{rig.Retry0, rig.DLQ, rig.Payments, rig.Commands, rig.Events, kafka.RecoveryTopic} {
		p.Produce(&kgo.Record{Topic: p.Kafka.Name(topic), Partition: added, Key: []byte(topic), Value: []byte("junk")})
	}

	p.AwaitLetter(&rig.Order{ID: rig.Retry0})
	p.AwaitLetter(&rig.Order{ID: rig.DLQ})
	require.Equal(t, "invalid_command", p.AwaitLetter(&rig.Order{ID: rig.Commands}).Cause)
	p.AwaitEnd("payment", rig.Orders)
	p.AwaitEnd("order-status", rig.Payments)
	p.AwaitEnd("order-events", rig.Events)
	p.AwaitEnd(rig.Commands, rig.Commands)
	p.AwaitEnd("order-recovery", kafka.RecoveryTopic)
	require.Len(t, p.Charges()[fresh.ID], 1)
	testenv.Eventually(t, "the gateway's consumer", func() bool { return slices.Contains(next(), fresh.ID) })
	p.AwaitAudited(auditor, 2)
	p.AwaitReady()
	require.Len(t, p.Read(kafka.RecoveryTopic), 1, "no gap was reported")
}
