package order

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/schemas"
)

// completionBuckets are each at most a quarter above the one before, which bounds the error of a percentile.
var completionBuckets = []float64{
	.01, .0125, .015, .0175, .02, .025, .03, .035, .04, .05, .06, .07, .08,
	.1, .125, .15, .175, .2, .25, .3, .35, .4, .5, .6, .7, .8,
	1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8,
	10, 12.5, 15, 17.5, 20, 25, 30, 35, 40, 50, 60, 70, 80,
	100, 120, 150, 180, 210, 240, 300, 360, 420, 480, 600, 720, 900, 1080, 1200, 1500, 1800, 2100, 2400, 3000, 3600,
}

type metrics struct {
	accepted, repeated                 prometheus.Counter
	ignoredResults, undecodableResults prometheus.Counter
	released, skippedEvents            prometheus.Counter
	requests                           *prometheus.CounterVec
	keptResults, waiting               prometheus.Gauge
	refusals, completions              *prometheus.CounterVec
	latency                            *prometheus.HistogramVec
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	// Each series starts at zero, or rate() would miss its first increase.
	counters := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vec := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		for _, value := range values {
			vec.WithLabelValues(value)
		}
		return vec
	}
	skipped := counters("payonce_order_results_skipped_total", "Payment results that changed no order when they arrived.", "reason")
	m := &metrics{
		accepted: counter("payonce_orders_accepted_total", "New orders stored."),
		repeated: counter("payonce_orders_repeated_total", "Requests answered with the order that their key already had."),
		refusals: counters("payonce_orders_refused_total", "Requests to create an order that were turned down.",
			"reason", "invalid", "key_reused", "reference_taken", "busy", "backlog", "unavailable", "state_lost", "error"),
		completions: counters("payonce_orders_completed_total", "Orders that reached a final status.",
			"status", string(paid), string(failed)),
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "payonce_order_requests_total",
			Help: "Requests to cancel, capture or refund an order.",
		}, []string{"type", "outcome"}),
		released:           counter("payonce_orders_released_total", "Scheduled orders that fell due and were sent on."),
		skippedEvents:      counter("payonce_order_events_skipped_total", "Payment events that could not be read."),
		ignoredResults:     skipped.WithLabelValues("not_pending"),
		undecodableResults: skipped.WithLabelValues("undecodable"),
		keptResults: factory.NewGauge(prometheus.GaugeOpts{
			Name: "payonce_order_results_kept",
			Help: "Payment results that cannot be decoded yet, and wait in the database. Every instance shows the same number.",
		}),
		waiting: factory.NewGauge(prometheus.GaugeOpts{
			Name: "payonce_orders_waiting_for_upgrade",
			Help: "Accepted orders that are kept from Kafka until every consumer is new enough for them. Every instance shows the same number.",
		}),
		latency: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "payonce_order_completion_seconds",
			Help:    "Time from accepting an order, or from its not_before, to recording its final status.",
			Buckets: completionBuckets,
		}, []string{"status"}),
	}
	m.latency.WithLabelValues(string(paid))
	m.latency.WithLabelValues(string(failed))
	for _, kind := range []schemas.CommandType{schemas.CommandCancel, schemas.CommandCapture, schemas.CommandRefund} {
		for _, outcome := range []string{"accepted", "repeated", "refused"} {
			m.requests.WithLabelValues(string(kind), outcome)
		}
	}
	return m
}

func (m *metrics) requested(kind schemas.CommandType, repeated bool) {
	outcome := "accepted"
	if repeated {
		outcome = "repeated"
	}
	m.requests.WithLabelValues(string(kind), outcome).Inc()
}

func (m *metrics) refused(p *httpserve.Problem) {
	reason := "invalid"
	switch {
	case p == busy:
		reason = "busy"
	case p == backlogged:
		reason = "backlog"
	case p == unavailable:
		reason = "unavailable"
	case p.Status == http.StatusServiceUnavailable:
		reason = "state_lost"
	case p == broken:
		reason = "error"
	case p.Status == http.StatusConflict:
		reason = "reference_taken"
	case p.Field == keyHeader && p.Status == http.StatusUnprocessableEntity:
		reason = "key_reused"
	}
	m.refusals.WithLabelValues(reason).Inc()
}

func (m *metrics) completed(final status, took time.Duration) {
	m.completions.WithLabelValues(string(final)).Inc()
	m.latency.WithLabelValues(string(final)).Observe(took.Seconds())
}
