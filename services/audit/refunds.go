package audit

import (
	"context"
	"errors"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

const (
	// readingsPerRefundList keeps an idle audit within the provider's allowance. No verdict rests
	// on that list alone: before a finding, the order's own refunds are listed again.
	readingsPerRefundList = 6
	// returnsInterval is how often all the refunds that can still fail are listed.
	returnsInterval = 24 * time.Hour
	maxOwners       = 10_000
)

// cannotListRefunds is a warning and no error, since the pipeline makes no refund through such an adapter.
const cannotListRefunds = "the provider's adapter cannot list refunds, so the audit cannot see those made by hand: " +
	"implement provider.Refunder, as docs/guides/own-provider.md shows"

// readRefunds lists the account's new refunds, if that is due. A refund keeps its place in the list when
// it fails, so once a day the list goes back further, for the failed ones.
func (r *intentList) readRefunds(ctx context.Context, p *progress, out *batchSender, refreshing bool) error {
	start := millis.Now()
	if !refreshing && start.Sub(p.RefundsTime) < max(r.sweepLag/3, readingsPerRefundList*r.pace.pause(p.RefundsTime)) {
		return nil
	}
	newSince, canFailSince := wholeSecond(max(p.RefundsTime.Add(-r.sweepLag), 0)), start.Add(-refundCanFailFor)
	since, returnsTime := newSince, p.ReturnsTime
	if start.Sub(returnsTime) >= returnsInterval {
		since, returnsTime = min(since, canFailSince), start
	}
	err := r.listRefunds(ctx, provider.Query{Since: time.UnixMilli(int64(since))}, func(page []provider.Refund) error {
		var b batch
		for _, refund := range page {
			created := millis.Of(refund.CreatedAt)
			// On a first run, asking whose each nameless refund is could take a call for every refund in the account's history.
			if created < newSince && refund.State != provider.RefundFailed || created < canFailSince && refund.Deployment == "" {
				continue
			}
			orderID, err := r.ownerOf(ctx, refund)
			if err != nil {
				return err
			}
			if usableID(orderID) {
				b.observations = append(b.observations, r.refundObservation(orderID, refund))
			}
		}
		return out.send(ctx, b)
	})
	if err == nil {
		p.RefundsTime, p.ReturnsTime = start, returnsTime
	}
	return err
}

// ownerOf is the id of the order that a refund is for, or "". One that was made by hand names only its intent.
func (r *intentList) ownerOf(ctx context.Context, refund provider.Refund) (string, error) {
	ours := refund.Deployment == r.deployment
	if ours && refund.OrderID != "" {
		return refund.OrderID, nil
	}
	if orderID, known := r.owners[refund.IntentID]; known || !ours && refund.Deployment != "" || !usableID(refund.IntentID) {
		return orderID, nil
	}
	in, err := r.retrieve(ctx, refund.IntentID)
	if err != nil && !errors.Is(err, provider.ErrNotFound) {
		return "", err
	}
	if originOf(in, r.deployment) == originOtherDeployment || !usableID(in.OrderID) {
		in.OrderID = ""
	}
	if r.owners == nil || len(r.owners) == maxOwners {
		r.owners = map[string]string{}
	}
	r.owners[refund.IntentID] = in.OrderID
	return in.OrderID, nil
}

// lookUpRefunds lists the refunds of the charge that pays an order, and of its extra charges with a refund that may still change.
func (r *intentList) lookUpRefunds(ctx context.Context, out *batchSender, o *orderRecord) error {
	asked, intents := millis.Now(), map[string]bool{}
	if charge := o.paidBy(); charge != nil && charge.intent != "" {
		intents[charge.intent] = true
	}
	for _, refund := range o.extraRefunds() {
		if refund.mayChange(o.listed) {
			intents[refund.intent] = true
		}
	}
	for intent := range intents {
		err := r.listRefunds(ctx, provider.Query{IntentID: intent}, func(page []provider.Refund) error {
			var b batch
			for _, refund := range page {
				b.observations = append(b.observations, r.refundObservation(o.id, refund))
			}
			return out.send(ctx, b)
		})
		if err != nil && !errors.Is(err, provider.ErrNotFound) {
			return err
		}
	}
	return out.send(ctx, batch{observations: []observation{{orderID: o.id, event: event{stage: refunded}, asked: asked}}})
}

func (r *intentList) refundObservation(orderID string, refund provider.Refund) observation {
	seen := &providerRefund{
		id: text.Clean(refund.ID, maxIDBytes), intent: text.Clean(refund.IntentID, maxIDBytes),
		amount: refund.Amount, currency: currencyCode(refund.Currency), state: refund.State, created: millis.Of(refund.CreatedAt),
	}
	if refund.Deployment == r.deployment {
		seen.requestID = text.Clean(refund.RequestID, maxIDBytes)
	}
	return observation{orderID: orderID, event: event{stage: refunded, at: millis.Now()}, refund: seen}
}
