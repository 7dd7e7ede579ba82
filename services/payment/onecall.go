package payment

import (
	"context"
	"errors"

	"example.com/payonce/provider"
)

// A provider.Charger moves the money in the call that makes the charge, as any provider does for a refund. So its charges
// follow the protocol in refund.go: list, count the send, send. From then on the charge's id stands in for an intent's.

// errUnknownCharge lasts until the provider lists the charge, or a person decides.
var errUnknownCharge = errors.New("a charge was sent and got no answer, and the provider does not show it: it may yet be made")

// findCharge is ensureIntent for a Charger. It makes nothing, so the intent is zero if the order has no charge.
func (a attempt) findCharge(ctx context.Context, p payment) (_ payment, none provider.Intent, _ error) {
	if p.IntentID != "" {
		charge, err := a.provider.Retrieve(ctx, p.IntentID)
		if a.decision != nil && errors.Is(err, provider.ErrNotFound) {
			return p, provider.Intent{ID: p.IntentID, State: provider.IntentCanceled}, nil
		}
		return p, charge, err
	}
	charges, err := a.provider.ListCharges(ctx, p.OrderID)
	if err != nil {
		return p, none, err
	}
	var doubtful []string
	for _, charge := range charges {
		switch ours, strange := a.whose(p, charge); {
		case charge.OrderID != p.OrderID || !movesMoney(charge):
		case ours:
			return a.storeCharge(ctx, p, charge)
		case strange && !a.cleared(p, charge.ID):
			doubtful = append(doubtful, charge.ID)
		}
	}
	if len(doubtful) > 0 {
		return p, none, &elsewhereError{doubtful}
	}
	return p, none, nil
}

func (a attempt) storeCharge(ctx context.Context, p payment, charge provider.Intent) (payment, provider.Intent, error) {
	p, err := a.store(ctx, p, charge.ID)
	if err == nil && !p.settled() && p.IntentID != charge.ID {
		err = errSuperseded
	}
	return p, charge, err
}

// sendCharge charges an order for which findCharge has just found nothing.
func (a attempt) sendCharge(ctx context.Context, p payment) (payment, error) {
	if err := a.lostState(ctx); err != nil {
		return p, err
	}
	g, err := a.ledger.amend(ctx, p.OrderID, func(g *aggregate) error {
		switch {
		case g.settled() || g.IntentID != "" || g.CancelRequested || g.Hold != "":
			return errSuperseded
		case g.FailureCode != "": // it is being failed: see ruleOutCharge
			return nil
		case !g.Sent.mayRepeat(g.now, a.provider.chargeKeyLifetime()):
			return errUnknownCharge
		}
		g.Sent.count(g.now)
		return nil
	})
	if err != nil {
		return p, err
	}
	if p = g.payment; p.FailureCode != "" {
		return a.fail(ctx, p, reason{p.FailureCode, p.AdviceCode})
	}

	order := p.asStored(a.order)
	order.Deployment = a.binding.deployment
	order.Key = createKey(order, int(p.ChargeKey))
	charge, err := a.provider.Charge(ctx, order)
	if err != nil {
		return a.noteChargeNotMade(ctx, p, err)
	}
	if p, charge, err = a.storeCharge(ctx, p, charge); err != nil || p.settled() {
		return p, err
	}
	return a.conclude(ctx, p, charge)
}

func (a attempt) noteChargeNotMade(ctx context.Context, p payment, sendErr error) (payment, error) {
	if errors.Is(sendErr, provider.ErrReplayedFailure) {
		return p, errUnknownCharge
	}
	if !refused(sendErr) {
		return p, sendErr
	}
	g, err := a.ledger.amend(ctx, p.OrderID, func(g *aggregate) error {
		g.Sent.countRefusal()
		// The provider would replay this decline. A new key is safe only once the old one can move no money.
		if _, declined := errors.AsType[*provider.Decline](sendErr); declined && !g.Sent.unanswered() {
			g.ChargeKey++
		}
		return nil
	})
	if err != nil {
		return p, err
	}
	return a.failIfFinal(ctx, g.payment, sendErr)
}

// ruleOutCharge lets a payment fail only if no send can still charge it, or if a person says so.
// Its caller has stored the failure code, after which no send is counted.
func (a attempt) ruleOutCharge(ctx context.Context, p payment) (payment, error) {
	if !a.provider.chargesInOneCall() || a.decision != nil {
		return p, nil
	}
	g, err := a.ledger.load(ctx, p.OrderID)
	switch {
	case err != nil:
		return p, err
	case g.chargeUnknown():
		return g.payment, errUnknownCharge
	}
	return g.payment, nil
}

func (p payment) chargeUnknown() bool { return !p.settled() && p.IntentID == "" && p.Sent.unanswered() }
