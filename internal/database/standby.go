package database

import (
	"fmt"

	"gorm.io/gorm"
)

// AwaitStandby is for a write that finds its work done, and so changes nothing. It
// makes that write wait for a synchronous standby, as one that changed a row would.
//
// The row that it found may be on the primary alone: a commit whose client gave up
// waiting for the standby becomes visible all the same, and a failover loses it.
// Call this after the last read.
func AwaitStandby(tx *gorm.DB) error {
	if tx.Name() != "postgres" {
		return nil
	}
	// PostgreSQL waits for the standby only on a commit that wrote to the WAL. That wait covers every
	// earlier commit too.
	err := tx.Exec(`SELECT pg_logical_emit_message(true, 'payonce', '') WHERE current_setting('synchronous_standby_names') <> ''`).Error
	if err != nil {
		return fmt.Errorf("wait for the standby: %w", err)
	}
	return nil
}
