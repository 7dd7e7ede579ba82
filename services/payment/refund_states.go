package payment

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// The failure codes of a refund that are ours. All others are the provider's.
const (
	codeNotPaid          = "payment_not_paid"
	codeAboveCaptured    = "amount_exceeds_captured"
	codeDisputed         = "charge_disputed"
	codeCannotRefund     = "refunds_not_supported"
	codeRejected         = "provider_rejected"
	codeResolvedAsFailed = "resolved_as_failed"
)

// refund is a row of payment_refunds. payment.go lists its transitions.
type refund struct {
	ID, OrderID string
	Amount      int64
	Status      schemas.RefundStatus
	FailureCode string
	ProviderRef string // "" until the provider has shown it

	RequestedMs, ChangedMs     millis.Time
	Sent                       sends `gorm:"embedded"`
	ResolvedBy, ResolvedReason string
}

func (r refund) open() bool {
	return r.Status == schemas.RefundPending || r.Status == schemas.RefundUnknown
}

// needsSend reports whether the refund is pending, and the provider has yet to show it.
func (r refund) needsSend() bool { return r.Status == schemas.RefundPending && r.ProviderRef == "" }

// findRefund is nil if the payment has no such refund.
func (g *aggregate) findRefund(id string) *refund {
	return g.firstRefund(func(r refund) bool { return r.ID == id })
}

func (g *aggregate) firstRefund(matches func(refund) bool) *refund {
	if i := slices.IndexFunc(g.refunds, matches); i >= 0 {
		return &g.refunds[i]
	}
	return nil
}

func (g *aggregate) addRefund(r refund) *refund {
	r.OrderID = g.OrderID
	g.refunds = append(g.refunds, r)
	return &g.refunds[len(g.refunds)-1]
}

func (g aggregate) sumRefunds(statuses ...schemas.RefundStatus) (sum int64) {
	for _, r := range g.refunds {
		if slices.Contains(statuses, r.Status) {
			sum += r.Amount
		}
	}
	return sum
}

func (g aggregate) refunded() int64 { return g.sumRefunds(schemas.RefundSucceeded) }

func (g aggregate) fullyRefunded() bool {
	return g.Status == statusPaid && g.refunded() >= g.captured()
}

// canReserve reports whether an amount fits beside all the refunds that have not failed.
func (g aggregate) canReserve(amount int64) bool {
	return amount <= g.captured()-g.sumRefunds(schemas.RefundPending, schemas.RefundSucceeded, schemas.RefundUnknown)
}

// requestRefund reserves a refund's amount, or fails it at once. The order API has checked too, but other producers do not ask it.
func (g *aggregate) requestRefund(id string, amount int64, providerCan bool) {
	if known := g.findRefund(id); known != nil {
		if known.needsSend() {
			g.lookSoon()
		} else { // whoever asks again may have missed the answer
			g.announceRefund(schemas.EventRestated, *known)
		}
		return
	}
	status, code := schemas.RefundFailed, ""
	switch {
	case g.Status != statusPaid:
		code = codeNotPaid
	case !providerCan:
		code = codeCannotRefund
	case g.disputeStatus().BarsRefunds():
		code = codeDisputed
	case !g.canReserve(amount):
		code = codeAboveCaptured
	default:
		status = schemas.RefundPending
		g.lookSoon()
	}
	g.moveRefund(g.addRefund(refund{ID: id, Amount: amount, RequestedMs: g.now}), status, code)
}

// countRefundSend reports whether the refund may be sent now, and if so counts that send.
func (g *aggregate) countRefundSend(id string, providerKeepsKeys time.Duration) bool {
	r := g.findRefund(id)
	if r == nil || !r.needsSend() {
		return false
	}
	// Since the reservation, we may have learned of a dispute, or of a refund that was made by hand.
	switch {
	case !r.Sent.mayRepeat(g.now, providerKeepsKeys):
		g.moveRefund(r, schemas.RefundUnknown, "")
	case g.disputeStatus().BarsRefunds():
		g.stopRefund(r, codeDisputed)
	case r.Amount > g.captured()-g.mayBeRefunded(id):
		g.stopRefund(r, codeAboveCaptured)
	default:
		r.Sent.count(g.now)
	}
	return r.needsSend()
}

// mayBeRefunded adds up the refunds that have moved money, or may have, apart from one.
func (g aggregate) mayBeRefunded(exceptID string) (sum int64) {
	for _, r := range g.refunds {
		if r.ID != exceptID && r.Status != schemas.RefundFailed && (!r.needsSend() || r.Sent.unanswered()) {
			sum += r.Amount
		}
	}
	return sum
}

// stopRefund sends a refund no more. It has failed only if no send can have moved money.
func (g *aggregate) stopRefund(r *refund, code string) {
	if r.Sent.unanswered() {
		g.moveRefund(r, schemas.RefundUnknown, "")
	} else {
		g.moveRefund(r, schemas.RefundFailed, code)
	}
}

// noteRefundRefused takes the error of a send that the provider has turned down. That says nothing of an earlier send.
func (g *aggregate) noteRefundRefused(id string, err error) {
	r := g.findRefund(id)
	if r == nil {
		return
	}
	// A stored failure is no refusal: the call that first got it may yet be carried out.
	stuck := errors.Is(err, provider.ErrReplayedFailure)
	if !stuck {
		r.Sent.countRefusal()
	}
	why, final := refundRefusedForGood(err)
	switch {
	case !r.open() || r.ProviderRef != "":
	case stuck:
		g.moveRefund(r, schemas.RefundUnknown, "")
	case final:
		g.stopRefund(r, why.code)
	case !r.Sent.unanswered():
		g.moveRefund(r, schemas.RefundPending, "")
	}
}

// refundRefusedForGood is finalReason for the send of a refund.
func refundRefusedForGood(err error) (_ reason, final bool) {
	if errors.Is(err, provider.ErrRejected) || errors.Is(err, provider.ErrNotFound) {
		return reason{code: codeRejected}, true
	}
	return finalReason(err)
}

// adoptRefunds takes in the provider's refunds of this payment, those that were made by hand too.
func (g *aggregate) adoptRefunds(found []provider.Refund, deployment string) {
	for _, theirs := range found {
		r := g.firstRefund(func(r refund) bool { return r.ProviderRef == theirs.ID })
		if r == nil {
			r = g.refundFor(theirs, deployment)
		}
		// The list may be older than what another worker has stored, so a status only moves forward.
		first := r.ProviderRef == ""
		if !first && (r.Status == schemas.RefundFailed || theirs.State == provider.RefundPending) {
			continue
		}
		status := cmp.Or(refundStatuses[theirs.State], schemas.RefundPending)
		newDetails := first || r.Amount != theirs.Amount
		r.ProviderRef, r.Amount = theirs.ID, theirs.Amount
		if r.Status != status {
			g.moveRefund(r, status, cmp.Or(theirs.FailureCode, codeDeclined))
		} else if newDetails {
			g.announceRefund(schemas.EventRestated, *r)
		}
	}
}

var refundStatuses = map[provider.RefundState]schemas.RefundStatus{
	provider.RefundSucceeded: schemas.RefundSucceeded, provider.RefundFailed: schemas.RefundFailed,
}

// refundFor finds or adds the row for a refund that the provider shows for the first time. One of ours
// has its own id, even if a restore has lost its row. Any other goes by the provider's id, and so does a second with one id.
func (g *aggregate) refundFor(theirs provider.Refund, deployment string) *refund {
	id := theirs.ID
	if theirs.Deployment == deployment && theirs.RequestID != "" && text.Check(theirs.RequestID, maxFieldBytes) == nil {
		switch r := g.findRefund(theirs.RequestID); {
		case r == nil && theirs.OrderID == g.OrderID:
			id = theirs.RequestID
		case r != nil && r.ProviderRef == "":
			return r
		}
	}
	return g.addRefund(refund{ID: id, RequestedMs: cmp.Or(millis.Of(theirs.CreatedAt), g.now)})
}

// moveRefund gives a refund a status, and announces that if it is new. The code counts only for a failure.
func (g *aggregate) moveRefund(r *refund, status schemas.RefundStatus, code string) {
	if r.Status == status {
		return
	}
	if r.Status, r.FailureCode, r.ChangedMs = status, "", g.now; status == schemas.RefundFailed {
		r.FailureCode = code
	}
	g.announceRefund(schemas.EventRefundChanged, *r)
}

func (g *aggregate) announceRefund(what schemas.EventType, r refund) {
	event := g.announce(what)
	event.RefundID, event.RefundAmount, event.RefundStatus = r.ID, r.Amount, r.Status
	event.RefundFailureCode, event.RefundProviderRef = r.FailureCode, r.ProviderRef
}
