package order

import (
	"slices"
	"strings"
)

// search selects orders that have one of the filter's terms and meet the other conditions, the first page among them.
//
// It takes a page from each index and leaves the merging to the caller. A single condition with ORs
// would have to sort all of a customer's orders for every page.
func (r *reader) search(f filter, others condition) condition {
	lower := func(column string) string {
		if r.db.Postgres() {
			column += ` COLLATE "C"` // which folds only A to Z, as SQLite does
		}
		return `lower(` + column + `)`
	}
	indexes := []index{
		byCustomer, {lower(`customer_id`), `customer_id <> ` + lower(`customer_id`)},
		byReference, {lower(`reference`), `reference <> ` + lower(`reference`)},
		{lower(`provider_customer`), `provider_customer <> ''`},
		{lower(`provider_ref`), `provider_ref <> ''`},
	}
	var selects []string
	var args []any
	add := func(query string, where condition, more ...any) {
		selects, args = append(selects, query), slices.Concat(args, where.args, more)
	}
	for _, term := range f.terms {
		for _, i := range indexes {
			where, ordering := i.walk(others, term, f.direction())
			add(`SELECT id FROM (SELECT id FROM orders WHERE `+where.sql+` ORDER BY `+ordering+` LIMIT ?) AS page`, where, f.limit+1)
		}
		if id, ok := parseID(term); ok {
			add(`SELECT id FROM orders WHERE `+others.sql+` AND id = ?`, others, id)
		}
	}
	for _, refunds := range []string{lower(`r.id`), `r.provider_ref <> '' AND ` + lower(`r.provider_ref`)} {
		add(`SELECT (SELECT id FROM orders WHERE `+others.sql+` AND id = r.order_id) FROM order_refunds r WHERE `+refunds+` IN ?`, others, f.terms)
	}
	return condition{`id IN (` + strings.Join(selects, ` UNION ALL `) + `)`, args}
}
