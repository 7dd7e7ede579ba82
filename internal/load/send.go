package load

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/backoff"
)

// maxCatchUp keeps endless traffic from making up for an outage in one burst.
const maxCatchUp = 10 * time.Second

// send places every order of the run. An order's time is fixed by its number,
// so one that waits for a free sender is late, and its latency shows it.
func (r *run) send(ctx context.Context) error {
	var next atomic.Int64
	senders, ctx := errgroup.WithContext(ctx)
	for range r.cfg.Concurrency {
		senders.Go(func() error {
			for {
				number := int(next.Add(1) - 1)
				due, ok := r.schedule(number)
				if !ok {
					return nil
				}
				if wait := due - time.Since(r.start); wait > 0 {
					if err := backoff.Sleep(ctx, wait); err != nil {
						return err
					}
				} else if r.cfg.endless() && -wait > maxCatchUp {
					continue
				}
				if err := r.place(ctx, number, due); err != nil {
					return err
				}
			}
		})
	}
	return senders.Wait()
}

// schedule says how long after the start an order is due, if the run has it at all.
func (r *run) schedule(number int) (due time.Duration, ok bool) {
	if r.cfg.Rate > 0 {
		due = time.Duration(float64(number) / r.cfg.Rate * float64(time.Second))
	} else {
		due = time.Since(r.start)
	}
	switch {
	case r.cfg.endless():
		return due, true
	case r.cfg.Duration > 0 && due >= r.cfg.Duration:
		return 0, false
	case r.cfg.Orders > 0:
		return due, number < r.cfg.Orders
	}
	return due, number < maxOrders
}

// place sends one order, under one key, until the API has answered for it.
func (r *run) place(ctx context.Context, number int, due time.Duration) error {
	r.book.noteSent()
	for failures := 1; ; failures++ {
		o, err := r.api.placeOrder(ctx, number)
		switch {
		case err == nil:
			r.book.accept(o, number, due, time.Since(r.start))
			return nil
		case refused(err), ctx.Err() != nil:
			return err
		}
		r.book.noteResend(err)
		wait := backoff.Delay(failures)
		if e, ok := errors.AsType[*apiclient.StatusError](err); ok {
			wait += e.RetryAfter // added, so that senders do not all return at once
		}
		if err := backoff.Sleep(ctx, wait); err != nil {
			return err
		}
	}
}
