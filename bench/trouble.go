package main

import (
	"context"
	"log"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

const (
	// troubleLead is how long trouble takes to reach its steady state with the
	// default settings: a call hangs for 5 s, and its retry comes 10 s later.
	troubleLead = 16 * time.Second
	// healthyShare is the part of the troubled mix that is healthy.
	healthyShare = 0.89
)

// troubled makes 10 orders in 100 retry once, and one hang past the provider timeout.
func troubled(number int) string {
	switch {
	case number%10 == 0:
		return "pm_mock_flaky_1"
	case number%100 == 55:
		return "pm_mock_slow"
	}
	return rig.Healthy
}

// trouble measures the healthy orders that are paid a second, at saturation with the troubled mix.
// The load is steered by the healthy orders too, since one that waits for its retry is no work in hand.
func (b *bench) trouble(ctx context.Context) {
	b.releaseTrial(ctx, "trouble", report.Payonce, standard, func(p pipeline, m *report.Measurement) error {
		load := rig.StartLoad(ctx, p.api.Address, connections, rig.Traffic{Rate: leastRate, Method: troubled})
		defer load.Stop()
		healthy := p
		healthy.inTrouble = true
		healthy.countPaid = `SELECT count(*) FROM orders WHERE status = 'paid' AND payment_method = '` + rig.Healthy + `'`
		start, end, err := b.saturatedWindow(ctx, healthy, load, b.WarmUp, m)
		if err != nil {
			return err
		}
		_, paidAt, err := p.finish(ctx, load)
		if err != nil {
			return err
		}

		// In a steady state, the healthy orders are healthyShare of these.
		var all float64
		for _, at := range paidAt {
			if at.After(start.at) && !at.After(end.at) {
				all += 1 / end.at.Sub(start.at).Seconds()
			}
		}
		m.Add("all_rate", all)
		log.Printf("  %.0f a second with the troubled orders", all)
		return nil
	})
}
