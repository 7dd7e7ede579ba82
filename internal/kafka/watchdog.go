package kafka

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"example.com/payonce/internal/kafkaclient"
)

// NewWatchdog makes a watchdog for c.Topics and the groups, and registers its metrics unless metrics is nil.
func NewWatchdog(c Config, groups []string, log *slog.Logger, metrics prometheus.Registerer) *kafkaclient.Watchdog {
	w := kafkaclient.NewWatchdog(c.Cluster(), groups, log)
	promauto.With(metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "payonce_kafka_transaction_version",
		Help: "The cluster's transaction.version; 0 where it has none.",
	}, func() float64 { return float64(w.TransactionVersion()) })
	promauto.With(metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "payonce_kafka_transaction_hanging",
		Help: "1 while a transaction that cannot be repaired holds up readers.",
	}, func() float64 {
		if w.Ready(context.Background()) != nil {
			return 1
		}
		return 0
	})
	return w
}
