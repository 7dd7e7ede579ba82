package payment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/money"
	"example.com/payonce/provider"
)

// resolve carries out an operator's decision, unless the provider's records contradict it.
func (a attempt) resolve(ctx context.Context, p payment, decision deadletter.Resolution) (payment, error) {
	a.kind = kindResolve
	switch decision.Outcome {
	case deadletter.Succeeded:
		a.decision = &decision
		return a.resolveAsPaid(ctx, p, decision.Ref)
	case deadletter.Failed:
		a.decision = &decision
		p, err := a.discard(ctx, p)
		if errors.Is(err, errProcessing) || err == nil && !p.settled() {
			return p, contradicted("%v (intent %s), so it may yet be charged", errProcessing, p.IntentID)
		}
		return p, err
	case deadletter.Unrelated:
		return a.resolveAsUnrelated(ctx, p, decision)
	default:
		return p, contradicted("%q is no outcome", decision.Outcome)
	}
}

func contradicted(format string, args ...any) error {
	return fmt.Errorf("%w: %s", deadletter.ErrContradicted, fmt.Sprintf(format, args...))
}

// resolveAsPaid makes the charge ref the order's, and sees to it that our own intent never adds a second.
func (a attempt) resolveAsPaid(ctx context.Context, p payment, ref string) (payment, error) {
	charge, err := a.checkCharge(ctx, p, ref)
	if err == nil && charge.OrderID == "" {
		err = a.ledger.adoptCharge(ctx, ref, p.OrderID)
	}
	if err != nil {
		return p, err
	}
	p, own, err := a.ensureIntent(ctx, p, a.optionsToFail(p, true))
	if p.settled() || err != nil && !createRefused(err) {
		return p, err
	}
	// Our own intent is cancelled as a duplicate. If a restore then loses this row, the next
	// attempt sees that mark at the provider, and does not charge the order again.
	if own.State.Cancelable() && a.provider.canFind() {
		if own, err = a.provider.CancelDuplicate(ctx, own.ID); err != nil {
			return p, err
		}
	}
	switch own.State {
	case provider.IntentSucceeded:
		return a.settleAs(ctx, p, own)
	case provider.IntentProcessing:
		return p, contradicted("the order's own intent %s is still processing, and may yet be charged too", own.ID)
	}

	if p, err = a.store(ctx, p, ref); err != nil || p.settled() {
		return p, err
	}
	if p.IntentID != ref {
		return p, errSuperseded
	}
	if own.State.Cancelable() {
		// A plain cancel reads as a failed order, so it waits until the ledger has let go of the intent.
		if _, err := a.provider.Cancel(ctx, own.ID); err != nil {
			return p, err
		}
	}
	return a.settleAs(ctx, p, provider.Intent{State: provider.IntentSucceeded, Received: charge.Received})
}

// checkCharge refuses a ref that the provider does not show as a charge for this order.
func (a attempt) checkCharge(ctx context.Context, p payment, ref string) (charge provider.Intent, err error) {
	if ref == "" {
		return charge, contradicted("provider_ref must name the charge that paid the order")
	}
	if err := a.binding.verify(ctx, a.provider); err != nil {
		return charge, err
	}
	if other, err := a.ledger.otherOrderOf(ctx, ref, p.OrderID); err != nil || other != "" {
		return charge, cmp.Or(err, contradicted("%s belongs to order %q", ref, other))
	}
	charge, err = a.provider.Retrieve(ctx, ref)
	switch {
	case errors.Is(err, provider.ErrNotFound) && ref == p.IntentID:
		return charge, nil // the provider has forgotten our own intent, so only the operator knows
	case errors.Is(err, provider.ErrNotFound):
		return charge, contradicted("the provider does not know %q", ref)
	case err != nil:
		return charge, err
	case charge.State != provider.IntentSucceeded:
		return charge, contradicted("%s is not charged, but %s", ref, charge.State)
	case charge.Currency != "" && (charge.Amount != p.Amount || charge.Currency != p.Currency):
		return charge, contradicted("%s charged %s, and the order is for %s",
			ref, money.Format(charge.Amount, charge.Currency), money.Format(p.Amount, p.Currency))
	case charge.OrderID != "" && charge.OrderID != p.OrderID:
		return charge, contradicted("%s was made for order %q", ref, charge.OrderID)
	case charge.Deployment != "" && charge.Deployment != a.binding.deployment:
		return charge, contradicted("%s was made by deployment %q", ref, charge.Deployment)
	}
	return charge, nil
}

// resolveAsUnrelated lets a replay ignore the intent that the operator names, or else all that they were shown.
func (a attempt) resolveAsUnrelated(ctx context.Context, p payment, decision deadletter.Resolution) (payment, error) {
	p, _, err := a.ensureIntent(ctx, p, a.optionsToFail(p, true))
	if createRefused(err) {
		return p, nil // nothing holds it, and a replay will show why it cannot be charged
	}
	if errors.Is(err, provider.ErrNotFound) {
		return p, contradicted("%s is this order's own intent, and the provider does not know it: say whether it is paid or failed", p.IntentID)
	}
	elsewhere, ok := errors.AsType[*elsewhereError](err)
	switch {
	case !ok:
		return p, err
	case decision.Ref == "" && slices.ContainsFunc(elsewhere.intentIDs, func(id string) bool { return !covers(decision, id) }):
		return p, err
	case decision.Ref == "":
		return a.ledger.noteUnrelated(ctx, p, elsewhere.intentIDs)
	case slices.Contains(elsewhere.intentIDs, decision.Ref):
		return a.ledger.noteUnrelated(ctx, p, []string{decision.Ref})
	default:
		return p, contradicted("%q is not what holds this order; %v", decision.Ref, elsewhere)
	}
}
