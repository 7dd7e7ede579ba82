package faults

import (
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
)

// drain waits until every order has ended or is a dead letter that is left open, and every refund has ended.
// When nothing has moved for longer than any order can rightly wait, it gives up, and the checker names what is stuck.
func (p *pipeline) drain(ctx context.Context) {
	require.NoError(p.t, p.setSwitch(ctx, "healed", true))
	var operator sync.WaitGroup
	defer operator.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	operator.Go(func() { p.operate(ctx, 0) })

	stall := patience / 2
	for _, delay := range p.timing.retryDelays {
		stall += delay
	}
	p.awaitNone(ctx, "orders, dead letters or clients", stall, p.unfinished)
	p.followUps.end()
	// A lost webhook is made up for by a poll, and the pause before that can be half the payment's age.
	stall += time.Since(p.book.lines()[0].At) / 2
	agreed := map[string]bool{}
	p.awaitNone(ctx, "refunded or disputed orders", stall, func(ctx context.Context) (int, error) { return p.behindProvider(ctx, agreed) })
}

func (p *pipeline) awaitNone(ctx context.Context, what string, stall time.Duration, count func(context.Context) (int, error)) {
	var err error
	fewest, moved, logged := math.MaxInt, time.Now(), time.Now()
	for ; time.Since(moved) < stall && ctx.Err() == nil; sleep(ctx, p.timing.poll()) {
		var left int
		left, err = count(ctx)
		if err == nil && left == 0 {
			return
		}
		if err == nil && left < fewest {
			if time.Since(logged) > 10*time.Second {
				p.t.Logf("%s draining: %d %s", time.Now().UTC().Format("15:04:05.000"), left, what)
				logged = time.Now()
			}
			fewest, moved = left, time.Now()
		}
	}
	p.trouble("the pipeline did not come to rest: %d %s stayed unfinished for %s (last error: %v)", fewest, what, stall, err)
}

func (p *pipeline) unfinished(ctx context.Context) (int, error) {
	clients := int(p.followUps.running.Load())
	pending, ordersErr := p.orders(ctx, "pending")
	letters, lettersErr := p.letters(ctx, "open")
	left := map[string]bool{}
	for _, order := range pending {
		left[order.ID] = true
		// After a loss, an order that was sent again can have a new id, which no client will capture.
		if p.stateLost && clients == 0 && order.Phase == "authorized" {
			p.ask(ctx, check.Request{OrderID: order.ID, Action: check.AskCancel})
		}
	}
	for _, letter := range letters {
		if left[letter.OrderID] = true; p.leftOpen(letter) {
			delete(left, letter.OrderID)
		}
	}
	return len(left) + clients, errors.Join(ordersErr, lettersErr)
}

// behindProvider counts the orders whose refunds or disputes have yet to end, or to be heard of. It adds the others to
// agreed, and does not ask about them again.
func (p *pipeline) behindProvider(ctx context.Context, agreed map[string]bool) (behind int, err error) {
	made, err := p.providerList(ctx, "refunds", "")
	if err != nil {
		return 0, err
	}
	disputes, err := p.providerList(ctx, "disputes", "")
	if err != nil {
		return 0, err
	}
	atProvider := map[string][]check.Object{}
	for _, object := range slices.Concat(made, disputes) {
		atProvider[object.Intent] = append(atProvider[object.Intent], object)
	}
	paid, err := p.orders(ctx, "paid")
	if err != nil {
		return 0, err
	}
	asked := p.book.refunded()
	paid = slices.DeleteFunc(paid, func(o check.Order) bool { return agreed[o.ID] || !asked[o.ID] && len(atProvider[o.ProviderRef]) == 0 })
	refunds, err := p.refunds(ctx, idsOf(paid))
	for _, order := range paid {
		if agreed[order.ID] = err == nil && hasFollowed(order, refunds[order.ID], atProvider[order.ProviderRef]); !agreed[order.ID] {
			behind++
		}
	}
	return behind, err
}

// hasFollowed only tells when to stop waiting. Whether the outcome is right is for the checker to say.
func hasFollowed(order check.Order, refunds []check.Refund, atProvider []check.Object) bool {
	status := map[string]string{}
	for _, refund := range refunds {
		status[refund.ID] = refund.Status
		if refund.Status != "failed" && (refund.Status != "succeeded" || order.PaymentMethod == check.RefundFails) {
			return false
		}
	}
	return !slices.ContainsFunc(atProvider, func(o check.Object) bool {
		if strings.HasPrefix(o.ID, "re_") {
			return status[o.OurID()] != o.Status
		}
		return order.DisputeStatus != o.Status
	})
}

func idsOf(orders []check.Order) (ids []string) {
	for _, order := range orders {
		ids = append(ids, order.ID)
	}
	return ids
}

// stopAndJudge shuts a drained pipeline down and judges it. The provider and the topics are read last,
// so that whatever a service does on its way out is seen.
func (p *pipeline) stopAndJudge(ctx context.Context, calm []check.Span) (check.Evidence, check.Verdict) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience+shutdownLimit)
	defer cancel()
	evidence := check.Evidence{
		Accepted: p.book.lines(), Requests: p.book.requestsSoFar(), Calm: calm, Patience: heldUpAfter,
		ActionTimeout: p.timing.action(), StateLost: p.stateLost, Wiped: p.wiped,
	}
	var err error
	evidence.Orders, err = p.orders(ctx, "")
	require.NoError(p.t, err)
	evidence.Letters, err = p.letters(ctx, "all")
	require.NoError(p.t, err)
	// A refund of any other order would show on payment-events or at the provider.
	asked := p.book.refunded()
	evidence.Refunds, err = p.refunds(ctx, idsOf(slices.DeleteFunc(slices.Clone(evidence.Orders), func(o check.Order) bool {
		return !asked[o.ID] && o.AmountRefunded == 0
	})))
	require.NoError(p.t, err)
	var audited auditReport
	if p.audit != nil {
		audited = p.awaitAudit(ctx, evidence.Orders)
	}

	var stopping sync.WaitGroup
	for _, process := range p.processes {
		if process != p.provider && process != p.registry {
			stopping.Go(process.stop)
		}
	}
	stopping.Wait()

	evidence.Records, err = p.witness.Finish(ctx)
	require.NoError(p.t, err)
	require.NoError(p.t, call(ctx, http.MethodGet, p.provider.url()+"/mock/charges", nil, &evidence.Charges))
	evidence.Provider, err = p.providerAccount(ctx)
	require.NoError(p.t, err)
	p.provider.stop()
	p.registry.stop()

	verdict := check.Judge(evidence)
	if p.audit != nil {
		p.disagreements = disagreements(audited, evidence, verdict)
		for _, disagreement := range p.disagreements {
			p.trouble("%s", disagreement)
		}
	}
	if p.shop != nil { // after the comparison, since the audit knows nothing of webhooks
		evidence.Shop = p.shop.evidence()
		verdict.Violations = append(verdict.Violations, check.JudgeWebhooks(evidence.Records, *evidence.Shop)...)
	}
	return evidence, verdict
}
