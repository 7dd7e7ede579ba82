package faults

import (
	"cmp"
	"context"
	"sync"
	"time"

	"example.com/payonce/e2e/faults/check"
)

const (
	recoveryTarget = 15 * time.Second
	// probes is enough random keys to miss one of 12 partitions about once in 3,000 runs.
	probes = 120
)

// recovery is how long payments stood still after one process was killed and left dead.
type recovery struct {
	Service string  `json:"service"`
	Seconds float64 `json:"seconds"`
}

// timeRecovery kills the instance that holds a service's relay, with orders flowing. The clock stops
// when the order API shows the probes as ended. Those are orders that need the killed service just
// after the kill.
func (p *pipeline) timeRecovery(ctx context.Context, service string) (recovery, incident) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	victim := p.instance(service, 1)

	var ids []string
	if service == "retry" {
		// These come due on the first retry topic right after the kill.
		due := time.Now().Add(p.timing.retryDelays[0])
		ids = p.placeProbes(ctx, check.FlakyOnce)
		sleep(ctx, time.Until(due))
	}
	killedAt := time.Now()
	victim.kill()
	if ids == nil {
		ids = p.placeProbes(ctx, check.Healthy)
	}
	err := p.awaitEnd(ctx, ids...)
	took := time.Since(killedAt).Round(100 * time.Millisecond)
	p.t.Logf("%s killed: payments flow again after %s", victim.name, took)

	// The next kill starts from a whole pipeline that is flowing.
	if err = cmp.Or(err, startAll(ctx, victim)); err == nil {
		err = p.awaitEnd(ctx, p.placeProbes(ctx, check.Healthy)...)
	}
	if err != nil {
		p.trouble("payments did not flow again after %s was killed: %v", victim.name, err)
	}
	return recovery{service, took.Seconds()}, incident{Kind: "isolated " + killed, Target: victim.name, From: killedAt, To: time.Now()}
}

// placeProbes uses the instance that is never the victim, so that the clients' backoff is not timed.
func (p *pipeline) placeProbes(ctx context.Context, method string) []string {
	ids := make([]string, probes)
	var placing sync.WaitGroup
	for i := range ids {
		probe := check.Content{CustomerID: p.newCustomer(), Amount: 1999, Currency: "USD", PaymentMethod: method}
		placing.Go(func() { ids[i] = p.sendTo(ctx, probe, func() *process { return p.instance("order", p.instances) }) })
	}
	placing.Wait()
	return ids
}
