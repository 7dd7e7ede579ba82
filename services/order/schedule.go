package order

import (
	"context"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/schemas"
)

// An order whose not_before is ahead waits in the orders table, in the phase scheduled. When it falls due, one
// transaction ends that phase and puts its event into the outbox. A cancel locks the same row, so either the
// order is released first, or it is never released. The database's clock decides, since any instance's may be wrong.

const (
	// awaitsRelease is spelt as in the partial index, so that planners use that.
	awaitsRelease = `phase = 'scheduled' AND status = 'pending' AND NOT cancel_requested`

	releaseBatch = 500
	// The scheduler sleeps until the next order is due, within these bounds. The longer one is how late it can be for
	// an order that was placed meanwhile. The shorter one lets another instance finish with the rows that it has locked.
	minSchedulerRest = 20 * time.Millisecond
	maxSchedulerRest = time.Second
)

// markScheduled gives that phase to the new orders that must wait. It asks the database only if one has a not_before.
func markScheduled(tx *gorm.DB, orders []order) error {
	var now int64
	for i, o := range orders {
		if o.NotBefore == nil {
			continue
		}
		if now == 0 {
			if err := tx.Raw(`SELECT ?`, database.NowMillis(tx)).Scan(&now).Error; err != nil {
				return fmt.Errorf("read the database's clock: %w", err)
			}
		}
		if o.NotBefore.millis() > now {
			orders[i].Phase = schemas.PhaseScheduled
		}
	}
	return nil
}

// runScheduler releases orders as they fall due, until ctx ends. Every instance does.
func (s *Service) runScheduler(ctx context.Context) error {
	for ctx.Err() == nil {
		var rest time.Duration
		_ = backoff.Retry(ctx, s.log, "release scheduled orders", func() (err error) { // fails only when ctx has ended
			rest, err = s.releaseDue(ctx)
			return err
		})
		_ = backoff.Sleep(ctx, rest)
	}
	return nil
}

// releaseDue releases one batch, and returns how long to rest. While no order is due, it only reads.
func (s *Service) releaseDue(ctx context.Context) (time.Duration, error) {
	// A million orders can fall due at once. Half of the outbox is left to new ones, which would otherwise get 429.
	if s.unsent() > s.cfg.MaxUnsent/2 {
		return maxSchedulerRest, nil
	}
	now, next, err := s.reader.nextDue(ctx)
	switch {
	case err != nil:
		return 0, err
	case next == 0:
		return backoff.UntilTick(maxSchedulerRest), nil
	case next > now:
		return min(max(time.Duration(next-now)*time.Millisecond, minSchedulerRest), maxSchedulerRest), nil
	}

	var released int
	err = s.deps.DB.Write(ctx, func(tx *gorm.DB) error {
		due, err := takeDue(tx, now)
		if released = len(due); err != nil {
			return err
		}
		return s.publisher.addOrders(tx, due)
	})
	if errors.Is(err, errNotStored) { // the monitor is about to see the alarm
		return maxSchedulerRest, nil
	}
	if err != nil {
		return 0, err
	}
	s.outbox.Wake()
	s.metrics.released.Add(float64(released))
	return minSchedulerRest, nil
}

// nextDue returns the database's time and the earliest not_before that waits, or 0. Both are in Unix milliseconds.
func (r *reader) nextDue(ctx context.Context) (now, next int64, err error) {
	err = r.query(ctx, func(db *gorm.DB) error {
		query := db.Raw(`SELECT ?, coalesce((SELECT not_before_ms FROM orders WHERE `+awaitsRelease+` ORDER BY not_before_ms LIMIT 1), 0)`, database.NowMillis(db))
		return database.Each(query, func() {}, &now, &next)
	})
	return now, next, err
}

// takeDue ends the wait of the orders that have been due for longest. It passes over rows that another transaction has locked.
func takeDue(tx *gorm.DB, now int64) ([]tracedOrder, error) {
	where := `WHERE ` + awaitsRelease + ` AND not_before_ms <= ? ORDER BY not_before_ms LIMIT ?`
	if tx.Name() == "postgres" {
		where += ` FOR UPDATE SKIP LOCKED`
	}
	var due []tracedOrder
	var ids []string
	err := eachOrder(tx, where, []any{now, releaseBatch}, func(o order) {
		o.Phase = ""
		due, ids = append(due, tracedOrder{order: o}), append(ids, o.ID)
	})
	if err != nil || len(due) == 0 {
		return nil, err
	}
	update := tx.Exec(`UPDATE orders SET phase = '' FROM ? AS due WHERE orders.id = due.value AND `+recovery.NoAlarmSQL, values(ids))
	if update.Error != nil {
		return nil, fmt.Errorf("release orders: %w", update.Error)
	}
	if update.RowsAffected == 0 {
		return nil, errNotStored
	}
	return due, nil
}
