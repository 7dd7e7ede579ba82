package prune

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/recovery"
)

const (
	// rowsPerScan keeps each query short on a large table.
	rowsPerScan = 10_000
	// PageSize is the most rows that one transaction deletes from a table.
	PageSize = 500
)

// A Table is a service's table with one row for each order, as that service describes it.
type Table struct {
	Store    recovery.Store
	Activity activity.Log
	// Name is the table's, and the others are its columns: the order's id, and when the order ended.
	Name, ID, EndedAt string

	// Finished has an entry for each of the orders that has a row. It is true if
	// nothing has happened to the order from the cutoff on, and nothing is still to happen.
	Finished func(conn *gorm.DB, ids []string, cutoff time.Time) (map[string]bool, error)
	// Delete removes the orders' rows, and those in other tables that belong to them.
	Delete func(tx *gorm.DB, ids []string) error
}

// each goes through the table in short queries, and hands over the orders that meet a condition, a page at a time.
func (t Table) each(ctx context.Context, visit func(ids []string) error, condition string, args ...any) error {
	for after := ""; ; {
		var through string
		var ids []string
		conn := t.Store.DB.WithContext(ctx)
		err := conn.Raw(fmt.Sprintf(`SELECT coalesce(max(%[1]s), '') FROM (SELECT %[1]s FROM %[2]s WHERE %[1]s > ? ORDER BY %[1]s LIMIT ?) AS stretch`, t.ID, t.Name),
			after, rowsPerScan).Scan(&through).Error
		if err == nil && through != "" {
			err = conn.Table(t.Name).Where(t.ID+` > ? AND `+t.ID+` <= ?`, after, through).Where(condition, args...).Order(t.ID).Pluck(t.ID, &ids).Error
		}
		if err != nil {
			return fmt.Errorf("read %s: %w", t.Name, err)
		}
		if through == "" {
			return nil
		}
		for page := range slices.Chunk(ids, PageSize) {
			if err := visit(page); err != nil {
				return err
			}
		}
		after = through
	}
}

func (t Table) finished(ctx context.Context, ids []string, cutoff time.Time) (map[string]bool, error) {
	finished, err := t.Finished(t.Store.DB.WithContext(ctx), ids, cutoff)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", t.Name, err)
	}
	return finished, nil
}

// delete locks the rows and looks at them again, since a refund or a dispute can come at any moment. It returns the orders that it deleted.
func (t Table) delete(ctx context.Context, ids []string, cutoff time.Time) (deleted []string, err error) {
	lock := fmt.Sprintf(`SELECT %[1]s FROM %[2]s WHERE %[1]s IN ?`, t.ID, t.Name)
	if t.Store.DB.Postgres() {
		lock += ` FOR UPDATE SKIP LOCKED` // a locked row is in use
	}
	err = t.Store.DB.Write(ctx, func(tx *gorm.DB) error {
		deleted = nil
		if err := recovery.CheckNoAlarm(tx); err != nil {
			return err
		}
		if err := tx.Raw(lock, ids).Scan(&deleted).Error; err != nil {
			return err
		}
		finished, err := t.Finished(tx, deleted, cutoff)
		if deleted = slices.DeleteFunc(deleted, func(id string) bool { return !finished[id] }); err != nil || len(deleted) == 0 {
			return err
		}
		return t.Delete(tx, deleted)
	})
	if err != nil {
		return nil, fmt.Errorf("delete from %s: %w", t.Name, err)
	}
	return deleted, nil
}
