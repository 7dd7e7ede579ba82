package outbox

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

func TestMeasuringDoesNotScanATableWithoutStatistics(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	w := newWorld(t)
	require.NoError(t, w.db.Exec(`ALTER TABLE order_outbox SET (autovacuum_enabled = false)`).Error)
	require.NoError(t, w.db.Exec(`INSERT INTO order_outbox (topic, created_at)
		SELECT 't', now() FROM generate_series(1, 3 * ?::int)`, countUpTo).Error)

	// One connection, since each reports its own statistics.
	db, err := database.Open(t.Context(), database.Config{URL: w.address, Connections: 1})
	require.NoError(t, err)
	defer func() { _ = db.Close() }()
	measured, err := New(db, tableName).measure(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 3*countUpTo, measured.waiting)

	require.NoError(t, db.Exec(`SELECT pg_stat_force_next_flush()`).Error)
	var read int
	require.NoError(t, db.Raw(`SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables
		WHERE relid = 'order_outbox'::regclass`).Scan(&read).Error)
	assert.InDelta(t, countUpTo, read, 100, "rows read")
}
