package recovery

import (
	"context"
	"fmt"
)

// A restored database has forgotten some references, so a second order for one can get in before the alarm. If that order
// is still pending, the ledger fails it once the first has been put back. If both are paid, both stay, and a person must know.
// An order that was refunded in full has given its reference up, so a later one may have it.

func (p *pass) mendReferences(ctx context.Context) error {
	return p.facts.eachShared(ctx, referenceColumn, func(ctx context.Context, ids []string) error {
		page, err := p.evidence(ctx, ids)
		if err != nil {
			return err
		}
		first := map[string]string{} // by reference, since a conflicting event can claim another for its order
		var freed bool
		var claims []Repair
		for _, e := range page {
			order, _ := e.content()
			outcome := e.outcome(order, p.period.ledger)
			switch other := first[order.Reference]; {
			case e.referenceFreed(order, outcome):
				freed = true
			case order.Reference == "" || e.pruned || !e.charged(order, outcome) && !e.authorized(order, outcome):
			case other == "":
				first[order.Reference] = e.id
				if e.payment != nil {
					claims = append(claims, Repair{Order: order, Outcome: outcome, Replaces: e.payment.IntentID, Processing: true})
				}
			case !e.marks.has(duplicate): // which keys.go has reported
				p.report(Change{NeedsPerson, e.id, fmt.Sprintf("it and order %s have the reference %s, and both were charged, or may be: refund one", other, order.Reference)})
			}
		}
		if !p.writes || !freed || len(claims) == 0 {
			return nil
		}
		// The later order may have been put back while the refunded one still held the reference.
		return p.Ledger.Restore(ctx, claims)
	})
}
