package limits

import (
	"flag"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"example.com/payonce/e2e/internal/rig"
)

var (
	billingRows = flag.Int("billing-rows", 5000, "rows in BenchmarkBilling's file")
	billingRate = flag.Int("billing-rate", 1000, "calls a second that BenchmarkBilling's provider and payment service allow")
)

// BenchmarkBilling bills a file at a provider's rate limit, while customers place up to 40 orders of their own.
func BenchmarkBilling(b *testing.B) {
	for b.Loop() {
		run := rig.BillAtRate(b, *billingRows, *billingRate, max(*billingRows/40, 25), "PAYONCE_PARTITIONS=12", "PAYONCE_DATABASE_CONNECTIONS=10")
		slices.Sort(run.Waits)
		b.ReportMetric(100*float64(run.Limited)/float64(run.Calls), "%-429")
		b.ReportMetric(100*float64(run.Calls-run.Limited)/run.Took.Seconds()/float64(*billingRate), "%-of-rate")
		b.ReportMetric(run.Waits[len(run.Waits)/2].Seconds(), "live-median-s")
		b.ReportMetric(slices.Max(run.Waits).Seconds(), "live-max-s")
		b.ReportMetric(float64(slices.Max(run.Passed)), "live-max-rows-passed")
		b.ReportMetric(run.PeakMB, "load-MB")
		assert.Less(b, run.Limited*100, run.Calls, "429s")
		assert.Less(b, run.PeakMB, 256.0)
	}
}
