package main

import (
	"context"
	"fmt"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

// stagesSQL gives the mean milliseconds between the times that the services store, for a window's healthy orders.
const stagesSQL = `
	SELECT avg(extract(epoch FROM p.received_at - o.created_at) * 1000)::float8,
		avg(extract(epoch FROM p.settled_at - p.received_at) * 1000)::float8,
		avg(extract(epoch FROM o.completed_at - p.settled_at) * 1000)::float8
	FROM orders o JOIN payments p ON p.order_id = o.id
	WHERE o.completed_at >= $1 AND o.created_at >= $1 AND o.created_at < $2 AND o.payment_method = $3`

// addStages splits the mean latency of a window into report.Stages. Means add up, and medians would not.
func (b *bench) addStages(ctx context.Context, t *rig.Trial, m *report.Measurement, prefix string, from time.Time, mean float64) error {
	var delivery, charge, result float64
	if err := t.DB.QueryRow(ctx, stagesSQL, from, from.Add(b.Window), rig.Healthy).Scan(&delivery, &charge, &result); err != nil {
		return fmt.Errorf("time the stages: %w", err)
	}
	provider := 2 * providerLatency.Seconds() * 1000
	for i, millis := range []float64{mean - delivery - charge - result, delivery, charge - provider, result, mean - provider} {
		m.Add(prefix+report.StageFigure+report.Stages[i], millis)
	}
	return nil
}
