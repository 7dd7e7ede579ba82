package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
)

// countUpTo bounds the cost of a measurement. A longer backlog is estimated
// from the span of its ids.
const countUpTo = 10_000

// idleMeasureEvery is for an outbox that was empty, and which this process has neither added to nor failed to send from since.
const idleMeasureEvery = 5 * time.Second

type backlog struct {
	waiting, refused int64
	oldest           time.Time // zero when nothing waits
	firstID          int64     // of the oldest
}

// watchBacklog measures apart from the relay, so that the figures stay true
// while that is stuck or on standby. When the database is away the last ones
// stand, and the relay reports the outage.
func (o *Outbox) watchBacklog(ctx context.Context) {
	for skipped := idleMeasureEvery; ; skipped += pollEvery {
		last := o.backlog.Load()
		if o.changed.Swap(false) || last.waiting+last.refused > 0 || skipped >= idleMeasureEvery {
			if measured, err := o.measure(ctx); err == nil {
				o.backlog.Store(&measured)
				skipped = 0
			} else {
				skipped = idleMeasureEvery
			}
		}
		if backoff.Tick(ctx, pollEvery) != nil {
			return
		}
	}
}

// measure has a floor of its own, since the active relay may be in another process.
func (o *Outbox) measure(ctx context.Context) (b backlog, err error) {
	if !o.db.Postgres() {
		return o.count(o.db.WithContext(ctx))
	}
	err = o.byIndex(ctx, func(tx *gorm.DB) (err error) {
		b, err = o.count(tx)
		return err
	})
	if err != nil {
		o.measureFrom.nextSweep = time.Time{} // a server that takes over may reuse ids
	} else if o.measureFrom.due(b.firstID) {
		// A floor that stays low only costs time.
		_ = o.byIndex(ctx, func(tx *gorm.DB) error { return o.measureFrom.raise(tx, o.table, b.firstID) })
	}
	return b, err
}

// byIndex keeps PostgreSQL to the indexes. Without statistics, as on a young
// table, it would read every row twice.
func (o *Outbox) byIndex(ctx context.Context, read func(tx *gorm.DB) error) error {
	return o.db.Write(ctx, func(tx *gorm.DB) error {
		if err := tx.Exec(`SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off`).Error; err != nil {
			return err
		}
		return read(tx)
	})
}

func (o *Outbox) count(conn *gorm.DB) (backlog, error) {
	var b backlog
	var span int64
	err := conn.Raw(fmt.Sprintf(`
		SELECT id, created_at,
			(SELECT count(*) FROM (SELECT 1 FROM %[1]s WHERE refusal IS NULL AND id >= head.id ORDER BY id LIMIT ?) AS counted),
			(SELECT max(id) FROM %[1]s) - id + 1
		FROM (SELECT id, created_at FROM %[1]s WHERE id >= ? AND refusal IS NULL ORDER BY id LIMIT 1) AS head`, o.table),
		countUpTo, o.measureFrom.lowest()).
		Row().Scan(&b.firstID, &b.oldest, &b.waiting, &span)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return b, err
	}
	if b.waiting == countUpTo {
		b.waiting = span
	}
	err = conn.Table(o.table).Where("refusal IS NOT NULL").Count(&b.refused).Error
	return b, err
}
