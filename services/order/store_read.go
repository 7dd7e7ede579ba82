package order

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

const (
	// maxQueries leaves most of the connection pool to writes, however many
	// clients are polling.
	maxQueries  = 4
	readTimeout = 10 * time.Second
	// readGrace lets a query finish after its caller has given up. A query that is cut off loses its connection, and a new
	// one costs far more than the query. On a busy server the queue would then grow until every query was cut off.
	readGrace = 2 * time.Second

	// maxPageMetadata ends a page early, since a thousand orders can have ten megabytes of metadata.
	maxPageMetadata = 256 << 10
)

// reader answers questions about stored orders.
type reader struct {
	db      *database.DB
	queries *semaphore.Weighted
}

func newReader(db *database.DB) *reader {
	return &reader{db: db, queries: semaphore.NewWeighted(maxQueries)}
}

type page struct {
	Items []order `json:"items"`
	Next  *string `json:"next"`
	// Held tells the audit why an order may be on no topic: see upgrade.go.
	Held bool `json:"waiting_for_upgrade,omitempty"`
}

// statusConditions are literal so that planners match them to the partial
// indexes. Paid is put by exclusion: without statistics, PostgreSQL takes any
// equality to be rare, and would sort the whole table for each page.
var statusConditions = map[status]string{
	pending: ` AND status = 'pending'`,
	paid:    ` AND status NOT IN ('pending', 'failed')`,
	failed:  ` AND status = 'failed'`,
}

func (r *reader) list(ctx context.Context, f filter) (page, error) {
	where, args := `true`+statusConditions[f.status], []any{}
	and := func(wanted bool, condition string, arg any) {
		if wanted {
			where, args = where+` AND `+condition, append(args, arg)
		}
	}
	customer := "customer_id"
	if f.status == pending && !r.db.Postgres() {
		customer = "+customer_id" // keeps SQLite off the customer's index, which holds all their history
	}
	and(f.afterID != "", `id > ?`, f.afterID)
	and(f.beforeID != "", `id < ?`, f.beforeID)
	and(f.customerID != "", customer+` = ?`, f.customerID)
	and(f.phase != "", `status = 'pending' AND phase <> '' AND phase = ?`, string(f.phase))
	and(f.reference != "", hasReference+` AND reference = ?`, f.reference)
	and(f.failureCode != "", `status = 'failed' AND lower(failure_code) = ?`, f.failureCode)
	and(!f.completedFrom.IsZero(), `completed_at >= ?`, f.completedFrom)
	ordering := `id`
	if len(f.terms) > 0 {
		where, args = r.searchCondition(f, where, args)
	} else if !f.completedFrom.IsZero() {
		ordering += ` || ''` // or planners would walk the primary key for its order, past every older row
	}
	where = `WHERE ` + where + ` ORDER BY ` + ordering + f.direction()

	p := page{Items: []order{}}
	room := maxPageMetadata
	// The extra row tells whether there is a next page.
	err := r.each(ctx, where+` LIMIT ?`, append(args, f.limit+1), func(o order) {
		if len(p.Items) == f.limit || room <= 0 {
			p.Next = &p.Items[len(p.Items)-1].ID
			return
		}
		p.Items, room = append(p.Items, o), room-len(o.Metadata.Stored())
	})
	return p, err
}

func (f filter) direction() string {
	if f.newestFirst {
		return ` DESC`
	}
	return ``
}

func (r *reader) get(ctx context.Context, id string) (found order, err error) {
	err = r.each(ctx, `WHERE id = ?`, []any{id}, func(o order) { found = o })
	if err == nil && found.ID == "" {
		err = noSuchOrder
	}
	return found, err
}

func (r *reader) counts(ctx context.Context) (Counts, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var c Counts
	err := r.db.WithContext(ctx).
		Raw(`SELECT (SELECT count(*) FROM orders WHERE status = 'pending') AS pending, paid, failed FROM order_totals`).
		Take(&c).Error
	if err != nil {
		return Counts{}, fmt.Errorf("count orders: %w", err)
	}
	return c, nil
}

func (r *reader) each(ctx context.Context, where string, args []any, visit func(order)) error {
	return r.query(ctx, func(db *gorm.DB) error { return eachOrder(db, where, args, visit) })
}

func (r *reader) query(ctx context.Context, read func(*gorm.DB) error) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := r.queries.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("wait to read orders: %w", err)
	}
	defer r.queries.Release(1)
	running, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(readGrace, cutOff) })()
	return read(r.db.WithContext(running))
}
