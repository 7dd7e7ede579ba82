package outbox

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

type metrics struct {
	sent, failures prometheus.Counter
	all            []prometheus.Collector
}

func newMetrics(o *Outbox) *metrics {
	opts := func(name, help string) prometheus.Opts {
		return prometheus.Opts{Name: "payonce_outbox_" + name, Help: help, ConstLabels: prometheus.Labels{"outbox": o.table}}
	}
	gauge := func(name, help string, read func(*backlog) float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts(opts(name, help)), func() float64 { return read(o.backlog.Load()) })
	}
	m := &metrics{
		sent:     prometheus.NewCounter(prometheus.CounterOpts(opts("sent_total", "Events that this process knows it published."))),
		failures: prometheus.NewCounter(prometheus.CounterOpts(opts("failures_total", "Times that the relay had to start over."))),
	}
	m.all = []prometheus.Collector{
		m.sent, m.failures,
		gauge("backlog", "Events that wait to be published.", func(b *backlog) float64 { return float64(b.waiting) }),
		gauge("refused_events", "Events set aside because they cannot be published.",
			func(b *backlog) float64 { return float64(b.refused) }),
		gauge("oldest_age_seconds", "Age of the oldest event that waits; 0 when none does.", func(b *backlog) float64 {
			if b.waiting == 0 {
				return 0
			}
			return max(0, time.Since(b.oldest).Seconds())
		}),
	}
	return m
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(ch chan<- *prometheus.Desc) { prometheus.DescribeByCollect(m, ch) }

// Collect implements prometheus.Collector.
func (m *metrics) Collect(ch chan<- prometheus.Metric) {
	for _, c := range m.all {
		c.Collect(ch)
	}
}
