package gateway

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

type metrics struct {
	produced, consumed, errors *prometheus.CounterVec
}

func newMetrics(registry prometheus.Registerer, instances func() int) (*metrics, error) {
	counter := func(name, label, help string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	m := &metrics{
		produced: counter("payonce_gateway_produced_total", "topic", "Records committed for callers."),
		consumed: counter("payonce_gateway_consumed_total", "topic", "Records sent to consumers."),
		errors:   counter("payonce_gateway_errors_total", "code", "Requests that failed, by the proxy's error code."),
	}
	if registry == nil {
		return m, nil
	}
	live := prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "payonce_gateway_instances", Help: "Consumer instances that exist."},
		func() float64 { return float64(instances()) })
	return m, errors.Join(registry.Register(m.produced), registry.Register(m.consumed), registry.Register(m.errors), registry.Register(live))
}
