package audit

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"example.com/payonce/internal/millis"
)

// The provider lists the whole account, with its older sales and other systems' charges. One that has no
// order id is dropped as it is read. One that has an id may turn out to be for an order of ours, so it
// is set aside for the retention: it is neither judged, counted nor looked up until that order is seen.

// isForeign reports whether only intents without our name bear the order's id. The first release's intents
// have no name either, and look like any other system's. Its results give them away.
func (o *orderRecord) isForeign() bool {
	return !o.hasNamedIntent && o.unread == allRead && !slices.ContainsFunc(o.events, func(e event) bool { return e.stage != charged })
}

// setAside is the verdict on a foreign order.
func (j *judge) setAside(o *orderRecord) (next schedule) {
	o.suspicions, o.findings, o.waitingAt = nil, nil, ""
	_, last := o.lifetime()
	next.closed = max(last, o.changed)
	for _, in := range o.intents {
		next.closed = max(next.closed, in.created)
	}
	if next.closed == 0 {
		next.closed = j.now
	}
	// It may be an order of ours that was pruned. The order API, whose ids are UUIDs, still knows those.
	if o.prunedBefore != 0 && o.statusChecked == 0 && uuid.Validate(o.id) == nil {
		next.askOrders, next.closed = atOnce, 0 // it must not be pruned again before the answer
	}
	return next
}

// recall asks the order API whether a foreign order is one of ours that was pruned.
func (a *orderAPI) recall(ctx context.Context, o *orderRecord) (observation, error) {
	answer := observation{orderID: o.id, unlisted: true, asked: millis.Now()}
	var order listedOrder
	if err := a.get(ctx, ordersPath+"/"+o.id, nil, &order); err != nil && refusalStatus(err) != http.StatusNotFound {
		return answer, err
	}
	// A younger order cannot have been pruned, so the list will bring it.
	if found := order.observation(); order.ID == o.id && found.event.at < o.prunedBefore {
		found.asked, found.recalled, found.event.providerRef = answer.asked, true, order.ProviderRef
		return found, nil
	}
	return answer, nil
}

// restore puts back a pruned order's acceptance and, if it was paid, its charge. It had one, or it
// would have been a finding and been kept. Both were counted the first time.
func (o *orderRecord) restore(order event) {
	o.addEvent(order)
	if order.status == paid && (order.providerRef == "" || !o.chargedOn(order.providerRef)) {
		o.addEvent(event{
			stage: charged, at: order.at, amount: order.amount, captured: order.captured, currency: order.currency,
			intent: order.providerRef, timed: true,
		})
	}
}

// setAsideStored queues for judging what an earlier release may have made of foreign orders. A migration
// could not do that: the earlier release may hold the lock after it, and would judge them as before.
func (w *writer) setAsideStored(ctx context.Context) error {
	if w.state.SetsAside {
		return nil
	}
	err := w.session.Do(ctx, func(conn *gorm.DB) error {
		return conn.Exec(`
			UPDATE audit_orders SET judge_at = ? WHERE id IN (
				SELECT order_id FROM audit_findings WHERE kind IN ?
				UNION SELECT id FROM audit_orders WHERE ask_provider_at IS NOT NULL)`,
			int64(atOnce), []string{chargedWithoutOrder, unjudged}).Error
	})
	if err != nil {
		return fmt.Errorf("queue an earlier release's findings: %w", err)
	}
	w.state.SetsAside = true
	return nil
}
