package order

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/recovery"
)

// pendingOrders lists the orders that package recovery sends again after a gap in a topic.
type pendingOrders struct {
	db    *database.DB
	topic string // of their events
}

// Last waits for the relay, because an order that is still in the outbox was not lost.
func (p pendingOrders) Last(ctx context.Context) (last string, err error) {
	conn := p.db.WithContext(ctx)
	if err := conn.Raw(`SELECT coalesce(max(id), '') FROM orders WHERE status = 'pending'`).Scan(&last).Error; err != nil {
		return "", fmt.Errorf("read the last pending order: %w", err)
	}
	return last, awaitRelay(ctx, conn, p.topic)
}

// awaitRelay returns once the outbox's events for a topic are in Kafka. A relay sends the oldest rows first.
func awaitRelay(ctx context.Context, conn *gorm.DB, topic string) error {
	// The newest row is known by its key too, since SQLite gives its id out again.
	var row int64
	var key []byte
	newest := conn.Raw(`SELECT id, key FROM order_outbox WHERE refusal IS NULL AND topic = ? ORDER BY id DESC LIMIT 1`, topic)
	if err := database.Each(newest, func() {}, &row, &key); err != nil {
		return fmt.Errorf("read the outbox: %w", err)
	}
	for {
		var unsent int
		err := conn.Raw(`SELECT count(*) FROM order_outbox WHERE id = ? AND key = ? AND refusal IS NULL`, row, key).Scan(&unsent).Error
		if err != nil {
			return fmt.Errorf("read the outbox: %w", err)
		}
		if unsent == 0 {
			return nil
		}
		if err := backoff.Sleep(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}

// Pending leaves out an order whose event Kafka refused: that stays in the outbox until it is mended.
// It also leaves out one whose event waits for an upgrade, and one that is scheduled or was cancelled while it was.
// One that seems to wait is sent, since the gap may have taken its result.
func (p pendingOrders) Pending(ctx context.Context, after, last string) ([]recovery.Order, string, error) {
	idAsKey := `CAST(orders.id AS BLOB)`
	if p.db.Postgres() {
		idAsKey = `convert_to(orders.id, 'UTF8')`
	}
	orders, err := selectOrders(p.db.WithContext(ctx), `WHERE status = 'pending' AND id > ? AND id <= ? AND phase <> 'scheduled'
		AND NOT EXISTS (SELECT 1 FROM order_outbox WHERE refusal IS NOT NULL AND key = `+idAsKey+`)
		AND NOT EXISTS (SELECT 1 FROM order_waiting WHERE key = `+idAsKey+`)
		ORDER BY id LIMIT ?`, after, last, recovery.PageSize)
	events := make([]recovery.Order, len(orders))
	for i, o := range orders {
		events[i] = o.row().Order
	}
	if len(orders) == recovery.PageSize {
		last = orders[len(orders)-1].ID
	}
	return events, last, err
}
