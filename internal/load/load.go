// Package load sends orders to the HTTP API, follows them to their end and
// checks them against the mock provider's charges.
//
// A run passes only if every accepted order is paid with exactly one charge of
// its amount, has failed with none, or waits as an open dead letter. The load
// is open-loop: latency counts from when an order was due, so a slow API cannot
// hide by holding the sender up. Accept-to-paid ends at the order's
// completed_at, and is only as good as the two machines' clocks agree.
package load

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

var errStalled = errors.New("no order has moved")

// run is one use of the load generator.
type run struct {
	cfg   Config
	api   *client
	start time.Time
	book  book  // shared with the senders
	tally tally // the follower's own
}

// Run sends cfg's orders, waits for them, and writes progress and the report to
// out. It returns an error when the check fails, the run stalls or ctx ends first.
//
// With neither Orders nor Duration it is sample traffic instead: it sends at
// Rate through any outage, in bounded memory and without a check, shows a live
// count, and returns nil when ctx ends.
func Run(ctx context.Context, cfg Config, out io.Writer) (Report, error) {
	if err := cfg.Check(); err != nil {
		return Report{}, err
	}
	r, err := newRun(cfg.withDefaults())
	if err != nil {
		return Report{}, err
	}
	defer r.api.close()
	if !cfg.endless() {
		if err := r.preflight(ctx); err != nil {
			return Report{}, err
		}
	}
	err = r.drive(ctx, out)
	report, err := r.conclude(ctx, err)
	switch {
	case cfg.JSON:
		return report, cmp.Or(err, report.writeJSON(out))
	case cfg.endless() || report.Accepted == 0:
		return report, err
	}
	return report, cmp.Or(err, report.writeText(out))
}

// Sample sends orders of every fate at cfg.Rate until ctx ends, with a live
// count on out. At rate 0 it sends nothing and returns at once.
func Sample(ctx context.Context, cfg Config, out io.Writer) error {
	if cfg.Rate == 0 {
		return nil
	}
	cfg.Orders, cfg.Duration, cfg.Fates = 0, 0, Mixed
	_, err := Run(ctx, cfg, out)
	return err
}

func newRun(cfg Config) (*run, error) {
	api, err := newClient(cfg, "load-"+strings.ToLower(rand.Text()[:12]))
	if err != nil {
		return nil, err
	}
	return &run{cfg: cfg, api: api, tally: tally{open: map[string]*order{}, done: map[string]*order{}}}, nil
}

// preflight finds a wrong address or key before any order is sent.
func (r *run) preflight(ctx context.Context) error {
	if err := r.api.orders(ctx, "pending", time.Now(), func(apiOrder) {}); err != nil {
		return err
	}
	if r.cfg.Fates == Mixed {
		if err := r.api.deadLetters(ctx, func(apiDeadLetter) {}); err != nil {
			return err
		}
	}
	return r.api.charges(ctx, func(apiCharge) bool { return false })
}

// drive sends and follows at the same time, and returns once both have stopped.
func (r *run) drive(ctx context.Context, out io.Writer) error {
	progress := ticker{out: out}
	if r.cfg.JSON {
		progress.out = io.Discard
	}
	defer progress.end()

	ctx, stop := context.WithCancelCause(ctx)
	sendingOver := make(chan struct{})
	var sender sync.WaitGroup
	r.start = time.Now()
	sender.Go(func() {
		if err := r.send(ctx); err != nil {
			stop(err)
			return
		}
		close(sendingOver)
	})
	err := r.follow(ctx, sendingOver, progress.show)
	stop(nil)
	sender.Wait()
	r.takeAccepted()
	return err
}

// conclude makes the report of a run that ended with err.
func (r *run) conclude(ctx context.Context, err error) (Report, error) {
	report := Report{Sent: r.tally.sent, Resends: r.tally.resends, Fates: []Fate{}, Offenders: []Offender{}}
	switch {
	case ctx.Err() != nil && r.cfg.endless():
		err = nil
	case ctx.Err() != nil:
		err = fmt.Errorf("stopped before the check: %w", context.Cause(ctx))
	case err == nil || errors.Is(err, errStalled): // after a stall, the check names what is stuck
		err = cmp.Or(err, r.check(ctx, &report))
	}
	report.Outcomes = outcomesOf(r.tally.count)
	if r.cfg.endless() {
		return report, err
	}
	report.measure(r.tally.all(), r.cfg.Fates)
	if err == nil && report.Violations > 0 {
		first := report.Offenders[0]
		err = fmt.Errorf("the check failed for %d of %d orders; the first is %s: %s", report.Violations, report.Accepted, first.OrderID, first.Problem)
	}
	report.Passed = err == nil
	return report, err
}
