package audit

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const scrapeTimeout = 2 * time.Second

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("payonce_audit_"+name, help, labels, nil)
}

var (
	findingsMetric    = describe("findings", "Open findings.", "kind")
	unjudgedMetric    = describe("unjudged_orders", "Orders whose fate cannot be told, since records were deleted unread or their schema was withheld.")
	seenMetric        = describe("seen_total", "Orders, records or charges seen at a stage.", "stage")
	undecodableMetric = describe("undecodable_total", "Records at a stage that name no order.", "stage")
	waitingMetric     = describe("waiting_orders", "Orders without a result, by the stage or the phase that they wait at.", "stage")
	sourceUpMetric    = describe("source_up", "1 if the last reading of a source succeeded.", "source")
	behindMetric      = describe("source_behind_seconds", "Age of the time through which a source has been read.", "source")
	lagRecordsMetric  = describe("aggregate_lag_records", "Records of the region that the aggregate does not have yet.", "region")
	lagSecondsMetric  = describe("aggregate_lag_seconds", "Age of the oldest record that the aggregate does not have yet.", "region")
)

// collector gives the report as metrics, so every instance gives the same.
type collector struct{ service *Service }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		findingsMetric, unjudgedMetric, seenMetric, undecodableMetric, waitingMetric, sourceUpMetric, behindMetric, lagRecordsMetric, lagSecondsMetric,
	} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	r, err := c.service.Report(ctx)
	if err != nil {
		return // a zero would claim that there are no findings, and an error would fail the whole scrape
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for kind, n := range r.Totals {
		gauge(findingsMetric, float64(n), kind)
	}
	gauge(unjudgedMetric, float64(r.Unjudged))
	for stage, n := range r.Waiting {
		gauge(waitingMetric, float64(n), stage)
	}
	for _, s := range r.Stages {
		out <- prometheus.MustNewConstMetric(seenMetric, prometheus.CounterValue, float64(s.Count), s.Name)
		out <- prometheus.MustNewConstMetric(undecodableMetric, prometheus.CounterValue, float64(s.Undecodable), s.Name)
	}
	for _, s := range r.Sources {
		if s.Off {
			continue // it is not down, and must raise no alert
		}
		up := 0.0
		if !s.ReadThrough.IsZero() {
			if gauge(behindMetric, s.BehindSeconds, s.Name); s.Error == "" {
				up = 1
			}
		}
		gauge(sourceUpMetric, up, s.Name)
	}
	if a := r.Aggregate; a != nil {
		gauge(lagRecordsMetric, float64(a.LagRecords), a.Region)
		gauge(lagSecondsMetric, a.LagSeconds, a.Region)
	}
}
