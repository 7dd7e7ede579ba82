package main

import (
	"context"
	"log"
	"slices"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

// addCPUShares watches a window, and records the percent of a core that each component used.
// It also records two sums: "services", and "pipeline", which adds Kafka and PostgreSQL to them.
func addCPUShares(ctx context.Context, t *rig.Trial, m *report.Measurement, prefix string, length time.Duration) error {
	before, err := t.CPU()
	if err != nil {
		return err
	}
	began := time.Now()
	if err := rig.Sleep(ctx, length); err != nil {
		return err
	}
	after, err := t.CPU()
	if err != nil {
		return err
	}
	seconds := time.Since(began).Seconds()

	var own, parts float64
	for component, cpu := range after {
		percent := 100 * (cpu - before[component]).Seconds() / seconds
		m.Add(prefix+report.ShareFigure+component, percent)
		switch {
		case slices.Contains(services, component):
			own += percent
		case component == "kafka" || component == "postgres":
			parts += percent
		}
	}
	m.Add(prefix+report.ShareFigure+"services", own)
	m.Add(prefix+report.ShareFigure+"pipeline", own+parts)
	log.Printf("  the services used %.1f%% of a core, and Kafka and PostgreSQL %.1f%%", own, parts)
	return nil
}
