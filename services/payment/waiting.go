package payment

import (
	"cmp"
	"context"
	"fmt"

	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

// waitingPhases are the states in which an intent waits for the customer, a bank or a capture.
var waitingPhases = map[provider.IntentState]schemas.Phase{
	provider.IntentRequiresAction: schemas.PhaseRequiresAction,
	provider.IntentProcessing:     schemas.PhaseProcessing,
	provider.IntentAuthorized:     schemas.PhaseAuthorized,
}

// waiting reports whether the payment is in the sweep's hands. Its records then have nothing more to do.
func (p payment) waiting() bool {
	return !p.settled() && p.Phase != "" && p.Phase != schemas.PhaseDeadLetter
}

// wait hands a payment whose intent has not ended to the sweep. One that is held stays with its dead letter.
func (a attempt) wait(ctx context.Context, p payment, state provider.IntentState) (payment, error) {
	if phase, waits := waitingPhases[state]; waits && phase != p.Phase {
		g, err := a.ledger.amend(ctx, p.OrderID, func(g *aggregate) error {
			g.enterPhase(phase, p)
			return nil
		})
		if err != nil {
			return p, err
		}
		p = g.payment
	}
	if p.settled() || p.waiting() {
		return p, nil
	}
	return p, fmt.Errorf("%w (intent %s is %s)", errProcessing, p.IntentID, state)
}

// enterPhase takes the payment as it was before its intent was read. If it has had an event since, that one's news may be later.
func (g *aggregate) enterPhase(phase schemas.Phase, seen payment) {
	outdated := g.settled() || g.IntentID != seen.IntentID || g.waiting() && g.Sequence != seen.Sequence
	held := !g.waiting() && g.Hold != ""
	if outdated || held || g.Phase == phase {
		return
	}
	g.Phase, g.WaitingSinceMs, g.lookAt = phase, g.now, g.now.Add(shortestPause)
	g.announce(schemas.EventPhaseChanged)
}

// followPending is the sweep's look at a pending payment. It never confirms.
func (a attempt) followPending(ctx context.Context, p payment) (payment, error) {
	if p.CancelRequested {
		return a.cancel(ctx, p)
	}
	if p.IntentID == "" {
		return p, nil
	}
	if p.Phase == schemas.PhaseAuthorized && p.CaptureAmount > 0 && a.provider.caller.Paused() {
		return p, resilience.ErrPaused // before the read, which it would otherwise repeat all through the pause
	}
	p, intent, err := a.ensureIntent(ctx, p, intentOptions{})
	switch {
	case err != nil || p.settled() || intent.ID == "":
		return p, err
	case !p.waiting() && intent.State != provider.IntentSucceeded:
		return p, nil // a hint has come early, and the order's record is still at work
	case intent.State == provider.IntentOpen:
		// An intent that waited is open again only because its authentication or its debit has failed.
		return a.fail(ctx, p, reason{cmp.Or(intent.DeclineCode, intent.LastError, codeDeclined), intent.AdviceCode})
	case intent.State == provider.IntentAuthorized && p.CaptureAmount > 0:
		return a.capture(ctx, p)
	case intent.State == provider.IntentRequiresAction && a.ledger.now() >= p.WaitingSinceMs.Add(a.actionTimeout):
		return a.fail(ctx, p, reason{code: codeActionTimeout}) // if the customer is quicker than the cancel, it is paid
	}
	return a.conclude(ctx, p, intent)
}
