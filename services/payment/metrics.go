package payment

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/payonce/internal/database"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

type metrics struct {
	settled                             map[status]prometheus.Counter
	pruned                              prometheus.Counter
	failedAttempts                      *prometheus.CounterVec
	commands, webhooks, events, refunds *prometheus.CounterVec
	latency                             map[resilience.Operation]prometheus.Observer
	vectors                             []prometheus.Collector
}

func newMetrics() *metrics {
	settled := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_payments_total", Help: "Payments settled, by outcome.",
	}, []string{"outcome"})
	failedAttempts := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_payment_setbacks_total", Help: "Attempts that settled nothing, by where the record went and why.",
	}, []string{"route", "cause"})
	latency := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "payonce_provider_call_seconds", Help: "Time that calls to the provider take, by operation.",
		Buckets: []float64{.005, .01, .025, .05, .075, .1, .25, .5, 1, 2.5, 5, 10},
	}, []string{"operation"})

	m := &metrics{settled: map[status]prometheus.Counter{}, failedAttempts: failedAttempts, latency: map[resilience.Operation]prometheus.Observer{}}
	for _, s := range []status{statusPaid, statusFailed} {
		m.settled[s] = settled.WithLabelValues(string(s))
	}
	for _, op := range resilience.Operations {
		m.latency[op] = latency.WithLabelValues(string(op))
	}
	// Alerts on these two must see their first increase.
	failedAttempts.WithLabelValues(string(retrytopic.RouteWait), causeKeyRefused)
	failedAttempts.WithLabelValues(string(retrytopic.RouteWait), causeRateLimited)
	m.pruned = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "payonce_pruned_repeats_total", Help: "Records of pruned orders that came again, and were passed over.",
	})
	m.vectors = []prometheus.Collector{settled, failedAttempts, latency, m.pruned}

	// Each series starts at zero, or rate() would miss its first increase.
	counters := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vector := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		for _, value := range values {
			vector.WithLabelValues(value)
		}
		m.vectors = append(m.vectors, vector)
		return vector
	}
	m.commands = counters("payonce_commands_total", "Commands taken from their topic, by type.", "type", "schedule", "cancel", "capture", "refund")
	m.webhooks = counters("payonce_provider_webhooks_total", "Webhooks from the provider, by what became of them.", "result", "accepted", "refused")
	m.refunds = counters("payonce_refunds_total", "Refunds that have entered a status.", "status", "pending", "succeeded", "failed", "unknown")
	m.events = counters("payonce_payment_events_total", "Payments that have begun to wait, and disputes that have opened or closed.",
		"event", "requires_action", "processing", "authorized", "dispute_opened", "dispute_closed")
	return m
}

// register does nothing when registerer is nil.
func (m *metrics) register(registerer prometheus.Registerer, guard *resilience.Guard, db *database.DB) error {
	if registerer == nil {
		return nil
	}
	gauge := func(name, help string, value func(resilience.Status) float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return value(guard.Status()) })
	}
	var err error
	for _, collector := range append(m.vectors, backlogCollector{db},
		gauge("payonce_breaker_open", "1 while the breaker holds payments back from the provider.",
			func(s resilience.Status) float64 { return oneIf(s.Breaker == resilience.BreakerOpen) }),
		gauge("payonce_charging_paused", "1 while an operator has paused charging.",
			func(s resilience.Status) float64 { return oneIf(s.Paused) }),
		gauge("payonce_payments_waiting", "Payments that wait for a pause, the breaker or the rate limit.",
			func(s resilience.Status) float64 { return float64(s.Waiting) }),
		gauge("payonce_provider_rate_limit", "Calls a second now allowed, or 0 when there is no limit.",
			func(s resilience.Status) float64 {
				if math.IsInf(s.Rate, 1) {
					return 0
				}
				return s.Rate
			}),
	) {
		err = errors.Join(err, registerer.Register(collector))
	}
	return err
}

func (m *metrics) observeCall(op resilience.Operation, took time.Duration) {
	m.latency[op].Observe(took.Seconds())
}

func (m *metrics) countEvents(events []schemas.PaymentEvent) {
	for _, event := range events {
		switch event.Type {
		case schemas.EventRefundChanged:
			m.refunds.WithLabelValues(string(event.RefundStatus)).Inc()
		case schemas.EventPhaseChanged:
			m.events.WithLabelValues(string(event.Phase)).Inc()
		case schemas.EventDisputeOpened, schemas.EventDisputeClosed:
			m.events.WithLabelValues(string(event.Type)).Inc()
		default:
		}
	}
}

// backlogCollector reads the work that has not ended from the ledger at each scrape, so every instance shows the same.
type backlogCollector struct{ db *database.DB }

var backlogGauges = [...]*prometheus.Desc{
	prometheus.NewDesc("payonce_refunds_unknown", "Refunds that were sent, and that the provider has neither shown nor refused.", nil, nil),
	prometheus.NewDesc("payonce_refund_unsent_oldest_seconds", "Age of the oldest pending refund that the provider has yet to take.", nil, nil),
	prometheus.NewDesc("payonce_sweep_failing", "Payments whose last look by the sweep has failed.", nil, nil),
}

func (backlogCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range backlogGauges {
		descs <- desc
	}
}

// Collect leaves its gauges out while the database is away, so that the other metrics are still served.
func (c backlogCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn := c.db.WithContext(ctx)
	var values [len(backlogGauges)]float64
	query := conn.Raw(`SELECT (SELECT count(*) `+openRefundsSQL+` AND status = 'unknown'),
		(SELECT coalesce(? - min(requested_ms), 0) / 1000 `+openRefundsSQL+` AND status = 'pending' AND provider_ref = ''),
		(SELECT count(*) FROM payment_watches WHERE failures > 0)`, database.NowMillis(conn))
	_ = database.Each(query, func() {
		for i, desc := range backlogGauges {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, values[i])
		}
	}, &values[0], &values[1], &values[2])
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
