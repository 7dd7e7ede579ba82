package main

import (
	"context"
	"log"
	"slices"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
	"example.com/payonce/internal/child"
)

// services are the processes of a deployment of payonce.
var services = []string{"order", "payment", "retry"}

// releases are those that take turns in a comparison: today's, and the first unless it is left out.
func (b *bench) releases() []string {
	if slices.Contains(b.chosen(), report.FirstRelease) {
		return []string{report.Payonce, report.FirstRelease}
	}
	return []string{report.Payonce}
}

// releaseTrial is trial for a release's three services, started with their defaults.
func (b *bench) releaseTrial(ctx context.Context, name, release string, plan rig.Plan, take func(pipeline, *report.Measurement) error) {
	plan.FirstRelease = release == report.FirstRelease
	b.trial(ctx, name, plan, func(t *rig.Trial, m *report.Measurement) error {
		if plan.FirstRelease {
			m.Commit, m.Env = child.FirstRelease[:7], nil
		}
		p, err := startPayonce(ctx, t, 1)
		if err != nil {
			return err
		}
		if err := take(p, m); err != nil {
			return err
		}
		return addPeaks(t, m)
	})
}

// addPeaks records the most memory that each service has had resident.
func addPeaks(t *rig.Trial, m *report.Measurement) error {
	for _, service := range services {
		peak, err := t.PeakMB(service)
		if err != nil {
			return err
		}
		m.Add(report.PeakFigure+service, peak)
	}
	return nil
}

// startPayonce starts the three services as they are deployed. The flags are for the payment processes.
func startPayonce(ctx context.Context, t *rig.Trial, payments int, flags ...string) (pipeline, error) {
	p, err := startOrders(ctx, t)
	if err != nil {
		return p, err
	}
	if _, err := t.Service(ctx, "retry"); err != nil {
		return p, err
	}
	for range payments {
		payment, err := t.Service(ctx, "payment", flags...)
		if err != nil {
			return p, err
		}
		p.payment = payment
	}
	log.Printf("  order at %s, payment at %s", p.api.URL(), p.payment.URL())
	return p, t.AwaitGroup(ctx, paymentGroup, payments)
}

// startOrders starts payonce's order service, which the Kafka peers use too.
func startOrders(ctx context.Context, t *rig.Trial) (pipeline, error) {
	api, err := t.Service(ctx, "order")
	return pipeline{Trial: t, api: api, countPaid: `SELECT sum(paid)::bigint FROM order_totals`}, err
}
