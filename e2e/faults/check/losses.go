package check

import "slices"

// After a store has gone back in time, the promises have a few stated exceptions. This file allows exactly those.

// forgotten reports whether only lost commits held the order, and its client has got another by sending it again.
func (d *dossier) forgotten(customers map[string]bool) bool {
	traces := len(d.events) + len(slices.Concat(d.hops...)) + len(d.results) + len(d.charges) + len(d.letters) + len(d.wipedEvents) + len(d.wipedResults) +
		len(d.commands) + len(d.changes)
	return d.stateLost && d.accepted != nil && traces == 0 && customers[d.accepted.CustomerID]
}

// gaveUpItsKey reports whether the order is a second one for its key, which has failed and names the one that counts.
func (d *dossier) gaveUpItsKey(all map[string]*dossier) bool {
	kept := all[d.order.DuplicateOf]
	return d.stateLost && d.order.Status == "failed" &&
		kept != nil && kept.order != nil && kept.order.DuplicateOf == "" && kept.order.Content == d.order.Content
}

// addWiped notes what the topics held before a wipe. A record may come again after one, but not between two.
func addWiped(wiped Records, of func(id string) *dossier) {
	events, results := map[string]int{}, map[string]int{}
	for _, event := range slices.Concat(wiped.Orders, slices.Concat(wiped.Hops...)) {
		d := of(event.OrderID)
		d.wipedEvents = append(d.wipedEvents, event)
	}
	for _, event := range wiped.Orders {
		if events[event.OrderID]++; events[event.OrderID] == 2 {
			of(event.OrderID).report(DuplicateEvent, "twice on orders before a wipe")
		}
	}
	for _, result := range wiped.Results {
		d := of(result.OrderID)
		d.wipedResults = append(d.wipedResults, result)
		if results[d.id]++; results[d.id] == 2 {
			d.report(DuplicateResult, "twice on payments before a wipe")
		}
	}
}

// forgotRefund reports whether a refund that has left no trace was sent again, and its client was then told no.
func (d *dossier) forgotRefund(f *refundFile) bool {
	refused := false
	for _, r := range d.requests {
		if r.Action == AskRefund && RefundID(d.id, r.Key) == f.id {
			refused = !r.Accepted
		}
	}
	return d.stateLost && refused
}
