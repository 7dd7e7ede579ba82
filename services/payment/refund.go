package payment

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"example.com/payonce/internal/activity"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

// A refund moves money in the call that makes it, so there is no id to store first, as there is for a charge.
// Three things keep it from being made twice:
//
//   - It bears its own id at the provider, and we look for that before every send. This covers a lost reply, a
//     forgotten key and a restored ledger.
//   - Every send has the same idempotency key. This covers a send that is still on its way when we look.
//   - We stop sending before the provider can forget that key, and from then on only look.

// followRefunds sends the refunds that are due, and brings the others up to date. hinted says that the provider may have one that we lack.
func (a attempt) followRefunds(ctx context.Context, g aggregate, hinted bool) (_ aggregate, err error) {
	if !a.provider.canRefund() || len(g.refunds) == 0 && !hinted {
		return g, nil
	}
	if err := a.binding.verify(ctx, a.provider); err != nil {
		return g, err
	}
	due := slices.DeleteFunc(slices.Clone(g.refunds), func(r refund) bool { return !r.needsSend() })
	if len(due) == 0 {
		return a.syncRefunds(ctx, g)
	}
	var failures error
	for _, r := range due {
		after, err := a.refund(ctx, g, r.ID)
		if failures = errors.Join(failures, err); err == nil {
			g = after
		}
	}
	return g, failures
}

// refund makes one refund, unless the provider has it already.
func (a attempt) refund(ctx context.Context, g aggregate, id string) (_ aggregate, err error) {
	if a.provider.caller.Paused() {
		return g, resilience.ErrPaused
	}
	if g, err = a.syncRefunds(ctx, g); err != nil { // list before every send, the first too
		return g, err
	}
	if err := a.lostStateNow(ctx); err != nil { // a restore may have brought back a refund that has failed since
		return g, err
	}
	var send bool
	g, err = a.ledger.amend(ctx, g.OrderID, func(g *aggregate) error {
		send = g.countRefundSend(id, a.provider.refundKeyLifetime())
		return nil
	})
	if err != nil || !send {
		return g, err
	}

	made, sendErr := a.provider.Refund(ctx, provider.RefundRequest{
		ID: id, OrderID: g.OrderID, Deployment: a.binding.deployment, IntentID: g.IntentID,
		Amount: g.findRefund(id).Amount, Currency: g.Currency, Key: refundKey(a.binding.deployment, id),
	})
	if sendErr != nil && !refused(sendErr) && !errors.Is(sendErr, provider.ErrReplayedFailure) {
		return g, sendErr // it may have been made, and the next list will show that
	}
	g, err = a.ledger.amend(ctx, g.OrderID, func(g *aggregate) error {
		if sendErr == nil {
			made.RequestID, made.Deployment = id, a.binding.deployment
			g.adoptRefunds([]provider.Refund{made}, a.binding.deployment)
		} else {
			g.noteRefundRefused(id, sendErr)
		}
		return nil
	})
	if r := g.findRefund(id); err == nil && r != nil && r.needsSend() {
		err = sendErr // it will be sent again
	}
	return g, err
}

// refundKey must never change: a release that computed another could repeat a send of the one before.
func refundKey(deployment, id string) string {
	return fmt.Sprintf("refund-%x", sha256.Sum256([]byte(deployment+"\x00"+id)))
}

// syncRefunds makes the ledger's refunds follow the provider's.
func (a attempt) syncRefunds(ctx context.Context, g aggregate) (aggregate, error) {
	found, err := a.provider.refundsOf(ctx, g.IntentID)
	if err != nil {
		return g, err
	}
	found = slices.DeleteFunc(found, func(r provider.Refund) bool { return r.Amount <= 0 })
	return a.ledger.amendIfChanged(ctx, g, func(g *aggregate) error {
		g.adoptRefunds(found, a.binding.deployment)
		return nil
	})
}

// errNotUnknown refuses a person's word on a refund whose outcome is known.
var errNotUnknown = errors.New("only an unknown refund can be resolved")

// resolveRefund ends an unknown refund as a person says, unless the provider shows it by now.
func (a attempt) resolveRefund(ctx context.Context, g aggregate, id string, word refundResolution) (_ aggregate, err error) {
	if err = a.binding.verify(ctx, a.provider); err == nil && a.provider.canRefund() && g.Status != statusFailed { // any charge of a failed order is an extra one
		g, err = a.syncRefunds(ctx, g)
	}
	if err != nil {
		return g, err
	}
	return a.ledger.amend(ctx, g.OrderID, func(g *aggregate) error {
		r := g.findRefund(id)
		switch {
		case r == nil:
			return errVanished
		case r.Status != schemas.RefundUnknown:
			return fmt.Errorf("%w, and this one is %s", errNotUnknown, r.Status)
		case word.Status == schemas.RefundSucceeded && g.refunded()+r.Amount > g.captured():
			return contradicted("other refunds leave only %d of the payment, so this one cannot have been made", g.captured()-g.refunded())
		}
		r.ResolvedBy, r.ResolvedReason = word.By, word.Reason
		g.moveRefund(r, word.Status, codeResolvedAsFailed)
		g.lookAt = g.now.Add(shortestPause)
		g.acts = append(g.acts, activity.Entry{
			At: g.now, Action: "resolve_refund", By: word.By, Reason: word.Reason,
			OrderID: g.OrderID, Target: id, Amount: r.Amount, Currency: g.Currency, Outcome: string(word.Status),
		})
		return nil
	})
}
