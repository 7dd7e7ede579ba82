package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"math"
	"slices"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

// A phase is a steady load: a lead in which the pipeline gets used to it, and then one window.
type phase struct {
	prefix  string // of its figures
	traffic rig.Traffic
	lead    time.Duration
}

// latencyPhases are two clean loads: half of each release's top rate. It also returns today's half.
func (b *bench) latencyPhases(ctx context.Context) ([]phase, float64) {
	rate := b.topRate(ctx, report.Payonce) / 2
	phases := []phase{{traffic: rig.Traffic{Rate: rate}}}
	if slices.Contains(b.releases(), report.FirstRelease) {
		if first := b.topRate(ctx, report.FirstRelease) / 2; !math.IsNaN(first) {
			phases = append(phases, phase{prefix: report.AtFirstRate, traffic: rig.Traffic{Rate: first}})
		}
	}
	// The lower load comes first, so that it inherits no backlog.
	slices.SortFunc(phases, func(a, b phase) int { return cmp.Compare(a.traffic.Rate, b.traffic.Rate) })
	for i := range phases {
		phases[i].lead = b.WarmUp / time.Duration(i+1)
	}
	return phases, rate
}

// latency puts both releases under the same loads. Today's then goes on at half its own top rate, with trouble.
func (b *bench) latency(ctx context.Context) {
	phases, rate := b.latencyPhases(ctx)
	for _, release := range b.releases() {
		own := phases
		if release == report.Payonce {
			own = append(slices.Clone(phases), phase{"troubled_", rig.Traffic{Rate: rate, Method: troubled}, troubleLead})
		}
		b.releaseTrial(ctx, "latency/"+release, release, standard, func(p pipeline, m *report.Measurement) error {
			return b.runPhases(ctx, p, m, own...)
		})
	}
}

// light measures both releases at the two light loads. One trial serves the targets for latency and for CPU.
func (b *bench) light(ctx context.Context) {
	for _, release := range b.releases() {
		b.releaseTrial(ctx, "light/"+release, release, standard, func(p pipeline, m *report.Measurement) error {
			return b.runPhases(ctx, p, m,
				phase{"", rig.Traffic{Rate: report.LightRate}, b.WarmUp},
				phase{report.AtCPURate, rig.Traffic{Rate: report.CPURate}, b.WarmUp / 2})
		})
	}
}

// runPhases records, for each phase, its rate, the CPU used and the latency of its healthy orders.
func (b *bench) runPhases(ctx context.Context, p pipeline, m *report.Measurement, phases ...phase) error {
	if slices.ContainsFunc(phases, func(ph phase) bool { return math.IsNaN(ph.traffic.Rate) }) {
		return errNoTopRate
	}
	load := rig.StartLoad(ctx, p.api.Address, connections, phases[0].traffic)
	defer load.Stop()
	from := make([]time.Time, len(phases))
	for i, ph := range phases {
		load.Set(ph.traffic)
		if err := rig.Sleep(ctx, ph.lead); err != nil {
			return err
		}
		from[i] = time.Now()
		m.Add(ph.prefix+"rate", ph.traffic.Rate)
		if err := addCPUShares(ctx, p.Trial, m, ph.prefix, b.Window); err != nil {
			return err
		}
		if err := rig.Sleep(ctx, time.Second); err != nil { // the window's last orders finish under the same load
			return err
		}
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
	for i, ph := range phases {
		mean, err := b.addWaits(m, ph.prefix, healthy, from[i])
		if err == nil {
			err = b.addStages(ctx, p.Trial, m, ph.prefix, from[i], mean)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A wait runs from when something was due to when it happened.
type wait struct{ due, happened time.Time }

// addWaits records the percentiles of the window that begins at from, and returns its mean. A wait counts
// if it was due within the window, however late it ended.
func (b *bench) addWaits(m *report.Measurement, prefix string, waits []wait, from time.Time) (mean float64, _ error) {
	var millis []float64
	for _, w := range waits {
		if since := w.due.Sub(from); since >= 0 && since < b.Window {
			millis = append(millis, w.happened.Sub(w.due).Seconds()*1000)
		}
	}
	if len(millis) == 0 {
		return 0, errors.New("nothing fell due in a whole window")
	}
	p50, p99 := report.Percentile(millis, 50), report.Percentile(millis, 99)
	m.Add(prefix+"p50_ms", p50)
	m.Add(prefix+"p99_ms", p99)
	log.Printf("  %sp50 %.1f ms, p99 %.1f ms", prefix, p50, p99)
	for _, ms := range millis {
		mean += ms / float64(len(millis))
	}
	return mean, nil
}
