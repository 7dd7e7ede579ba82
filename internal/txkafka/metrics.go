package txkafka

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	acked, nacked               prometheus.Counter
	committed, aborted, unknown prometheus.Counter
	offsetsLost                 prometheus.Counter
	inFlight, lag               prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer, group string) *metrics {
	factory := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"group": group}, registerer))
	deliveries := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_consumer_deliveries_total",
		Help: "Deliveries of records to a handler, by its answer.",
	}, []string{"result"})
	commits := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_consumer_commits_total",
		Help: "Commits of outputs and positions, by outcome.",
	}, []string{"result"})

	return &metrics{
		acked:     deliveries.WithLabelValues("acked"),
		nacked:    deliveries.WithLabelValues("nacked"),
		committed: commits.WithLabelValues("committed"),
		aborted:   commits.WithLabelValues("aborted"),
		unknown:   commits.WithLabelValues("unknown"),
		offsetsLost: factory.NewCounter(prometheus.CounterOpts{
			Name: "payonce_consumer_offset_resets_total",
			Help: "Times that a partition no longer held the group's position. Records may have been lost.",
		}),
		inFlight: factory.NewGauge(prometheus.GaugeOpts{
			Name: "payonce_consumer_in_flight",
			Help: "Records being handled.",
		}),
		lag: factory.NewGauge(prometheus.GaugeOpts{
			Name: "payonce_consumer_lag",
			Help: "Unfinished offsets on this member's partitions, counting the transaction markers not yet read.",
		}),
	}
}
