package order

import (
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"example.com/payonce/internal/millis"
)

// A page must come quickly from a table of any size, whether or not PostgreSQL has statistics for it. Left to
// itself, the planner takes matches to be spread evenly and conditions to be independent, and orders are neither.
// So these queries are spelt to leave it little choice. BenchmarkConsole in e2e measures them.

const (
	// maxPageMetadata ends a page early, since a thousand orders can have ten megabytes of metadata.
	maxPageMetadata = 256 << 10
	// fewOrders can be read one by one within a few milliseconds.
	fewOrders = 1000
)

type page struct {
	Items []order `json:"items"`
	Next  *string `json:"next"`
	// Held tells the audit why an order may be on no topic: see upgrade.go.
	Held bool `json:"waiting_for_upgrade,omitempty"`
	// PrunedBefore tells it why an old order may be missing.
	PrunedBefore millis.Time `json:"pruned_before,omitzero"`
}

// A condition is part of a WHERE clause, with its arguments.
type condition struct {
	sql  string
	args []any
}

var always = condition{sql: `true`}

func (c condition) and(sql string, args ...any) condition {
	return condition{c.sql + ` AND ` + sql, slices.Concat(c.args, args)}
}

// andHidden adds a condition for which no planner can use an index.
func (c condition) andHidden(other condition) condition {
	return c.and(`CASE WHEN `+other.sql+` THEN true ELSE false END`, other.args...)
}

// An index of orders is spelt as in its migration, so that planners use it.
type index struct{ key, where string }

var (
	byCustomer  = index{`customer_id`, `true`}
	byReference = index{`reference`, hasReference}
	byPhase     = index{`phase`, `phase <> ''`}
)

// walk narrows c to the orders with one key, and returns the ordering in which to read them from this index.
//
// With "key = ? ORDER BY id", PostgreSQL may walk the primary key instead, in the hope of meeting enough of them
// soon, and read the whole table if they are old. A range keeps the key in the ordering, which only this index has.
func (i index) walk(c condition, key, direction string) (narrowed condition, ordering string) {
	return c.and(i.where+` AND `+i.key+` BETWEEN ? AND ?`, key, key), i.key + direction + `, id` + direction
}

// statusConditions are literal so that planners match them to the partial
// indexes. Paid is put by exclusion: without statistics, PostgreSQL takes any
// equality to be rare, and would sort the whole table for each page.
var statusConditions = map[status]string{
	pending: `status = 'pending'`,
	paid:    `status NOT IN ('pending', 'failed')`,
	failed:  `status = 'failed'`,
}

func (f filter) direction() string {
	if f.newestFirst {
		return ` DESC`
	}
	return ``
}

func (f filter) idRange() condition {
	c := always
	if f.afterID != "" {
		c = c.and(`id > ?`, f.afterID)
	}
	if f.beforeID != "" {
		c = c.and(`id < ?`, f.beforeID)
	}
	return c
}

// narrow adds all that the filter asks for, but for its range of ids and its search.
func (f filter) narrow(c condition) condition {
	if f.status != "" {
		c = c.and(statusConditions[f.status])
	}
	if f.customerID != "" {
		c = c.and(`customer_id = ?`, f.customerID)
	}
	if f.phase != "" {
		c = c.and(`status = 'pending' AND phase <> '' AND phase = ?`, string(f.phase))
	}
	if f.reference != "" {
		c = c.and(hasReference+` AND reference = ?`, f.reference)
	}
	if f.failureCode != "" {
		c = c.and(`status = 'failed'`).andHidden(condition{`lower(failure_code) = ?`, []any{f.failureCode}})
	}
	if !f.completedFrom.IsZero() {
		c = c.and(`completed_at >= ?`, f.completedFrom)
	}
	return c
}

// list reads the index that should hold the fewest orders of those that the filter names, and checks the rest on each row.
func (r *reader) list(ctx context.Context, f filter) (page, error) {
	ids, direction := f.idRange(), f.direction()
	checked := ids.andHidden(f.narrow(always))
	if len(f.terms) > 0 {
		return r.page(ctx, r.search(f, checked), `id`+direction, f.limit)
	}
	smallCustomer, err := r.hasFewOrders(ctx, f.customerID)
	if err != nil {
		return page{}, err
	}
	where, ordering := f.narrow(ids), `id`+direction
	switch {
	case f.reference != "":
		where, ordering = byReference.walk(checked, f.reference, direction)
	case smallCustomer:
		where, ordering = byCustomer.walk(checked, f.customerID, direction)
	case f.phase != "":
		where, ordering = byPhase.walk(checked, string(f.phase), direction)
	case f.customerID != "" && f.status == pending:
		where = checked.and(statusConditions[pending])
	case !f.completedFrom.IsZero():
		// Sorting all that ended since then is the last resort: the next few orders often fill the page.
		nearby := checked.and(`id IN (SELECT id FROM orders WHERE `+ids.sql+` ORDER BY `+ordering+` LIMIT ?)`, append(ids.args, f.limit+fewOrders)...)
		ordering = `id || ''` + direction // or planners would walk the primary key for its order, past every older row
		if p, err := r.page(ctx, nearby, ordering, f.limit); err != nil || p.Next != nil {
			return p, err
		}
	case f.customerID != "":
		where, ordering = byCustomer.walk(checked, f.customerID, direction)
	}
	return r.page(ctx, where, ordering, f.limit)
}

// hasFewOrders is false for no customer.
func (r *reader) hasFewOrders(ctx context.Context, customerID string) (few bool, err error) {
	if customerID == "" {
		return false, nil
	}
	where, ordering := byCustomer.walk(always, customerID, ``)
	err = r.query(ctx, func(db *gorm.DB) error {
		return db.Raw(`SELECT (SELECT 1 FROM orders WHERE `+where.sql+` ORDER BY `+ordering+` LIMIT 1 OFFSET ?) IS NULL`, append(where.args, fewOrders)...).Scan(&few).Error
	})
	if err != nil {
		return false, fmt.Errorf("count a customer's orders: %w", err)
	}
	return few, nil
}

func (r *reader) page(ctx context.Context, where condition, ordering string, limit int) (page, error) {
	p := page{Items: []order{}}
	room := maxPageMetadata
	// The extra row tells whether there is a next page.
	err := r.each(ctx, `WHERE `+where.sql+` ORDER BY `+ordering+` LIMIT ?`, append(where.args, limit+1), func(o order) {
		if len(p.Items) == limit || room <= 0 {
			p.Next = &p.Items[len(p.Items)-1].ID
			return
		}
		p.Items, room = append(p.Items, o), room-len(o.Metadata.Stored())
	})
	return p, err
}
