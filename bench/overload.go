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

const (
	overloadFactor = 5
	// overloadConnections is well above the requests that the API takes at once.
	overloadConnections = 4096
	recoveryPatience    = 3 * time.Minute
)

// overload sends several times the top rate for one window, and then a quarter
// of it. The pipeline has recovered once less than a second's orders are unpaid.
func (b *bench) overload(ctx context.Context) {
	top := b.topRate(ctx, report.Payonce)
	b.trial(ctx, "overload", standard, func(t *rig.Trial, m *report.Measurement) error {
		if math.IsNaN(top) {
			return errNoTopRate
		}
		p, err := startPayonce(ctx, t, 1)
		if err != nil {
			return err
		}
		calm := rig.Traffic{Rate: max(top/4, leastRate)}
		load := rig.StartLoad(ctx, p.api.Address, overloadConnections, calm)
		defer load.Stop()
		if err := rig.Sleep(ctx, b.WarmUp/2); err != nil {
			return err
		}

		_, before := load.Progress()
		load.Set(rig.Traffic{Rate: overloadFactor * top, GiveUp: true})
		if err := rig.Sleep(ctx, b.Window); err != nil {
			return err
		}
		load.Set(calm)
		calmSince := time.Now()
		_, during := load.Progress()

		last := during
		err = rig.Await(ctx, "recovery", recoveryPatience, func() (bool, error) {
			paid, err := p.paid(ctx)
			_, now := load.Progress()
			serving := now.Accepted > last.Accepted && now.Refused == last.Refused
			last = now
			return serving && float64(now.Accepted-paid.done) < calm.Rate, errors.Join(err, t.Alive())
		})
		if err != nil {
			return err
		}
		recovery := time.Since(calmSince)
		orderMB, orderErr := p.api.PeakMB()
		paymentMB, paymentErr := p.payment.PeakMB()
		if err := errors.Join(orderErr, paymentErr); err != nil {
			return err
		}

		m.Add("offered", overloadFactor*top)
		m.Add("accepted", float64(during.Accepted-before.Accepted))
		m.Add("refused", float64(during.Refused-before.Refused))
		m.Add("wrong", float64(last.Wrong))
		m.Add("peak_mb", max(orderMB, paymentMB))
		m.Add("recovery_s", recovery.Seconds())
		log.Printf("  order peaked at %.0f MB, and payment at %.0f MB", orderMB, paymentMB)
		_, _, err = p.finish(ctx, load)
		return err
	})
}
