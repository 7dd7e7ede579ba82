package faults

import (
	"context"
	"errors"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
)

// drain waits until every order has ended or is a dead letter that is left open. When nothing has
// moved for longer than any order can rightly wait, it gives up, and the checker names what is stuck.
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
	fewest, moved := math.MaxInt, time.Now()
	for ; time.Since(moved) < stall && ctx.Err() == nil; sleep(ctx, p.timing.poll()) {
		left, err := p.unfinished(ctx)
		if err == nil && left == 0 {
			return
		}
		if err == nil && left < fewest {
			fewest, moved = left, time.Now()
		}
	}
	p.trouble("the pipeline did not come to rest: %d orders or dead letters stayed unfinished for %s", fewest, stall)
}

func (p *pipeline) unfinished(ctx context.Context) (int, error) {
	pending, ordersErr := p.orders(ctx, "pending")
	letters, lettersErr := p.letters(ctx, "open")
	left := map[string]bool{}
	for _, order := range pending {
		left[order.ID] = true
	}
	for _, letter := range letters {
		if left[letter.OrderID] = true; p.leftOpen(letter) {
			delete(left, letter.OrderID)
		}
	}
	return len(left), errors.Join(ordersErr, lettersErr)
}

// stopAndJudge shuts a drained pipeline down and judges it. The provider and the topics are read last,
// so that whatever a service does on its way out is seen.
func (p *pipeline) stopAndJudge(ctx context.Context, calm []check.Span) (check.Evidence, check.Verdict) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience+shutdownLimit)
	defer cancel()
	evidence := check.Evidence{Accepted: p.book.lines(), Calm: calm, Patience: heldUpAfter, StateLost: p.stateLost, Wiped: p.wiped}
	var err error
	evidence.Orders, err = p.orders(ctx, "")
	require.NoError(p.t, err)
	evidence.Letters, err = p.letters(ctx, "all")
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
