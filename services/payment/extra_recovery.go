package payment

import (
	"context"
	"slices"
	"time"

	"example.com/payonce/provider"
)

// An extra charge that has been given back is shown to a recovery as a duplicate. The recovery would
// otherwise report it as a second charge on every run, or take it for the one that pays its order.

// refundedAsExtra names the charges that this deployment has refunded as extra ones. That holds even if the ledger is lost.
func (r ledgerRecovery) refundedAsExtra(ctx context.Context, since time.Time) (map[string]bool, error) {
	intentIDs := map[string]bool{}
	if !r.calls().canRefund() {
		return intentIDs, nil
	}
	return intentIDs, eachListed(ctx, since, r.calls().ListRefunds, func(refund provider.Refund) error {
		if extraRefundNumber(refund, r.Deployment()) > 0 && refund.State != provider.RefundFailed {
			intentIDs[refund.IntentID] = true
		}
		return nil
	})
}

// markGivenBack marks those, and any charge that the ledger shows to be extra and that was refunded in full by hand.
func (r ledgerRecovery) markGivenBack(ctx context.Context, intents []provider.Intent, refundedAsExtra map[string]bool) error {
	var charged []*provider.Intent
	for i := range intents {
		if intent := &intents[i]; refundedAsExtra[intent.ID] {
			intent.Duplicate = true
		} else if intent.State == provider.IntentSucceeded && intent.Deployment == r.Deployment() && bearsOrderID(charge{Intent: *intent}) {
			charged = append(charged, intent)
		}
	}
	if !r.calls().canRefund() {
		return nil
	}
	for some := range slices.Chunk(charged, idsPerStatement) {
		orderIDs := make([]string, len(some))
		for i, intent := range some {
			orderIDs[i] = intent.OrderID
		}
		payments, err := read(r.ledger.db.WithContext(ctx), orderIDs)
		if err != nil {
			return err
		}
		for _, intent := range some {
			if p := payments[intent.OrderID]; !p.settled() || p.Status == statusPaid && p.IntentID == intent.ID {
				continue
			}
			refunds, err := patiently(ctx, func() ([]provider.Refund, error) { return r.calls().refundsOf(ctx, intent.ID) })
			if err != nil {
				return err
			}
			c := charge{*intent, refunds}
			intent.Duplicate = c.taken() > 0 && c.left() <= 0
		}
	}
	return nil
}
