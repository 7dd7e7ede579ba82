package payment

import (
	"cmp"
	"context"

	"example.com/payonce/provider"
)

// requestCancel stores the request before the provider is called, so that no attempt which begins later confirms.
// look is for an order so old that its key may not lead to its intent.
func (g *aggregate) requestCancel(look bool) {
	if g.settled() {
		return
	}
	g.CancelRequested, g.LookFirst, g.WaitingSinceMs = true, g.LookFirst || look, cmp.Or(g.WaitingSinceMs, g.now)
	g.lookSoon()
}

// cancel fails a payment at the shop's request, unless that is too late.
func (a attempt) cancel(ctx context.Context, p payment) (payment, error) {
	a.kind = kindCancel
	return a.abandon(ctx, p, codeCanceledByRequest, !p.waiting() && (p.Replayed || p.LookFirst || p.Hold != ""))
}

// failIfFinal fails the payment when trying again cannot help.
func (a attempt) failIfFinal(ctx context.Context, p payment, err error) (payment, error) {
	if why, final := finalReason(err); final {
		return a.fail(ctx, p, why)
	}
	return p, err
}

// fail makes sure that the payment can never be charged, and only then says so.
// If it turns out to be charged already, it is paid. The cancelled intent is the provider's
// record of the failure. So callers give p an intent first, unless the provider refuses to make one.
func (a attempt) fail(ctx context.Context, p payment, why reason) (payment, error) {
	// The code is kept first: the provider may forget it when the intent is cancelled.
	p, err := a.ledger.noteFailure(ctx, p, why)
	if err == nil && !p.settled() {
		p, err = a.ruleOutCharge(ctx, p)
	}
	if err != nil || p.settled() {
		return p, err
	}
	if p.IntentID == "" {
		// This settles nothing if another try has stored an intent meanwhile.
		if p, err = a.ledger.settle(ctx, p, statusFailed, a.topic, a.kind); err != nil || p.settled() {
			return p, err
		}
	}
	intent, err := a.provider.Cancel(ctx, p.IntentID)
	if err != nil {
		return p, err
	}
	return a.settleAs(ctx, p, intent)
}

// discard fails a payment at an operator's request, unless it turns out to be charged.
func (a attempt) discard(ctx context.Context, p payment) (payment, error) {
	a.kind = cmp.Or(a.kind, kindDiscard) // a resolve can end in one
	return a.abandon(ctx, p, codeDiscarded, true)
}

// abandon fails a payment that the provider has not declined, unless it turns out to be charged.
func (a attempt) abandon(ctx context.Context, p payment, code string, look bool) (payment, error) {
	p, intent, err := a.ensureIntent(ctx, p, a.optionsToFail(p, look))
	if p.settled() || err != nil && !createRefused(err) {
		return p, err
	}
	if err == nil && intent.ID != "" && !intent.State.Cancelable() {
		if intent.State == provider.IntentCanceled && a.decision != nil {
			// The provider may not know this intent at all, and then it cannot be cancelled.
			if p, err = a.ledger.noteFailure(ctx, p, reason{code: code}); err != nil || p.settled() {
				return p, err
			}
		}
		return a.settleAs(ctx, p, intent)
	}
	return a.fail(ctx, p, reason{code: code})
}
