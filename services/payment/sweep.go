package payment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/telemetry"
	"example.com/payonce/retrytopic"
	"example.com/payonce/services/payment/internal/resilience"
)

// The sweep does all the work that no Kafka record waits for. A command, a webhook or a payment that begins to wait
// only adds a watch to the ledger. The sweep takes the watches that are due, brings each payment as far as it can go,
// and says when to look again. So a payment that waits for days is a row, and a failed call is tried again later.
//
// Every payment process sweeps. A lease keeps two from doing the same work, and a process that cannot renew one gives
// that work up. Otherwise only the provider's memory of a key would stop both from sending the same refund.

const (
	// sweepTopic stands where a payment shows the topic on which it was settled.
	sweepTopic   = "sweep"
	sweepWorkers = 64
	// sweepEvery is how soon a process notices a watch that has fallen due, or that another process has added.
	sweepEvery = 500 * time.Millisecond
	// leaseLength is how long the watches of a process that has died lie still.
	leaseLength = 8 * time.Second
	// leaseMargin is how long before its lease runs out the work on a watch ends.
	leaseMargin = time.Second
)

// A lease is a watch that this process is at work on.
type lease struct {
	watch
	lapse *time.Timer // ends that work
}

// leaseLeft counts from when the database was asked, which is no later than when it began the lease.
func leaseLeft(asked time.Time) time.Duration { return leaseLength - leaseMargin - time.Since(asked) }

// sweep works until ctx ends, and gives the work in hand the consumers' grace to finish.
func (s *Service) sweep(ctx context.Context) {
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	running := map[string]lease{} // by order
	finished := make(chan string, sweepWorkers)
	renew := time.NewTicker(leaseLength / 3)
	defer renew.Stop()

	for stopping := ctx.Done(); stopping != nil || len(running) > 0; {
		select {
		case <-stopping:
			stopping = nil
			time.AfterFunc(cmp.Or(s.deps.Tuning.ShutdownGrace, 15*time.Second), stopWork)
		case <-renew.C:
			s.logSweep(ctx, s.renew(work, running))
		case id := <-finished:
			for delete(running, id); len(finished) > 0; {
				delete(running, <-finished)
			}
		case <-s.ledger.watchAdded:
		case <-time.After(backoff.UntilTick(sweepEvery)):
		}
		if stopping == nil || len(running) == sweepWorkers || s.Monitor().Err() != nil {
			continue
		}
		asked := time.Now()
		watches, err := s.ledger.leaseWatches(ctx, sweepWorkers-len(running), slices.Collect(maps.Keys(running))...)
		s.logSweep(ctx, err)
		for _, w := range watches {
			leased, giveUp := context.WithCancel(work)
			lapse := time.AfterFunc(leaseLeft(asked), giveUp)
			running[w.OrderID] = lease{w, lapse}
			go func() {
				defer giveUp()
				defer lapse.Stop()
				s.logSweep(ctx, s.serve(leased, w))
				finished <- w.OrderID
			}()
		}
	}
}

// renew gives more time to the work whose lease the ledger has renewed.
func (s *Service) renew(ctx context.Context, running map[string]lease) error {
	if len(running) == 0 {
		return nil
	}
	var watches []watch
	for _, l := range running {
		watches = append(watches, l.watch)
	}
	asked := time.Now()
	renewed, err := s.ledger.renewLeases(ctx, watches)
	for _, orderID := range renewed {
		running[orderID].lapse.Reset(leaseLeft(asked))
	}
	return err
}

func (s *Service) logSweep(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		s.sweepLog.Do(func() { s.log.WarnContext(ctx, "the sweep will try again", "error", err) })
	}
}

// serve sees to one leased watch, and stores when it is due again.
func (s *Service) serve(ctx context.Context, w watch) error {
	ctx = telemetry.WithOrderID(ctx, w.OrderID)
	g, err := s.follow(ctx, &w)
	now := s.ledger.now()
	switch {
	case err == nil:
		g.now = now
		w.DueMs, w.Subjects, w.Failures = g.nextLook(s.actionTimeout), 0, 0
	case errors.Is(err, errVanished): // a recovery watches the payments that it puts back
		w.DueMs = 0
	case errors.Is(err, resilience.ErrPaused):
		w.DueMs, err = now.Add(pausedPause), nil
	default:
		w.Failures++
		w.DueMs = now.Add(retryPause(w.Failures))
		_, cause := classify(err)
		s.metrics.failedAttempts.WithLabelValues(string(retrytopic.RouteWait), cause).Inc()
		err = fmt.Errorf("order %q: %w", w.OrderID, err)
	}
	_, returnErr := s.ledger.returns.Do(ctx, w)
	return errors.Join(err, returnErr)
}

// follow brings a payment as far as it can go now, and returns it as it is then. It takes the hints that it has served off w.
func (s *Service) follow(ctx context.Context, w *watch) (g aggregate, err error) {
	defer func() {
		if value := recover(); value != nil { // it would end every process that took this watch
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	if g, err = s.ledger.load(ctx, w.OrderID); err != nil {
		return g, err
	}
	a := s.attemptFor(g.payment)
	if !g.settled() {
		p, err := a.followPending(ctx, g.payment)
		if _, cause := classify(err); err != nil && deadletter.NeedsOperator(cause) && (p.waiting() || p.CancelRequested && p.Hold == "") {
			err = errors.Join(err, s.handBack(ctx, p))
		}
		if err != nil && !errors.Is(err, errProcessing) {
			return g, err
		}
		if g, err = s.ledger.load(ctx, w.OrderID); err != nil {
			return g, err
		}
	}
	if g.Status != statusPaid {
		return g, nil
	}
	if w.Subjects&aboutDisputes == 0 && a.provider.caller.Paused() && slices.ContainsFunc(g.refunds, refund.needsSend) {
		return g, resilience.ErrPaused // before any read, which would be repeated all through the pause
	}
	// Neither waits for the other to succeed.
	afterDisputes, disputesErr := a.followDisputes(ctx, g, w.Subjects&aboutDisputes != 0)
	if disputesErr == nil {
		g, w.Subjects = afterDisputes, w.Subjects&^aboutDisputes
	}
	g, err = a.followRefunds(ctx, g, w.Subjects&aboutRefunds != 0)
	return g, cmp.Or(disputesErr, err)
}
