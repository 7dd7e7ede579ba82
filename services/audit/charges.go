package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
)

const (
	// maxCharges keeps an orderRecord bounded. Further charges of one order are not counted.
	maxCharges = 1000
	// maxNamedCharges is how many of them an answer lists.
	maxNamedCharges = 100
)

// Charge is money that the provider has taken under an order's id.
type Charge struct {
	ProviderRef string `json:"provider_ref"`
	Amount      int64  `json:"amount"`
	Currency    string `json:"currency"`
	Refunded    int64  `json:"refunded"` // by refunds that have succeeded
	// Extra is set for every charge but the one that pays the order, and Foreign for one that this deployment did not make.
	Extra     bool      `json:"extra"`
	Foreign   bool      `json:"foreign"`
	CreatedAt time.Time `json:"created_at"`
}

// kept is what the customer has not got back.
func (c Charge) kept() int64 { return max(c.Amount-c.Refunded, 0) }

// paidBy is the charge that the order's refunds belong to, or nil: the one that its result names, or else its oldest own.
func (o *orderRecord) paidBy() (charge *event) {
	_, decidedBy := o.outcome()
	for i, e := range o.events {
		switch {
		case e.stage != charged || !o.isOwnCharge(e):
		case decidedBy != nil && e.intent == decidedBy.providerRef:
			return &o.events[i]
		case charge == nil || cmp.Or(cmp.Compare(e.intentCreated, charge.intentCreated), cmp.Compare(e.intent, charge.intent)) < 0:
			charge = &o.events[i]
		}
	}
	return charge
}

// charges are all of the order's, oldest first.
func (o *orderRecord) charges() (all []Charge) {
	pays := o.paidBy()
	if outcome, _ := o.outcome(); outcome == failed || outcome == pending && o.furthest() == nil {
		pays = nil
	}
	for i := range o.events {
		if e := &o.events[i]; e.stage == charged {
			all = append(all, Charge{
				ProviderRef: e.intent, Amount: e.taken(), Currency: e.currency, Refunded: o.refundedOn(e.intent),
				Extra: e != pays, Foreign: o.madeElsewhere(e.origin, e.intentCreated), CreatedAt: cmp.Or(e.intentCreated, e.at).Time(),
			})
		}
	}
	slices.SortFunc(all, func(a, b Charge) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ProviderRef, b.ProviderRef))
	})
	return all
}

func (o *orderRecord) extraCharges() []Charge {
	return slices.DeleteFunc(o.charges(), func(c Charge) bool { return !c.Extra })
}

// namedCharges cuts a list to its limit. Extra charges that were refunded go first, so that a person who refunds
// those that are named gets to see the others.
func namedCharges(all []Charge) []Charge {
	named := append([]Charge{}, all...)
	for _, dispensable := range []func(Charge) bool{
		func(c Charge) bool { return c.Extra && c.kept() == 0 },
		func(c Charge) bool { return c.Extra },
	} {
		for i := len(named) - 1; i >= 0 && len(named) > maxNamedCharges; i-- {
			if dispensable(named[i]) {
				named = slices.Delete(named, i, i+1)
			}
		}
	}
	return named
}

// describeCharges gives words such as "39.98 USD on pi_1 and pi_2, and refunded 19.99 USD".
func describeCharges(charges []Charge) string {
	const spelledOut = 3
	taken, returned := map[string]int64{}, map[string]int64{}
	var names []string
	for i, c := range charges {
		if taken[c.Currency] += c.Amount; c.Refunded > 0 {
			returned[c.Currency] += c.Refunded
		}
		if i < spelledOut {
			names = append(names, c.ProviderRef)
		}
	}
	if more := len(charges) - spelledOut; more > 0 {
		names = append(names, fmt.Sprint(more, " more"))
	}
	last := len(names) - 1
	words := formatSums(taken) + " on " + names[last]
	if last > 0 {
		words = formatSums(taken) + " on " + strings.Join(names[:last], ", ") + " and " + names[last]
	}
	if len(returned) > 0 {
		words += ", and refunded " + formatSums(returned)
	}
	return words
}

// extraRefunds are the refunds of the order's extra charges. They lie outside the order's own: no event and no total
// of the pipeline's shows them.
func (o *orderRecord) extraRefunds() (found []providerRefund) {
	if len(o.refunds) == 0 {
		return nil
	}
	extra := o.extraCharges()
	for _, r := range o.refunds {
		if slices.ContainsFunc(extra, func(c Charge) bool { return c.ProviderRef == r.intent }) {
			found = append(found, r)
		}
	}
	return found
}

// mayChange reports whether the refund can still succeed or fail, after it was last read.
func (r providerRefund) mayChange(read millis.Time) bool {
	return r.state != provider.RefundFailed && read < r.created.Add(refundCanFailFor)
}

// nextExtraRefundLookUp is when to list the refunds of the extra charges again, or 0. No event tells how they end.
// One that has succeeded is read each time its age doubles, which makes under 20 calls in all.
func (j *judge) nextExtraRefundLookUp(o *orderRecord) (next millis.Time) {
	for _, r := range o.extraRefunds() {
		at := j.nextLookUp(r.created, o.listed, 0)
		if r.state == provider.RefundSucceeded {
			at = max(at, o.listed.Add(max(o.listed.Sub(r.created), 0)))
		}
		if r.mayChange(o.listed) {
			next = millis.Earliest(next, at)
		}
	}
	return next
}
