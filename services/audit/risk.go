package audit

import (
	"cmp"
	"slices"

	"example.com/payonce/internal/money"
	"example.com/payonce/provider"
)

// maxAtRisk keeps the sums of findings from overflowing: any producer can send any amount.
const maxAtRisk = 999_999_999_999

// assess completes the order's findings with what follows from its record: the money at risk, its charges and its reference.
func (j *judge) assess(o *orderRecord) []Finding {
	findings := slices.Clone(o.findings)
	for i := range findings {
		f := &findings[i]
		o.label(f)
		j.weigh(o, f)
		currency, err := money.Currency(f.Currency)
		if f.Amount, f.Currency = min(max(f.Amount, 0), maxAtRisk), currency; err != nil {
			f.Amount = 0
		}
		if outcome, _ := o.outcome(); outcome == failed {
			f.aboutExtra = true // it has no money of its own
		}
		if f.Stage == charged.String() || f.Stage == referenced.String() {
			if all := o.charges(); len(all) > 0 {
				f.ChargeCount, f.Charges = len(all), namedCharges(all)
			}
		}
	}
	return findings
}

// weigh sets the money that a finding puts at risk: what a customer has paid too much, what the shop may never
// get, or the difference between two sources.
func (j *judge) weigh(o *orderRecord, f *Finding) {
	order, changed := o.changedAmount()
	if order == nil {
		return
	}
	f.Amount, f.Currency = order.amount, order.currency
	outcome, decidedBy := o.outcome()
	at := func(s stage) bool { return f.Stage == s.String() }

	switch {
	case at(orderCopied), at(resultCopied):
		f.Amount = 0
	case f.Kind == chargedWithoutOrder:
		o.weighCharges(f, o.charges())
	case f.Kind == failedButCharged, f.Kind == duplicated && at(charged), f.Kind == chargedElsewhere && len(o.extraCharges()) > 0:
		o.weighCharges(f, o.extraCharges())
	case f.Kind == chargedElsewhere: // the other payment is still on its way
		f.aboutExtra = true
	case f.Kind == duplicated && at(referenced):
		f.Amount = cmp.Or(o.paidBy(), decidedBy, order).taken() - max(o.refundedOnTopic, o.refundedAtAPI)
	case f.Kind == duplicated:
		for i, e := range o.events {
			// A replay passes a hop again, but with another step.
			isOriginal := func(other event) bool { return other.stage == e.stage && (!e.stage.isHop() || other.step == e.step) }
			if at(e.stage) && slices.ContainsFunc(o.events[:i], isOriginal) {
				f.extent++
			}
		}
		if !at(completed) || !slices.ContainsFunc(o.events, func(e event) bool { return e.stage == completed && e.status != outcome }) {
			f.Amount = 0 // a repeated record charges nothing, unless two results disagree
		}
	case f.Kind == mismatched && changed != nil && at(changed.stage):
		o.weighChange(f, order, changed)
	case f.Kind == mismatched && !at(lettered):
		if !slices.ContainsFunc(o.events, func(e event) bool { return e.status == paid }) {
			f.Amount = 0 // no source says that it was paid
		}
	case f.Kind == lost && outcome != pending:
		f.Amount = 0
	case f.Kind == paidWithoutCharge:
		f.Amount = decidedBy.taken()
	case f.Kind == refundDuplicated:
		_, repeats := o.repeatedRefunds()
		f.Amount, f.extent = 0, len(repeats)
		for _, r := range repeats {
			if r.state != provider.RefundFailed {
				f.Amount += r.amount
			}
		}
	default:
		for _, g := range j.operationGaps(o) {
			if g.kind == f.Kind && at(g.stage) {
				f.Amount = g.amount
			}
		}
	}
}

// weighCharges puts at risk what was not refunded of some charges. If they are in several currencies, the largest sum stands for all.
func (o *orderRecord) weighCharges(f *Finding, charges []Charge) {
	ordered := Charge{Amount: f.Amount, Currency: f.Currency}
	f.Amount, f.aboutExtra, f.extent = 0, true, o.count(charged)
	sums := map[string]int64{}
	for _, c := range charges {
		if _, err := money.Currency(c.Currency); err != nil && c.kept() > 0 {
			c = ordered // it is in the provider's units, and must not pass for harmless
		}
		if sums[c.Currency] += min(c.kept(), maxAtRisk); sums[c.Currency] > f.Amount {
			f.Amount, f.Currency = sums[c.Currency], c.Currency
		}
	}
	// A refund can fail before it was ever seen to succeed. The amount has then not moved, and yet whoever relied on it must know.
	for _, r := range o.extraRefunds() {
		if r.state == provider.RefundFailed && f.Amount > 0 {
			f.extent++
		}
	}
}

// weighChange puts at risk the difference between two amounts, or the whole order if the currency has changed.
func (o *orderRecord) weighChange(f *Finding, was, is *event) {
	if is.currency == was.currency {
		f.Amount = distance(was.amount, is.amount)
	}
	for _, c := range o.extraCharges() {
		if is.stage == charged && c.ProviderRef == is.intent {
			f.Amount, f.aboutExtra = min(f.Amount, c.kept()), true
		}
	}
}

func distance(a, b int64) int64 { return max(a, b, 0) - max(min(a, b), 0) }

// shares says how much of each open finding counts in the sums. Several findings of an order can be about the
// same money, so only the largest about its own money counts, and the largest about its extra charges.
func shares(open []Finding) map[string]int64 {
	type purse struct {
		orderID, currency string
		extra             bool
	}
	counted, byID := map[purse]bool{}, map[string]int64{}
	for _, f := range slices.SortedFunc(slices.Values(open), worstFirst) {
		if p := (purse{f.OrderID, f.Currency, f.aboutExtra}); !counted[p] {
			counted[p], byID[findingID(f)] = true, f.Amount
		}
	}
	return byID
}
