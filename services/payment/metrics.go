package payment

import (
	"errors"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/payonce/retrytopic"
	"example.com/payonce/services/payment/internal/resilience"
)

type metrics struct {
	settled        map[status]prometheus.Counter
	failedAttempts *prometheus.CounterVec
	latency        map[resilience.Operation]prometheus.Observer
	vectors        []prometheus.Collector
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
	m.vectors = []prometheus.Collector{settled, failedAttempts, latency}
	return m
}

// register does nothing when registerer is nil.
func (m *metrics) register(registerer prometheus.Registerer, guard *resilience.Guard) error {
	if registerer == nil {
		return nil
	}
	gauge := func(name, help string, value func(resilience.Status) float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return value(guard.Status()) })
	}
	var err error
	for _, collector := range append(m.vectors,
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

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
