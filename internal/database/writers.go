package database

import (
	"context"
	"fmt"
	"time"

	"example.com/payonce/internal/backoff"
)

// AwaitWriters returns once the transactions that are writing to a table now have ended. Every later
// write sees what was committed before this call. Unlike a lock on the table, it holds up nobody.
func (db *DB) AwaitWriters(ctx context.Context, table string) error {
	if !db.Postgres() { // SQLite has one writer at a time
		return nil
	}
	const writers = `SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' AND relation = CAST(? AS regclass)
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
	var running []string
	err := db.WithContext(ctx).Raw(writers, table).Scan(&running).Error
	for err == nil && len(running) > 0 {
		var still []string
		if err = backoff.Sleep(ctx, 20*time.Millisecond); err == nil {
			err = db.WithContext(ctx).Raw(writers+` AND virtualtransaction IN ?`, table, running).Scan(&still).Error
		}
		running = still
	}
	if err != nil {
		return fmt.Errorf("wait for the writes to %s: %w", table, err)
	}
	return nil
}
