package main

import (
	"context"
	"errors"
	"log"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

// idle measures the demo, on its embedded parts, with no orders.
func (b *bench) idle(ctx context.Context) {
	b.record(ctx, "idle", func(m *report.Measurement) error {
		demo, err := b.rig.Serve(ctx, b.logName("idle")+"-demo", nil, b.rig.Payonce(), "demo", "--rate", "0")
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
