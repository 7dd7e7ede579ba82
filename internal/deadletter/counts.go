package deadletter

import (
	"cmp"
	"slices"

	"example.com/payonce/internal/millis"
)

// counts is a number of letters, and the money that they stand for.
type counts struct {
	Count  int64   `json:"count"`
	Totals []total `json:"totals"` // by currency; a letter without a usable amount is in none
}

type total struct {
	Currency      string `json:"currency"`
	Count         int64  `json:"count"`
	Amount        int64  `json:"amount"`
	InDoubtAmount int64  `json:"in_doubt_amount"` // the part of Amount that may have moved
}

// subtotal is one row of a query that groups letters by cause, age, doubt and currency.
type subtotal struct {
	Cause, Currency string
	Age             int // an index of ages
	InDoubt         bool
	Count, Amount   int64
	OldestAt        millis.Time
}

func (c *counts) add(s subtotal) {
	c.Count += s.Count
	if c.Totals == nil {
		c.Totals = []total{}
	}
	if s.Currency == "" {
		return
	}
	i, found := slices.BinarySearchFunc(c.Totals, s.Currency, func(t total, currency string) int { return cmp.Compare(t.Currency, currency) })
	if !found {
		c.Totals = slices.Insert(c.Totals, i, total{Currency: s.Currency})
	}
	c.Totals[i].Count += s.Count
	c.Totals[i].Amount += s.Amount
	if s.InDoubt {
		c.Totals[i].InDoubtAmount += s.Amount
	}
}
