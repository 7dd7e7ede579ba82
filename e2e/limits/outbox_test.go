package limits

import (
	"fmt"
	"testing"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// BenchmarkOutboxBacklog has a relay send a backlog that is larger than the memory it may use.
func BenchmarkOutboxBacklog(b *testing.B) {
	const events, size = 300, 900_000
	for b.Loop() {
		p := rig.Prepare(b)
		testenv.Topics(b, p.Kafka, 1, "large")
		p.Order = p.Exec("order").Cap().AwaitReady()
		value := fmt.Sprintf("zeroblob(%d)", size)
		if testenv.RealDatabase() {
			value = fmt.Sprintf("repeat('x', %d)::bytea", size)
		}
		p.SQL(fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
			INSERT INTO order_outbox (topic, value, created_at) SELECT '%s', %s, CURRENT_TIMESTAMP FROM n`,
			events, p.Kafka.Name("large"), value))
		p.Order.AwaitMetric(events, "payonce_outbox_sent_total")
		rig.ReportMemory(b, p.Order)
	}
}
