package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/alecthomas/kong"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
	"example.com/payonce/provider"
	"example.com/payonce/provider/stripe"
	"example.com/payonce/services/payment"
)

// ceiling makes the two provider calls and nothing else, so many at once.
func (b *bench) ceiling(ctx context.Context, name string, concurrency int) {
	b.trial(ctx, name, standard, func(t *rig.Trial, m *report.Measurement) error {
		m.Note = fmt.Sprintf("%d at once", concurrency)
		provider, err := providerClient(t)
		if err != nil {
			return err
		}

		var started, paid atomic.Int64
		var over atomic.Bool
		var callers errgroup.Group
		for i := range concurrency {
			callers.Go(func() error {
				// Callers that start together would stay in step, and leave the CPU idle together.
				err := rig.Sleep(ctx, 2*providerLatency*time.Duration(i)/time.Duration(concurrency))
				for err == nil && !over.Load() {
					err = chargeDirectly(ctx, provider, int(started.Add(1)-1))
					paid.Add(1)
				}
				return err
			})
		}
		err = b.watch(ctx, t, &paid, m)
		over.Store(true)
		if err := errors.Join(err, callers.Wait()); err != nil {
			return err
		}

		owed := map[string]int64{}
		for number := range int(started.Load()) {
			owed[orderID(number)] = rig.Amount(number)
		}
		return t.CheckCharges(ctx, owed)
	})
}

// chargeDirectly repeats a call that fails, as one can when the provider hangs up an unused connection.
func chargeDirectly(ctx context.Context, client provider.Provider, number int) (err error) {
	order := provider.Order{ID: orderID(number), Amount: rig.Amount(number), Currency: "USD", PaymentMethod: rig.Healthy}
	var intent provider.Intent
	for range 3 {
		if intent.ID == "" {
			if intent, err = client.Create(ctx, order); err != nil {
				continue
			}
		}
		if _, err = client.Confirm(ctx, intent.ID, order); err == nil {
			break
		}
	}
	return err
}

// watch measures a window of work that runs in this process.
func (b *bench) watch(ctx context.Context, t *rig.Trial, done *atomic.Int64, m *report.Measurement) error {
	if err := rig.Await(ctx, "the work to start", stallPatience, func() (bool, error) { return done.Load() > 0, nil }); err != nil {
		return err
	}
	if err := rig.Sleep(ctx, b.WarmUp/2); err != nil {
		return err
	}
	start, end, err := window(ctx, t, b.Window, func(context.Context) (reading, error) {
		return reading{at: time.Now(), done: int(done.Load())}, nil
	})
	if err == nil {
		addWindow(m, start, end)
	}
	return err
}

// providerClient is the very client that the payment service makes for itself.
func providerClient(t *rig.Trial) (provider.Provider, error) {
	cfg, err := defaults[payment.Config]()
	return stripe.New(t.Provider.URL(), cfg.ProviderKey), err
}

// defaults are the settings that payonce has when no flag is given.
func defaults[Config any]() (cfg Config, err error) {
	err = kong.ApplyDefaults(&cfg)
	return cfg, err
}
