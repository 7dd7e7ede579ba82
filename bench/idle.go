package main

import (
	"context"
	"errors"
	"log"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

// idle measures the demo, and then the real services, with no orders.
func (b *bench) idle(ctx context.Context) {
	b.idleDemo(ctx)
	b.idleServices(ctx)
}

// idleServices first watches Kafka and PostgreSQL alone, to show what the services add to them.
func (b *bench) idleServices(ctx context.Context) {
	b.trial(ctx, "idle/services", standard, func(t *rig.Trial, m *report.Measurement) error {
		if err := rig.Sleep(ctx, b.WarmUp/2); err != nil {
			return err
		}
		if err := addCPUShares(ctx, t, m, report.PartsAlone, b.Window); err != nil {
			return err
		}
		if _, err := startPayonce(ctx, t, 1); err != nil {
			return err
		}
		if err := rig.Sleep(ctx, b.WarmUp); err != nil {
			return err
		}
		// Idle work comes on timers, and a short window would miss the slower ones.
		return addCPUShares(ctx, t, m, "", 2*b.Window)
	})
}

// idleDemo measures the demo, on its embedded parts.
func (b *bench) idleDemo(ctx context.Context) {
	b.record(ctx, "idle/demo", func(m *report.Measurement) error {
		demo, err := b.rig.Serve(ctx, b.logName("idle/demo"), nil, b.rig.Payonce(), "demo", "--rate", "0")
		if err != nil {
			return err
		}
		defer demo.Stop()
		if err := rig.Sleep(ctx, b.WarmUp/2); err != nil {
			return err
		}
		began := time.Now()
		before, beforeErr := demo.CPU()
		interrupted := rig.Sleep(ctx, b.Window)
		after, afterErr := demo.CPU()
		if err := errors.Join(beforeErr, interrupted, afterErr); err != nil {
			return err
		}
		percent := 100 * (after - before).Seconds() / time.Since(began).Seconds()
		m.Add("percent", percent)
		log.Printf("  %.1f%% of a core", percent)
		return nil
	})
}
