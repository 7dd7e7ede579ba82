package kafka

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

// ConsumerMetrics counts what a group's consumer does. The group is a full name, and the registerer may be nil.
func ConsumerMetrics(registerer prometheus.Registerer, group string) txkafka.Observer {
	factory := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"group": group}, registerer))
	deliveries := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_consumer_deliveries_total",
		Help: "Deliveries of records to a handler, by its answer.",
	}, []string{"result"})
	commits := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_consumer_commits_total",
		Help: "Commits of outputs and positions, by outcome.",
	}, []string{"result"})

	return txkafka.Observer{
		Acked:         deliveries.WithLabelValues("acked").Inc,
		Nacked:        deliveries.WithLabelValues("nacked").Inc,
		Committed:     commits.WithLabelValues("committed").Inc,
		CommitAborted: commits.WithLabelValues("aborted").Inc,
		CommitUnknown: commits.WithLabelValues("unknown").Inc,
		OffsetsLost: factory.NewCounter(prometheus.CounterOpts{
			Name: "payonce_consumer_offset_resets_total",
			Help: "Times that a partition no longer held the group's position. Records may have been lost.",
		}).Inc,
		InFlight: factory.NewGauge(prometheus.GaugeOpts{
			Name: "payonce_consumer_in_flight",
			Help: "Records being handled.",
		}).Add,
		Lag: factory.NewGauge(prometheus.GaugeOpts{
			Name: "payonce_consumer_lag",
			Help: "Unfinished offsets on this member's partitions, counting the transaction markers not yet read.",
		}).Add,
	}
}

func hopMetrics(registerer prometheus.Registerer, topic string, delayed bool) (o retrytopic.Observer) {
	factory := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"topic": topic}, registerer))
	hops := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "payonce_retry_hops_total",
		Help: "Failed records sent on to another topic, by cause.",
	}, []string{"to", "cause"})
	o.Hop = func(to, cause string) { hops.WithLabelValues(to, cause).Inc() }
	if delayed {
		lateness := factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "payonce_retry_lateness_seconds",
			Help:    "How long after its due time a retry was handled.",
			Buckets: []float64{.01, .025, .05, .1, .25, .5, 1, 5, 30, 300},
		})
		o.Late = func(by time.Duration) { lateness.Observe(by.Seconds()) }
	}
	return o
}
