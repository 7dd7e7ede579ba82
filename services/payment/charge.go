package payment

import (
	"context"

	"example.com/payonce/provider"
)

// charge takes the order's money, unless that has been done or ruled out. A clean payment
// opens its row, claims its reference, creates an intent and stores its id, confirms that intent, and settles.
func (a attempt) charge(ctx context.Context) (payment, error) {
	p, err := a.ledger.open(ctx, a.order)
	if err != nil || p.settled() {
		return p, err
	}
	return a.chargePending(ctx, p)
}

func (a attempt) chargePending(ctx context.Context, p payment) (payment, error) {
	if p.Hold != "" {
		return p, p.heldError()
	}
	if err := p.checkSpent(a.position); err != nil {
		return p, err
	}

	// A replayed order looks at the provider first: while it was a dead letter, somebody may have charged it by hand.
	look := p.Replayed || a.replay || p.LookFirst
	if ours, err := a.ledger.claimReference(ctx, p); err != nil {
		return p, err
	} else if !ours {
		return a.abandon(ctx, p, codeDuplicateReference, look)
	}

	p, intent, err := a.ensureIntent(ctx, p, intentOptions{look: look, create: true})
	if err != nil {
		return a.failIfFinal(ctx, p, err)
	}
	if p.settled() { // by another attempt, meanwhile
		return p, nil
	}

	// An open intent with a DeclineCode was declined for good, now or earlier. It is cancelled, and never confirmed again.
	if intent.State == provider.IntentOpen && intent.DeclineCode == "" {
		if err := a.lostState(ctx); err != nil {
			return p, err
		}
		if intent, err = a.provider.Confirm(ctx, p.IntentID, p.asStored(a.order)); err != nil {
			return a.failIfFinal(ctx, p, err)
		}
	}
	if intent.State == provider.IntentOpen && intent.DeclineCode != "" {
		return a.fail(ctx, p, reason{intent.DeclineCode, intent.AdviceCode})
	}
	return a.settleAs(ctx, p, intent)
}
