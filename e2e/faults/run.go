package faults

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
)

const (
	// catchUpTime is what the pipeline gets after a fault to regroup and work off its backlog.
	catchUpTime = 30 * time.Second
	// heldUpAfter is under the provider's timeout, so waiting behind one hung call is noticed.
	heldUpAfter = 4 * time.Second
)

// trial describes a run under faults.
type trial struct {
	seed       uint64
	duration   time.Duration // of the seeded faults
	pace       pace
	rate       int
	troubled   float64       // the share of orders that are not healthy
	operations float64       // the share of orders that have an operation
	warmUp     time.Duration // before promise 5 is judged: brokers that have just started are slow for every order
	calm       time.Duration // between that and the first fault
	recovery   bool          // time the recovery from an isolated kill of each service, before the seeded faults

	// instead, if set, takes the place of the seeded faults.
	instead func(context.Context) []incident
}

// incident is a fault as it happened.
type incident struct {
	Kind   string    `json:"kind"`
	Target string    `json:"target"`
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	Note   string    `json:"note,omitempty"`
	Missed bool      `json:"missed,omitempty"`
}

// run sends orders through the faults of a trial, heals, drains and judges.
func (p *pipeline) run(ctx context.Context, tr trial) report {
	r := report{Seed: tr.seed, Rate: tr.rate, RealParts: p.parts.real(), Brokers: len(p.parts.brokers), Instances: p.instances, Began: time.Now()}
	for name, value := range unreliableWebhooks(p.timing) {
		require.NoError(p.t, p.setSwitch(ctx, name, value))
	}
	var traffic sync.WaitGroup
	defer traffic.Wait()
	answering, giveUp := context.WithCancel(ctx)
	defer giveUp()
	sending, stopSending := context.WithCancel(answering)
	defer stopSending()
	traffic.Go(func() { p.sendOrders(answering, sending, tr) })
	traffic.Go(func() { p.operate(sending, tr.seed) })
	if p.shop != nil {
		traffic.Go(func() { p.shop.failInTurn(sending, tr.pace.unit) })
	}

	sleep(ctx, tr.warmUp+tr.calm)
	if tr.recovery {
		for _, service := range services {
			recovery, incident := p.timeRecovery(ctx, service)
			r.Recoveries, r.Incidents = append(r.Recoveries, recovery), append(r.Incidents, incident)
		}
	}
	if tr.instead != nil {
		r.Incidents = append(r.Incidents, tr.instead(ctx)...)
	} else {
		r.Incidents = append(r.Incidents, p.inject(ctx, plan(tr.seed, kindsOfFault(p.instances, p.parts.real()), tr.duration, tr.pace), tr.duration)...)
	}
	require.NoError(p.t, ctx.Err(), "interrupted")
	require.NoError(p.t, p.setSwitch(ctx, "webhook_loss_rate", nil))
	healed := time.Now()

	stopSending()
	defer time.AfterFunc(patience, giveUp).Stop()
	traffic.Wait()
	for _, service := range p.allInstances() {
		require.NoError(p.t, service.awaitReady(answering))
	}
	p.drain(ctx)
	if p.shop != nil {
		p.drainWebhooks(ctx)
	}
	r.Ended = time.Now()
	if r.RealParts {
		r.SkippedMarkers = p.parts.skippedMarkers()
	}

	if tr.calm > 0 {
		r.Calm = calmSpans(check.Span{From: r.Began.Add(tr.warmUp), To: healed}, r.Incidents, catchUpTime)
	}
	evidence, verdict := p.stopAndJudge(ctx, r.Calm)
	r.fill(p, evidence, verdict)
	return r
}

// inject carries out a plan, and returns when duration has passed and every fault is healed.
func (p *pipeline) inject(ctx context.Context, faults []fault, duration time.Duration) []incident {
	began := time.Now()
	incidents := make([]incident, len(faults))
	// A fault can outlast its plan, and the next one on its target must wait for it.
	previous := map[string]chan struct{}{}
	var running sync.WaitGroup
	for i, f := range faults {
		if !sleep(ctx, f.at-time.Since(began)) {
			break
		}
		after, done := previous[f.target], make(chan struct{})
		previous[f.target] = done
		running.Go(func() {
			defer close(done)
			if after != nil {
				<-after
			}
			from := time.Now()
			p.t.Logf("%s %s: %s for %s (%d orders so far)", from.UTC().Format("15:04:05.000"), f.target, f.name, f.length, p.book.customers.Load())
			note, err := f.inject(ctx, p, f)
			if err != nil && !errors.Is(err, errMissed) && ctx.Err() == nil {
				p.trouble("%s: %s: %v", f.target, f.name, err)
			}
			incidents[i] = incident{f.name, f.target, from, time.Now(), note, err != nil}
		})
	}
	running.Wait()
	sleep(ctx, duration-time.Since(began))
	slices.SortStableFunc(incidents, func(a, b incident) int { return a.From.Compare(b.From) })
	return incidents
}
