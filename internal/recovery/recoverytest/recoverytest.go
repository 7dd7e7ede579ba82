// Package recoverytest is for testing a part that shares a service's database, without that service.
package recoverytest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
)

// Monitor makes the tables that a monitor reads, and returns one that is never run.
func Monitor(t testing.TB, db *database.DB) *recovery.Monitor {
	t.Helper()
	require.NoError(t, recovery.Migrate(t.Context(), db))
	require.NoError(t, db.Exec(`CREATE TABLE IF NOT EXISTS idle_outbox_count AS SELECT 0 AS stamped, 0 AS confirmed, 0 AS stamped_ms`).Error)
	return recovery.NewMonitor(recovery.Store{Service: "payment", DB: db, Outbox: outbox.New(db, "idle_outbox")})
}
