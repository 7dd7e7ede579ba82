package order

import (
	"slices"
	"strings"
)

// A searchIndex is an index of orders, spelt as in its migration so that planners use it.
type searchIndex struct{ key, condition string }

// searchCondition selects the first page of orders that have one of the filter's terms and meet its other conditions.
//
// It takes a page from each index and leaves the merging to the caller. A single condition with ORs
// would have to sort all of a customer's orders for every page.
func (r *reader) searchCondition(f filter, others string, otherArgs []any) (condition string, args []any) {
	lower := func(column string) string {
		if r.db.Postgres() {
			column += ` COLLATE "C"`
		}
		return `lower(` + column + `)`
	}
	indexes := []searchIndex{
		{`customer_id`, `true`},
		{lower(`customer_id`), `customer_id <> ` + lower(`customer_id`)},
		{`reference`, hasReference},
		{lower(`reference`), `reference <> ` + lower(`reference`)},
		{lower(`provider_customer`), `provider_customer <> ''`},
		{lower(`provider_ref`), `provider_ref <> ''`},
	}
	var selects []string
	add := func(query string, own ...any) {
		selects, args = append(selects, query), slices.Concat(args, otherArgs, own)
	}
	for _, term := range f.terms {
		for _, index := range indexes {
			add(`SELECT id FROM (SELECT id FROM orders WHERE `+others+` AND `+index.condition+index.walk(f)+` LIMIT ?) AS page`, term, term, f.limit+1)
		}
		if id, ok := parseID(term); ok {
			add(`SELECT id FROM orders WHERE `+others+` AND id = ?`, id)
		}
	}
	for _, refunds := range []string{lower(`r.id`), `r.provider_ref <> '' AND ` + lower(`r.provider_ref`)} {
		add(`SELECT (SELECT id FROM orders WHERE `+others+` AND id = r.order_id) FROM order_refunds r WHERE `+refunds+` IN ?`, f.terms)
	}
	return `id IN (` + strings.Join(selects, ` UNION ALL `) + `)`, args
}

// walk reads the orders with one key from this index, in the filter's order. It takes the key twice.
//
// With "key = ? ORDER BY id", PostgreSQL may walk the primary key instead, in the hope of meeting enough of them
// soon, and read the whole table if there are none. A range keeps the key in the ordering, which only this index has.
func (i searchIndex) walk(f filter) string {
	return ` AND ` + i.key + ` BETWEEN ? AND ? ORDER BY ` + i.key + f.direction() + `, id` + f.direction()
}
