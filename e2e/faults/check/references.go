package check

import (
	"maps"
	"slices"
	"strings"
)

const rivalSuffix = "-again"

// Invoice is the reference that a fault run's clients give an order. Those with an odd amount have none.
func (c Content) Invoice() string {
	if c.Amount%2 != 0 {
		return ""
	}
	return "invoice-of-" + strings.TrimSuffix(c.CustomerID, rivalSuffix)
}

// Rival is another order, with another key, for the same invoice.
func (c Content) Rival() Content {
	c.CustomerID += rivalSuffix
	return c
}

// checkInvoices goes by the provider's charges and the clients' own log. Two orders of one customer are another violation.
func checkInvoices(dossiers map[string]*dossier) {
	first := map[string]*Accepted{}
	for _, id := range slices.Sorted(maps.Keys(dossiers)) {
		d := dossiers[id]
		if d.accepted == nil || len(d.charges) == 0 || d.accepted.Invoice() == "" {
			continue
		}
		if other := first[d.accepted.Invoice()]; other != nil && other.CustomerID != d.accepted.CustomerID {
			d.report(ChargedTwice, "order %s has paid its reference too", other.ID)
		}
		first[d.accepted.Invoice()] = d.accepted
	}
}
