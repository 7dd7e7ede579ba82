package audit

import (
	"context"
	"net/http"
	"slices"

	"github.com/google/uuid"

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
		found.asked, found.recalled = answer.asked, true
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
