package limits

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
)

func BenchmarkCopiesOfAFailingOrder(b *testing.B) {
	for b.Loop() {
		p := rig.Prepare(b)
		p.Payment, p.Retry = p.Exec("payment").Cap(), p.Exec("retry").Cap()
		p.AwaitReady()
		broken, behind := rig.Foreign(check.Broken), rig.Foreign(check.Healthy)
		began := time.Now()
		p.Write(0, append(slices.Repeat([]*rig.Order{broken}, 5000), behind)...)
		p.RequirePaidOnce(behind)
		b.ReportMetric(p.Provider.Calls(rig.Confirm, behind)[0].Sub(began).Seconds(), "s-for-the-order-behind")

		p.AwaitConsumed(rig.Orders, rig.Retry0, rig.Retry1)
		p.AwaitLetter(broken)
		require.Len(b, p.Provider.Calls(rig.Confirm, broken), 3)
		rig.ReportMemory(b, p.Payment, p.Retry)
	}
}

// The replays are on their topic already, as a process that does not pace them leaves them.
func BenchmarkALiveRetryBehindTenThousandReplays(b *testing.B) {
	const delay = 5 * time.Second
	for b.Loop() {
		p := rig.Prepare(b, "PAYONCE_PROVIDER_RATE=20", "PAYONCE_RETRY_DELAYS="+delay.String()+",1h")
		p.Payment, p.Retry = p.Exec("payment").Cap(), p.Exec("retry").Cap()
		p.AwaitReady()
		var replays []*kgo.Record
		for partition := range int32(rig.Partitions) {
			orders := make([]*rig.Order, 10_000/rig.Partitions)
			for i := range orders {
				orders[i] = rig.Foreign(check.Healthy)
			}
			replays = append(replays, p.Records(partition, orders...)...)
		}
		for _, record := range replays {
			record.Topic, record.Headers = p.Kafka.Name(rig.Retry0), retrytopic.ReplayHeaders(nil)
		}
		p.Produce(replays...)

		live := rig.Foreign(check.FlakyOnce)
		p.Write(0, live)
		testenv.Eventually(b, "the live retry", func() bool { return len(p.Provider.Calls(rig.Confirm, live)) == 2 })
		confirms := p.Provider.Calls(rig.Confirm, live)
		b.ReportMetric((confirms[1].Sub(confirms[0]) - delay).Seconds(), "s-late")
		rig.ReportMemory(b, p.Payment, p.Retry)
	}
}

// The service is not told the provider's limit. Its 429s are counted until the whole backlog is paid, which takes four minutes.
func BenchmarkResumingWithThreeThousandWaiting(b *testing.B) {
	for b.Loop() {
		run := rig.ResumeAtLimit(b, 3000)
		require.Less(b, run.LimitedEarly, int64(100))
		b.ReportMetric(float64(run.LimitedEarly), "429s-in-10-s")
		b.ReportMetric(float64(run.Limited), "429s")
		b.ReportMetric(run.Took.Seconds(), "s-to-pay-all")
	}
}
