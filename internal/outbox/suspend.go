package outbox

import (
	"context"
	"fmt"
	"math"
	"slices"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// Suspend takes the relays' place, and runs work while nothing is published. It waits until the
// active relay stops. By the time work runs, the last batch is in Kafka or never will be.
func (o *Outbox) Suspend(ctx context.Context, cfg RelayConfig, work func(context.Context) error) error {
	cfg.Verify = nil
	return o.db.WithLock(ctx, o.table, func(held context.Context, session *database.Session) error {
		s, err := o.newRelay(cfg).takeOver(held, session)
		if err != nil {
			return fmt.Errorf("take over %s: %w", o.table, err)
		}
		s.kafka.Close()
		return work(held)
	})
}

// Queued is an event that is still in the table.
type Queued struct {
	ID    int64
	Topic string
	Key   string
	Value []byte
}

// EachQueued hands over the events that are in the table now, a page at a time.
func (o *Outbox) EachQueued(ctx context.Context, visit func([]Queued) error) error {
	var last int64
	if err := o.db.WithContext(ctx).Raw(`SELECT coalesce(max(id), 0) FROM ` + o.table).Row().Scan(&last); err != nil {
		return fmt.Errorf("read %s: %w", o.table, err)
	}
	for after := int64(math.MinInt64); ; {
		var page []Queued
		var q Queued
		var key, value database.Blob
		query := o.db.WithContext(ctx).Raw(`SELECT id, topic, key, value FROM `+o.table+` WHERE id > ? AND id <= ? ORDER BY id LIMIT ?`, after, last, rowsPerInsert)
		err := database.Each(query, func() {
			q.Key, q.Value = string(key), slices.Clone(value)
			page = append(page, q)
		}, &q.ID, &q.Topic, &key, &value)
		if err != nil {
			return fmt.Errorf("read %s: %w", o.table, err)
		}
		if len(page) == 0 {
			return nil
		}
		after = q.ID
		if err := visit(page); err != nil {
			return err
		}
	}
}

// Remove deletes events unsent. Call it only within Suspend.
func (o *Outbox) Remove(ctx context.Context, ids []int64) error {
	return o.db.Write(ctx, func(tx *gorm.DB) error { return tx.Exec(`DELETE FROM `+o.table+` WHERE id IN ?`, ids).Error })
}
