package order

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/testenv"
)

func TestReportsOfAGapSendEachPendingOrderAgainOnce(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	testenv.Topics(t, p.deps.Kafka, 1, kafka.RetryTopic(0))
	in := p.instance()
	submissions := make([]submission, recovery.PageSize+3)
	for i := range submissions {
		submissions[i] = submission{key: fmt.Sprint(i), content: content{"c1", 1999, "USD", "pm_card_visa"}}
	}
	var receipts []receipt
	require.NoError(t, p.deps.DB.Write(t.Context(), func(tx *gorm.DB) (err error) {
		receipts, err = in.intake.write(tx, submissions)
		return err
	}))

	// One order is paid, and Kafka has refused another's event. All the other events are gone.
	p.exec(`UPDATE orders SET status = 'paid' WHERE idempotency_key = '0'`)
	refused := []byte(receipts[1].order.ID)
	require.NoError(t, p.deps.DB.Exec(`DELETE FROM order_outbox WHERE key <> ?`, refused).Error)
	require.NoError(t, p.deps.DB.Exec(`UPDATE order_outbox SET headers = ?`, []byte{0xff}).Error)
	for partition := range int32(3) {
		require.NoError(t, p.deps.Kafka.ReportGap(t.Context(), kafka.Gap{Topic: kafka.OrdersTopic, Partition: partition}))
	}
	in.run()

	client := testenv.Client(t, p.deps.Kafka)
	testenv.Eventually(t, "the reports to be answered", func() bool {
		return testenv.Committed(t, client, p.deps.Kafka.Name("order-recovery"), p.deps.Kafka.Name(kafka.RecoveryTopic))[0].At == 3
	})
	var want, got []string
	for _, r := range receipts[2:] {
		want = append(want, r.order.ID)
	}
	for _, record := range testenv.ReadAll(t, p.deps.Kafka, p.deps.Kafka.Name(kafka.RetryTopic(0))) {
		got = append(got, string(record.Key))
	}
	require.Equal(t, want, got)
	require.Empty(t, p.published())
}
