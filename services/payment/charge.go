package payment

import (
	"context"

	"example.com/payonce/provider"
)

// charge takes the order's money, unless that has been done or ruled out. A clean payment
// opens its row, claims its reference, creates an intent and stores its id, confirms that intent, and settles.
func (a attempt) charge(ctx context.Context) (payment, error) {
	p, err := a.ledger.open(ctx, a.order, a.dueAt)
	if err != nil {
		return p, err
	}
	if p.settled() {
		return p, a.voidLeftovers(ctx, p)
	}
	return a.chargePending(ctx, p)
}

func (a attempt) chargePending(ctx context.Context, p payment) (payment, error) {
	if p.waiting() { // the sweep has it now
		return p, nil
	}
	if p.Hold != "" {
		return p, p.heldError()
	}
	if err := p.checkSpent(a.position); err != nil {
		return p, err
	}

	// A replayed order looks at the provider first: while it was a dead letter, somebody may have charged it by hand.
	look := p.Replayed || a.replay || p.LookFirst
	if p.CancelRequested {
		return a.cancel(ctx, p)
	}
	if p.Terms.CaptureMethod == provider.CaptureManual && !a.provider.canCapture() {
		return a.fail(ctx, p, reason{code: codeCannotCapture})
	}
	if ours, err := a.ledger.claimReference(ctx, p); err != nil {
		return p, err
	} else if !ours {
		return a.abandon(ctx, p, codeDuplicateReference, look)
	}

	p, intent, err := a.ensureIntent(ctx, p, intentOptions{look: look, create: true})
	if err == nil && !p.written && !p.settled() { // the row was read before a wait for the provider, which can take hours
		p, err = a.ledger.refresh(ctx, p)
	}
	switch {
	case err != nil:
		return a.failIfFinal(ctx, p, err)
	case p.settled() || p.waiting(): // by another attempt, meanwhile
		return p, nil
	case p.CancelRequested: // meanwhile too
		return a.cancel(ctx, p)
	case intent.ID == "": // only a provider that charges in one call makes none
		return a.sendCharge(ctx, p)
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
	return a.conclude(ctx, p, intent)
}
