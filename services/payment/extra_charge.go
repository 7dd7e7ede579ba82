package payment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"example.com/payonce/provider"
)

// An extra charge bears an order's id and does not pay it: it is the second charge of a paid order, or any charge
// of a failed one. Somebody may have made it by hand, or a restore may have let it through. This file decides
// whether a charge is one and may be given back, and extra_refund.go gives it back.

var errNoSuchCharge = errors.New("the provider does not know a charge with this id")

// A charge is an intent as the provider shows it now.
type charge struct {
	provider.Intent
	refunds []provider.Refund
}

// extraCharges serves one operator's request.
type extraCharges struct {
	ledger   *ledger
	binding  *binding
	provider *guardedProvider
}

// read asks the provider for a charge and its refunds. orderID is the order that it is said to bear, or "".
func (x extraCharges) read(ctx context.Context, ref, orderID string) (c charge, err error) {
	if err := x.binding.verify(ctx, x.provider); err != nil {
		return c, err
	}
	c.Intent, err = x.provider.Retrieve(ctx, ref)
	if errors.Is(err, provider.ErrNotFound) || errors.Is(err, provider.ErrRejected) { // an id of the wrong form may be rejected
		return c, errNoSuchCharge
	} else if err != nil {
		return c, err
	}
	// Only in its list must a Charger say whose a charge is.
	if orderID = cmp.Or(c.OrderID, orderID); x.provider.chargesInOneCall() && orderID != "" {
		listed, err := x.provider.ListCharges(ctx, orderID)
		if err != nil {
			return c, err
		}
		if i := slices.IndexFunc(listed, func(i provider.Intent) bool { return i.ID == c.ID }); i >= 0 {
			c.Intent = listed[i]
		} else {
			c.OrderID = ""
		}
	}
	if c.State == provider.IntentSucceeded && c.OrderID != "" && x.provider.canRefund() {
		c.refunds, err = x.provider.refundsOf(ctx, c.ID)
	}
	return c, err
}

// taken is the money that the charge took or asks for, or 0 if our units cannot carry that.
func (c charge) taken() int64 {
	switch {
	case c.Received == nil:
		return c.Amount
	case c.Received.ProviderUnits:
		return 0
	}
	return c.Received.Amount
}

func (c charge) sumRefunds(state provider.RefundState) (sum int64) {
	for _, r := range c.refunds {
		if r.State == state {
			sum += r.Amount
		}
	}
	return sum
}

func (c charge) left() int64 {
	return c.taken() - c.sumRefunds(provider.RefundSucceeded) - c.sumRefunds(provider.RefundPending)
}

// whyNot says in words for support staff why a charge may not be refunded now, or is "" if it may.
func (x extraCharges) whyNot(ctx context.Context, c charge) (string, error) {
	p, why, err := x.whyNotExtra(ctx, c)
	if why != "" || err != nil {
		return why, err
	}
	return x.whyNotNow(ctx, c, p)
}

// whyNotExtra rules out a charge that is not known to be an extra one of ours. It returns the order's payment.
func (x extraCharges) whyNotExtra(ctx context.Context, c charge) (p payment, why string, err error) {
	switch {
	case c.Deployment != "" && c.Deployment != x.binding.deployment:
		return p, fmt.Sprintf("this charge was made by another deployment, %.100q: refund it from there", c.Deployment), nil
	case c.State != provider.IntentSucceeded:
		return p, fmt.Sprintf("this charge has taken no money: the provider shows it as %s", c.State), nil
	}
	p, found, err := x.ledger.find(ctx, c.OrderID)
	switch {
	case err != nil:
	case !found:
		why = "the payment service has no order with this charge's order id, so it may be another system's charge, or a pruned order's"
	case !p.settled():
		why = "the order has not ended, and this charge may yet be the one that pays it: wait, or resolve its dead letter first"
	case p.Status == statusPaid && p.IntentID == c.ID:
		why = whyPaying
	case slices.Contains(strings.Split(p.Unrelated, "\n"), c.ID):
		why = "an operator has said that this charge has nothing to do with the order: if that was wrong, refund it at the provider"
	// Other systems on the account number their orders too. Only a UUID cannot be the same by chance.
	case c.Deployment == "" && uuid.Validate(c.OrderID) != nil && (c.Amount != p.Amount || c.Currency != p.Currency):
		why = "this charge is for another amount than the order, and may be another system's with the same order id: check it, and refund it at the provider"
	case !x.provider.canRefund():
		why = "the adapter for this provider cannot refund: refund the charge at the provider"
	case !x.provider.namesDeployments():
		why = "the adapter for this provider cannot tell which deployment made a charge: refund it at the provider"
	}
	return p, why, err
}

// whyNotNow rules out an extra charge whose refund would leave the shop short, or cannot be sent.
func (x extraCharges) whyNotNow(ctx context.Context, c charge, p payment) (string, error) {
	switch {
	case c.taken() == 0 || slices.ContainsFunc(c.refunds, func(r provider.Refund) bool { return r.Amount == 0 && r.State != provider.RefundFailed }):
		return "what is left of this charge is no whole amount in its currency: refund it at the provider", nil
	case c.left() <= 0 && c.sumRefunds(provider.RefundPending) > 0:
		return "this charge is being refunded in full, and the provider is still at work on that", nil
	case c.left() <= 0:
		return "this charge has been refunded in full", nil
	}
	if barred, err := x.disputed(ctx, c.ID); barred || err != nil {
		return "this charge is disputed, and the customer's bank has taken the money back already", err
	}
	if p.Status == statusPaid {
		if why, err := x.whyNotPaidOtherwise(ctx, c, p); why != "" || err != nil {
			return why, err
		}
	}
	// Anybody who can use the account can edit the order id on a charge.
	if other, err := x.ledger.otherOrderOf(ctx, c.ID, p.OrderID); other != "" || err != nil {
		return fmt.Sprintf("this charge belongs to another order, %q, whatever id it bears", other), err
	}
	if x.provider.caller.Paused() {
		return whyPaused, nil
	}
	return "", nil
}

const (
	whyPaying = "this is the charge that pays the order: to give it back, refund the order"
	whyPaused = "charging is paused, which holds refunds too: resume it first"
)

// whyNotPaidOtherwise makes sure that a paid order still has its payment once c is given back.
func (x extraCharges) whyNotPaidOtherwise(ctx context.Context, c charge, p payment) (why string, err error) {
	const advice = ", so this one may be the order's only payment: check both at the provider"
	var paying charge
	if p.IntentID != "" {
		if paying, err = x.read(ctx, p.IntentID, p.OrderID); err != nil && !errors.Is(err, errNoSuchCharge) {
			return "", err
		}
	}
	if paying.ID == c.ID { // a resolve stores the id as it was typed, and a provider may answer to more than one
		return whyPaying, nil
	}
	if paying.State != provider.IntentSucceeded {
		return "the provider does not confirm the charge that pays the order (" + cmp.Or(p.IntentID, "none is on record") + ")" + advice, nil
	}
	// After a loss, a recovery may have taken the other of two charges for the one that pays.
	if _, found := x.givenBack(paying); found {
		return "the charge that pays the order (" + p.IntentID + ") was itself refunded as a second charge" + advice, nil
	}
	// Whoever saw two charges at the provider may have given back either.
	byHand := func(r provider.Refund) bool { return r.Deployment == "" && r.State != provider.RefundFailed }
	if paying.left() <= 0 && slices.ContainsFunc(paying.refunds, byHand) {
		return "the charge that pays the order (" + p.IntentID + ") was refunded by hand" + advice, nil
	}
	if barred, err := x.disputed(ctx, p.IntentID); barred || err != nil {
		return "the charge that pays the order (" + p.IntentID + ") is disputed" + advice, err
	}
	return "", nil
}

// disputed reports whether the customer's bank has taken a charge back. An adapter that lists no disputes leaves that to the provider.
func (x extraCharges) disputed(ctx context.Context, intentID string) (bool, error) {
	if !x.provider.canListDisputes() {
		return false, nil
	}
	disputes, err := x.provider.disputesOf(ctx, intentID)
	return slices.ContainsFunc(disputes, func(d provider.Dispute) bool { return d.Status.BarsRefunds() }), err
}
