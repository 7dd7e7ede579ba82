package main

import (
	"context"
	"errors"
	"log"
	"math"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

// troubleLead is how long trouble takes to reach its steady state with the
// default settings: a call hangs for 5 s, and its retry comes 10 s later.
const troubleLead = 16 * time.Second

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

// latency runs at half the top rate: first clean, and then with trouble.
func (b *bench) latency(ctx context.Context) {
	rate := b.topRate(ctx) / 2
	b.trial(ctx, "latency", standard, func(t *rig.Trial, m *report.Measurement) error {
		if math.IsNaN(rate) {
			return errNoTopRate
		}
		m.Add("rate", rate)
		p, err := startPayonce(ctx, t, 1)
		if err != nil {
			return err
		}
		load := rig.StartLoad(ctx, p.api.Address, connections, rig.Traffic{Rate: rate})
		defer load.Stop()

		// The second after each phase lets its last orders finish under the same load.
		cleanFrom := time.Now().Add(b.WarmUp)
		if err := rig.Sleep(ctx, time.Until(cleanFrom)+b.Window+time.Second); err != nil {
			return err
		}
		load.Set(rig.Traffic{Rate: rate, Method: troubled})
		troubledFrom := time.Now().Add(troubleLead)
		if err := rig.Sleep(ctx, troubleLead+b.Window+time.Second); err != nil {
			return err
		}
		sent, paidAt, err := p.finish(ctx, load)
		if err != nil {
			return err
		}

		var healthy []wait
		for number, order := range sent {
			if order.Method == rig.Healthy {
				healthy = append(healthy, wait{order.Due, paidAt[number]})
			}
		}
		return errors.Join(b.addWaits(m, "", healthy, cleanFrom), b.addWaits(m, "troubled_", healthy, troubledFrom))
	})
}

// A wait runs from when something was due to when it happened.
type wait struct{ due, happened time.Time }

// addWaits records the percentiles of the window that begins at from. A wait counts if it was
// due within the window, however late it ended.
func (b *bench) addWaits(m *report.Measurement, prefix string, waits []wait, from time.Time) error {
	var millis []float64
	for _, w := range waits {
		if since := w.due.Sub(from); since >= 0 && since < b.Window {
			millis = append(millis, w.happened.Sub(w.due).Seconds()*1000)
		}
	}
	if len(millis) == 0 {
		return errors.New("nothing fell due in a whole window")
	}
	p50, p99 := report.Percentile(millis, 50), report.Percentile(millis, 99)
	m.Add(prefix+"p50_ms", p50)
	m.Add(prefix+"p99_ms", p99)
	log.Printf("  %sp50 %.0f ms, p99 %.0f ms", prefix, p50, p99)
	return nil
}
