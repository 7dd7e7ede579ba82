package payment

import (
	"errors"
	"math"

	"github.com/prometheus/client_golang/prometheus"
)

type metrics struct {
	settled  map[status]prometheus.Counter
	setbacks *prometheus.CounterVec
	latency  map[operation]prometheus.Observer
}

// newMetrics registers nothing when registerer is nil.
func newMetrics(registerer prometheus.Registerer, gate *gate) (*metrics, error) {
	settled := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_payments_total", Help: "Payments settled, by outcome.",
	}, []string{"outcome"})
	setbacks := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_payment_setbacks_total", Help: "Attempts that settled nothing, by where the record went and why.",
	}, []string{"route", "cause"})
	latency := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "payonce_provider_call_seconds", Help: "Time that calls to the provider take, by operation.",
		Buckets: []float64{.005, .01, .025, .05, .075, .1, .25, .5, 1, 2.5, 5, 10},
	}, []string{"operation"})

	m := &metrics{settled: map[status]prometheus.Counter{}, setbacks: setbacks, latency: map[operation]prometheus.Observer{}}
	for _, s := range []status{statusPaid, statusFailed} {
		m.settled[s] = settled.WithLabelValues(string(s))
	}
	for _, op := range []operation{opCreate, opConfirm, opRetrieve, opCancel, opProbe, opSearch, opList, opAccount} {
		m.latency[op] = latency.WithLabelValues(string(op))
	}
	// Alerts on these two must see their first increase.
	setbacks.WithLabelValues(string(routeWait), causeKeyRefused)
	setbacks.WithLabelValues(string(routeWait), causeRateLimited)
	if registerer == nil {
		return m, nil
	}

	gauge := func(name, help string, value func(gateStatus) float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return value(gate.status()) })
	}
	var err error
	for _, collector := range []prometheus.Collector{
		settled, setbacks, latency,
		gauge("payonce_breaker_open", "1 while the breaker holds payments back from the provider.",
			func(s gateStatus) float64 { return oneIf(s.breaker == breakerOpen) }),
		gauge("payonce_charging_paused", "1 while an operator has paused charging.",
			func(s gateStatus) float64 { return oneIf(s.paused) }),
		gauge("payonce_payments_waiting", "Payments that wait for a pause, the breaker or the rate limit.",
			func(s gateStatus) float64 { return float64(s.waiting) }),
		gauge("payonce_provider_rate_limit", "Calls a second now allowed, or 0 when there is no limit.",
			func(s gateStatus) float64 {
				if math.IsInf(s.rate, 1) {
					return 0
				}
				return s.rate
			}),
	} {
		err = errors.Join(err, registerer.Register(collector))
	}
	return m, err
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
