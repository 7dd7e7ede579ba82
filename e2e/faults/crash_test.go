package faults

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
)

// step is a network call that a service makes for an order. Every SQL write of the relays and of the
// charge handler lies between two of these, so crashing before and after each reaches every state.
type step struct {
	name     string
	service  string
	method   string // of an order that gets there
	provider bool   // the call goes to the provider, not to Kafka
	match    func(proxy.Request) bool
}

func providerStep(name, method, text string) step {
	return step{name, "payment", method, true, func(r proxy.Request) bool { return r.Contains(text) }}
}

func relayStep(service, name string, key kmsg.Key) step {
	return step{service + " relay " + name, service, check.Healthy, false, request(key, service+"_outbox-relay")}
}

// hopStep is part of the transaction that moves an order to the first retry topic.
func hopStep(name, method string, key kmsg.Key) step {
	return step{"hop " + name, "payment", method, false, func(r proxy.Request) bool { return request(key)(r) && !r.Contains("-relay") }}
}

var confirming = providerStep("confirms the intent", check.Healthy, "/confirm HTTP/")

var steps = []step{
	relayStep("order", "writes its batch", kmsg.Produce),
	relayStep("order", "adds its token", kmsg.TxnOffsetCommit),
	relayStep("order", "commits", kmsg.EndTxn),
	providerStep("creates an intent", check.Healthy, "POST /v1/payment_intents HTTP/"),
	confirming,
	providerStep("is declined", check.Declined, "/confirm HTTP/"),
	providerStep("cancels the intent", check.Declined, "/cancel HTTP/"),
	{"commits its position", "payment", check.Healthy, false, request(kmsg.OffsetCommit, ".orders")},
	hopStep("writes the record", check.FlakyTwice, kmsg.Produce),
	hopStep("adds the position", check.FlakyTwice, kmsg.TxnOffsetCommit),
	hopStep("commits", check.FlakyTwice, kmsg.EndTxn),
	{"retry reads the intent", "retry", check.FlakyOnce, true, func(r proxy.Request) bool { return r.Contains("GET /v1/payment_intents/") }},
	{"retry confirms", "retry", check.FlakyOnce, true, nthConfirm(2)},
	relayStep("payment", "writes its batch", kmsg.Produce),
	relayStep("payment", "adds its token", kmsg.TxnOffsetCommit),
	relayStep("payment", "commits", kmsg.EndTxn),
}

// nthConfirm matches every nth confirm that it is shown.
func nthConfirm(n int) func(proxy.Request) bool {
	seen := 0
	return func(r proxy.Request) bool {
		if !confirming.match(r) {
			return false
		}
		seen++
		return seen%n == 0
	}
}

func TestCrashAtEachStep(t *testing.T) {
	skipUnlessAsked(t)
	t.Parallel()
	ctx, logs := begin(t), filepath.Join(folder(t, "crashes"), "logs")
	binary := soundBinary(t)
	parts := startParts(t, 1, logs)
	// Most of the time goes on waiting for timeouts, so several pipelines share the steps.
	for share := range slices.Chunk(steps, 4) {
		t.Run("from "+share[0].name, func(t *testing.T) {
			t.Parallel()
			crashThrough(ctx, startPipeline(ctx, t, parts, layout{binary, filepath.Join(logs, path.Base(t.Name())), shortTiming, 1, 2}), share)
		})
	}
	for stage, when := range moments {
		t.Run(when+" the sweep's calls", func(t *testing.T) {
			t.Parallel()
			crashSweep(ctx, startPipeline(ctx, t, parts, layout{binary, filepath.Join(logs, path.Base(t.Name())), patientTiming(), 1, 2}), proxy.Stage(stage))
		})
	}
}

var moments = []string{proxy.Sent: "just before", proxy.Answered: "just after"}

func crashThrough(ctx context.Context, p *pipeline, steps []step) {
	crashes := map[string]string{}
	for _, s := range steps {
		for stage, when := range moments {
			crash := fmt.Sprintf("%s killed %s: %s", s.service, when, s.name)
			p.t.Log(crash)
			id := p.crashAt(ctx, s, proxy.Stage(stage))
			crashes[id] = crash
			wait, cancel := context.WithTimeout(ctx, patience)
			require.NoError(p.t, p.awaitEnd(wait, id), crash)
			cancel()
		}
	}
	for _, violation := range p.judge(ctx).Violations {
		p.t.Errorf("%s (%s)", violation, crashes[violation.OrderID])
	}
}

// crashAt sends an order, kills a service at a step of it, and starts the service again.
// It needs a pipeline with one instance of each service.
func (p *pipeline) crashAt(ctx context.Context, s step, stage proxy.Stage) (orderID string) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p.awaitIdle(ctx)
	return p.crashIdleAt(ctx, s, stage)
}

// crashIdleAt is crashAt for a pipeline that is idle already.
func (p *pipeline) crashIdleAt(ctx context.Context, s step, stage proxy.Stage) (orderID string) {
	network, match := p.parts.kafka, func(r proxy.Request) bool { return r.Contains(p.prefix) && s.match(r) }
	if s.provider {
		network, match = p.providerProxy, s.match
	}
	trap := network.Trap(stage, match)
	orderID = p.place(ctx, s.method)
	caught, err := trap.Wait(ctx)
	require.NoError(p.t, err, "%s never came to the step %q", s.service, s.name)

	// Retry shares the results' outbox, so its relay may be the active one.
	victims := []*process{p.instance(s.service, 1)}
	if caught.Contains("payment_outbox") {
		victims = append(victims, p.instance("retry", 1))
	}
	for _, victim := range victims {
		victim.kill()
	}
	caught.Drop()
	require.NoError(p.t, startAll(ctx, victims...))
	return orderID
}

// awaitIdle returns when nothing is left to do for earlier orders, so that a trap catches the next one.
// A new order that passes every relay and consumer shows that all are back at work, and then the commits must stop.
func (p *pipeline) awaitIdle(ctx context.Context) {
	require.NoError(p.t, p.awaitEnd(ctx, p.place(ctx, check.FlakyTwice)))
	for {
		silence, cancel := context.WithTimeout(ctx, 900*time.Millisecond) // a heartbeat can follow the last write by 600 ms
		caught, err := p.catch(silence, proxy.Sent, func(r proxy.Request) bool {
			return r.Contains(p.prefix) && (request(kmsg.OffsetCommit)(r) || request(kmsg.EndTxn)(r) || request(kmsg.Produce)(r))
		})
		cancel()
		if err != nil {
			return
		}
		caught.Release()
	}
}

func (p *pipeline) judge(ctx context.Context) check.Verdict {
	idle, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p.awaitIdle(idle)
	p.drain(ctx)
	_, verdict := p.stopAndJudge(ctx, nil)
	return verdict
}
