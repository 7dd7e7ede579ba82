package order

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/txkafka"
)

func TestReportsOfAGapSendEachPendingOrderAgainOnce(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	testenv.Topics(t, p.deps.Kafka, 1, kafka.RetryTopic(0))
	in := p.instance()
	submissions := make([]submission, recovery.PageSize+3)
	for i := range submissions {
		submissions[i] = submission{key: fmt.Sprint(i), content: content{CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: "pm_card_visa"}}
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
		require.NoError(t, p.deps.Kafka.ReportGap(t.Context(), txkafka.Gap{Topic: kafka.OrdersTopic, Partition: partition}))
	}
	in.run()

	p.awaitAnswered(3)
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

// awaitAnswered waits until the service has committed that many records of the recovery topic.
func (p *parts) awaitAnswered(reports int64) {
	p.t.Helper()
	cfg := p.deps.Kafka
	client := testenv.Client(p.t, cfg)
	testenv.Eventually(p.t, "the reports to be answered", func() bool {
		return testenv.Committed(p.t, client, cfg.Name("order-recovery"), cfg.Name(kafka.RecoveryTopic))[0].At == reports
	})
}

// afterAGap makes an instance that has yet to run, with one pending order whose event is gone, and a report of the gap.
func afterAGap(t *testing.T) (p *parts, in *instance, orderID string) {
	t.Helper()
	p = newParts(t)
	p.deps.Chain = kafka.PaymentChain([]time.Duration{time.Second})
	p.createTopics()
	testenv.Topics(t, p.deps.Kafka, 1, kafka.RetryTopic(0))
	in = p.instance()
	orderID = in.place("k", sample).ID
	p.exec(`DELETE FROM order_outbox`)
	require.NoError(t, p.deps.Kafka.ReportGap(t.Context(), txkafka.Gap{Topic: kafka.OrdersTopic}))
	return p, in, orderID
}

func runUntilAPassWaits(in *instance) {
	in.t.Helper()
	in.run()
	testenv.Eventually(in.t, "a pass to begin", func() bool {
		metrics := in.fetch("/metrics").Body.String()
		require.Contains(in.t, metrics, `payonce_orders_resent_total{source="order"} 0`, "the pass did not wait")
		return strings.Contains(metrics, `payonce_resend_in_progress{source="order"} 1`)
	})
	time.Sleep(time.Second) // nothing shows that it waits; on a slow machine the test only proves less
}

func TestAnOrderWhoseResultIsStillToBeReadIsNotSentAgain(t *testing.T) {
	t.Parallel()
	p, in, id := afterAGap(t)
	p.exec("ALTER TABLE order_totals RENAME TO away")
	testenv.Produce(t, p.deps.Kafka, in.result(id, schemas.StatusPaid, ""))
	runUntilAPassWaits(in)
	p.exec("ALTER TABLE away RENAME TO order_totals")

	p.awaitAnswered(1)
	require.Empty(t, testenv.ReadAll(t, p.deps.Kafka, p.deps.Kafka.Name(kafka.RetryTopic(0))))
	require.Equal(t, paid, in.order(id).Status)
}

func TestAPassWaitsForDeletedRecordsThatAConsumerStillHolds(t *testing.T) {
	t.Parallel()
	p, in, _ := afterAGap(t)
	admin, topic := kadm.NewClient(testenv.Client(t, p.deps.Kafka)), p.deps.Kafka.Name(kafka.RetryTopic(0))
	at := func(offset int64) kadm.Offsets {
		return kadm.Offsets{topic: {0: {Topic: topic, At: offset, LeaderEpoch: -1}}}
	}
	testenv.Produce(t, p.deps.Kafka, &kgo.Record{Topic: topic})
	require.NoError(t, admin.CommitAllOffsets(t.Context(), topic, at(0)))
	_, err := admin.DeleteRecords(t.Context(), at(1))
	require.NoError(t, err)
	runUntilAPassWaits(in)
	require.Empty(t, testenv.ReadAll(t, p.deps.Kafka, topic))

	require.NoError(t, admin.CommitAllOffsets(t.Context(), topic, at(1)))
	in.awaitMetric(`payonce_orders_resent_total{source="order"} 1`)
}

// replaceTopic ends the alarm that this raises as `payonce recover` would, and the same process goes on.
func (p *parts) replaceTopic(in *instance, topic string) {
	testenv.Recreate(p.t, p.deps.Kafka, 1, topic)
	testenv.Eventually(p.t, "the alarm to be stored", func() bool {
		var alarms int64
		return p.deps.DB.Table("recovery_alarms").Count(&alarms).Error == nil && alarms > 0
	})
	in.awaitMetric(`payonce_state_lost{cause="kafka_lost",source="order"} 1`)
	require.NoError(p.t, p.deps.DB.Exec(`UPDATE recovery_stores SET topics = '', recovered_ms = ?`, time.Now().UnixMilli()).Error)
	require.NoError(p.t, p.deps.DB.Exec(`DELETE FROM recovery_alarms`).Error)
}

func TestAPassStopsWaitingForRecordsOfATopicThatWasReplaced(t *testing.T) {
	t.Parallel()
	p, in, _ := afterAGap(t)
	testenv.Produce(t, p.deps.Kafka, &kgo.Record{Topic: p.deps.Kafka.Name(kafka.RetryTopic(0))})
	runUntilAPassWaits(in)
	p.replaceTopic(in, kafka.RetryTopic(0))
	in.awaitMetric(`payonce_orders_resent_total{source="order"} 1`)
}

func TestAReportOnAReplacedRecoveryTopicIsAnswered(t *testing.T) {
	t.Parallel()
	p, _, _ := afterAGap(t)
	p.deps.Chain = retrytopic.Chain{} // nobody reads the retry topic here, so a second pass must not wait for it
	in := p.instance()
	in.run()
	p.awaitAnswered(1)

	p.replaceTopic(in, kafka.RecoveryTopic)
	require.NoError(t, p.deps.Kafka.ReportGap(t.Context(), txkafka.Gap{Topic: kafka.OrdersTopic}))
	in.awaitMetric(`payonce_orders_resent_total{source="order"} 2`)
}
