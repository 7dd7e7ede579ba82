package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Money is what one witness says, in the provider's units. They are never coarser than ours, so nothing is rounded.
type Money struct {
	Captured int64 `json:"captured"`
	Refunded int64 `json:"refunded"`
}

func (m Money) String() string { return fmt.Sprintf("%d less %d", m.Captured, m.Refunded) }

// Balance is the same money according to each witness.
type Balance struct {
	API      Money `json:"api"`
	Topics   Money `json:"topics"`
	Provider Money `json:"provider"`
}

func (b Balance) agrees() bool { return b.API == b.Topics && b.API == b.Provider }

func (b Balance) String() string {
	return fmt.Sprintf("%v in the order API, %v on the topics and %v at the provider", b.API, b.Topics, b.Provider)
}

// addMoney adds each witness's word on the order, under the currency that this witness names.
// The topics' word is what a reader would have who adds up results and refunds.
func (d *dossier) addMoney(balances map[string]Balance) {
	add := func(currency string, change func(b *Balance, units int64)) {
		currency = strings.ToUpper(currency)
		b := balances[currency]
		change(&b, ProviderUnits(currency))
		balances[currency] = b
	}
	if o := d.order; o != nil {
		add(o.Currency, func(b *Balance, units int64) {
			b.API.Captured += o.AmountCaptured * units
			b.API.Refunded += o.AmountRefunded * units
		})
	}
	for _, r := range d.results {
		if r.Status == "paid" {
			add(r.Currency, func(b *Balance, units int64) { b.Topics.Captured += cmp.Or(r.Captured, r.Amount) * units })
		}
	}
	for _, f := range d.refundFiles() {
		if f.announced.Status == "succeeded" {
			add(d.newest().Currency, func(b *Balance, units int64) { b.Topics.Refunded += f.announced.Amount * units })
		}
	}
	for _, charge := range d.charges {
		add(charge.Currency, func(b *Balance, _ int64) { b.Provider.Captured += charge.Amount })
	}
	for _, refund := range d.provider.Refunds {
		if refund.Moved() {
			add(refund.Currency, func(b *Balance, _ int64) { b.Provider.Refunded += refund.Amount })
		}
	}
}

// pending orders are left out of the balance: a dead letter in doubt may have been charged.
func (d *dossier) pending() bool { return d.order != nil && d.order.Status == "pending" }

func (d *dossier) checkBalance() {
	if d.pending() {
		return
	}
	balances := map[string]Balance{}
	d.addMoney(balances)
	if b := balances[d.order.Currency]; !b.agrees() {
		d.report(Unbalanced, "%v", b)
		return
	}
	// An event from before the result knows of no capture yet.
	if c := d.newest(); c.Refunded != d.order.AmountRefunded || c.Captured != 0 && c.Captured != d.order.AmountCaptured {
		d.report(Unbalanced, "%d less %d in the order API, and %d less %d in its newest event", d.order.AmountCaptured, d.order.AmountRefunded, c.Captured, c.Refunded)
	}
}

// checkTotals also counts the money that belongs to no order.
func checkTotals(dossiers map[string]*dossier, verdict *Verdict) {
	for _, d := range dossiers {
		if !d.pending() {
			d.addMoney(verdict.Balances)
		}
	}
	for _, currency := range slices.Sorted(maps.Keys(verdict.Balances)) {
		if b := verdict.Balances[currency]; !b.agrees() {
			verdict.Violations = append(verdict.Violations, Violation{Kind: Unbalanced, Detail: fmt.Sprint("all of ", currency, ": ", b)})
		}
	}
}
