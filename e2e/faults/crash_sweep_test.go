package faults

import (
	"context"
	"slices"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
)

// sweepStep is a call to the provider that the payment service makes with no Kafka record in hand.
type sweepStep struct {
	name    string
	request []string // texts that pick the call out
	method  string
	terms   terms
	// from is the order's state when the trap is set, or "" to set it before the order is sent.
	from string
	// provoke leads from that state to the call.
	provoke func(context.Context, client) bool
}

func refundPart(ctx context.Context, c client) bool  { return c.refund(ctx, "part", c.part(30)) }
func cancelOrder(ctx context.Context, c client) bool { return c.cancel(ctx) }

var sendingRefund = sweepStep{"sends a refund", []string{"POST /v1/refunds HTTP/"}, check.Healthy, noTerms, "paid", refundPart}

var sweepSteps = []sweepStep{
	{"lists an intent's disputes", []string{"GET /v1/disputes?", "payment_intent="}, check.Disputed, noTerms, "", nil},
	{"reads a waiting intent", []string{"GET /v1/payment_intents/"}, check.Debit, debit, "", nil},
	{"captures", []string{"/capture HTTP/"}, check.Healthy, manualCapture, "authorized", func(ctx context.Context, c client) bool {
		return c.capture(ctx, c.part(70))
	}},
	{"cancels an authorisation", []string{"/cancel HTTP/"}, check.Healthy, manualCapture, "authorized", cancelOrder},
	{"cancels a challenge", []string{"/cancel HTTP/"}, check.Authentication, customerPresent, "requires_action", cancelOrder},
	{"lists an intent's refunds", []string{"GET /v1/refunds?", "payment_intent="}, check.Healthy, noTerms, "paid", refundPart},
	sendingRefund,
}

// crashSweep holds one order at each of the sweep's calls, and kills the service once for all of them.
// The work of a dead process lies still until its leases end, so a kill for each would take minutes.
func crashSweep(ctx context.Context, p *pipeline, stage proxy.Stage) {
	staging, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	// With its webhook lost, only the scan of the account's lists can find a refund by hand.
	c := p.newClient(staging, check.Healthy, noTerms)
	order, paid := c.await(staging, "paid")
	require.True(p.t, paid && c.refundByHand(staging, order.ProviderRef, c.part(30)), "a refund by hand")
	scan, err := p.providerProxy.Trap(stage, containing("GET /v1/refunds?", "created")).Wait(staging)
	require.NoError(p.t, err, "the payment service never scanned the account's refunds")
	held, stepOf := []*proxy.Caught{scan}, map[string]string{c.id: "scans the account's refunds"}

	require.NoError(p.t, p.setSwitch(staging, "webhook_loss_rate", 0))
	for _, s := range sweepSteps {
		id, caught := p.holdAt(staging, s, stage)
		held, stepOf[id] = append(held, caught), s.name
	}
	// The service must find its own way on, with no webhook to help it.
	require.NoError(p.t, p.setSwitch(staging, "webhook_loss_rate", 1))
	p.instance("payment", 1).kill()
	for _, caught := range held {
		caught.Drop()
	}
	require.NoError(p.t, startAll(staging, p.instance("payment", 1)))

	verdict := p.judge(ctx)
	for _, violation := range verdict.Violations {
		p.t.Errorf("%s (payment killed %s it %s)", violation, moments[stage], stepOf[violation.OrderID])
	}
	require.Equal(p.t, map[string]int{"succeeded": 2}, verdict.Refunds)
}

// holdAt takes a new order as far as a step, and returns the call, which stays held.
func (p *pipeline) holdAt(ctx context.Context, s sweepStep, stage proxy.Stage) (orderID string, call *proxy.Caught) {
	var trap *proxy.Trap
	if s.from == "" {
		trap = p.providerProxy.Trap(stage, containing(s.request...))
	}
	c := p.newClient(ctx, s.method, s.terms)
	if s.from != "" {
		require.True(p.t, c.reaches(ctx, s.from), "the order never became %s", s.from)
		trap = p.providerProxy.Trap(stage, containing(s.request...))
		require.True(p.t, s.provoke(ctx, c), "refused before the step %q", s.name)
	}
	call, err := trap.Wait(ctx)
	require.NoError(p.t, err, "the payment service never came to the step %q", s.name)
	return c.id, call
}

func containing(texts ...string) func(proxy.Request) bool {
	return func(r proxy.Request) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !r.Contains(text) })
	}
}
