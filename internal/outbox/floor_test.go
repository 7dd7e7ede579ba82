package outbox

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

// A drain takes rows out of a table as a relay does, without Kafka.
type drain struct {
	*world
	table lockedTable
	sent  token
	taken map[string]int // how often, by value
}

// withDrain runs test under the lock of an outbox in a PostgreSQL schema or database.
func withDrain(t *testing.T, address string, test func(d *drain)) {
	w := &world{t: t, address: address, topic: "events"}
	w.Outbox = w.otherProcess()
	require.NoError(t, w.db.Exec(documentedDDL(t, true)).Error)
	_ = w.db.WithLock(t.Context(), tableName, func(ctx context.Context, session *database.Session) error {
		d := &drain{world: w, table: lockedTable{session: session, name: tableName, postgres: true}, taken: map[string]int{}}
		require.NoError(t, d.table.prepare(ctx))
		test(d)
		return nil
	})
	require.NotZero(t, w.added, "the lock was not taken")
}

func (d *drain) step() {
	b, err := d.table.nextBatch(d.t.Context(), d.sent, maxBatchRows)
	require.NoError(d.t, err)
	d.sent = b.token
	for _, r := range b.rows {
		d.taken[string(r.value)]++
	}
}

// pass adds events and takes them out, a hundred at a time.
func (d *drain) pass(events int, between ...func()) {
	for range events / 100 {
		require.NoError(d.t, d.Add(d.db.WithContext(d.t.Context()), d.next(100)...))
		for _, fn := range between {
			fn()
		}
		d.step()
	}
}

// begin starts a transaction that may last for the whole test.
func (d *drain) begin(level sql.IsolationLevel) *gorm.DB {
	ctx, cancel := context.WithTimeout(d.t.Context(), testenv.Patience)
	d.t.Cleanup(cancel)
	tx := d.otherProcess().db.WithContext(ctx).Begin(&sql.TxOptions{Isolation: level})
	require.NoError(d.t, tx.Exec(`SET LOCAL idle_in_transaction_session_timeout = 0`).Error)
	return tx
}

func TestBlocksReadStayFlatWhileASnapshotIsHeld(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	withDrain(t, testenv.DatabaseURL(t), func(d *drain) {
		require.NoError(t, d.db.Exec(`ALTER TABLE order_outbox SET (autovacuum_enabled = false)`).Error)
		report := d.begin(sql.LevelRepeatableRead)
		defer report.Rollback()
		require.NoError(t, report.Exec(`SELECT count(*) FROM order_outbox`).Error)

		// The inserts and the measuring share one connection, since each reports its own statistics.
		pool, err := d.db.DB.DB()
		require.NoError(t, err)
		pool.SetMaxOpenConns(1)
		blocksSoFar := func() (blocks int) {
			require.NoError(t, d.table.exec(t.Context(), "flush", `SELECT pg_stat_force_next_flush()`))
			require.NoError(t, d.db.Exec(`SELECT pg_stat_force_next_flush()`).Error)
			require.NoError(t, d.db.Raw(`SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit
				FROM pg_statio_user_tables WHERE relid = 'order_outbox'::regclass`).Scan(&blocks).Error)
			return blocks
		}
		measure := func() {
			measured, err := d.measure(t.Context())
			require.NoError(t, err)
			require.EqualValues(t, min(d.added, 200), measured.waiting, "the new batch, and the one that was sent")
		}
		var blocks [10]int
		for i := range blocks {
			before := blocksSoFar()
			d.pass(1500, measure)
			blocks[i] = blocksSoFar() - before
		}
		t.Log("blocks for each 1,500 events:", blocks)
		assert.Len(t, d.taken, 15_000)
		assert.InEpsilon(t, blocks[1], blocks[9], 0.1)
	})
}

func TestARowThatCommitsLateIsNotLeftBelowTheFloor(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	withDrain(t, testenv.DatabaseURL(t), func(d *drain) {
		// Each late transaction begins before the last has ended, so there is always a writer.
		var late *gorm.DB
		for range 4 {
			next := d.begin(sql.LevelReadCommitted)
			require.NoError(t, d.Add(next, d.next(1)...))
			if late != nil {
				require.NoError(t, late.Commit().Error)
			}
			late = next
			d.pass(1000)
		}
		// This one has drawn its id and written nothing, so it has no transaction id yet.
		drawn := d.begin(sql.LevelReadCommitted)
		require.NoError(t, drawn.Exec(`LOCK order_outbox IN ROW EXCLUSIVE MODE`).Error)
		var id int64
		require.NoError(t, drawn.Raw(`SELECT nextval('order_outbox_id_seq')`).Scan(&id).Error)
		require.NoError(t, late.Commit().Error)
		d.pass(1000)
		require.Greater(t, d.table.floor.lowest(), int64(1000), "the floor rises although there is always a writer")
		require.NoError(t, drawn.Exec(`INSERT INTO order_outbox (id, topic, value, created_at)
			OVERRIDING SYSTEM VALUE VALUES (?, 't', ?, now())`, id, d.next(1)[0].Value).Error)
		require.NoError(t, drawn.Commit().Error)

		d.step()
		assert.Len(t, d.taken, d.added)
		for value, times := range d.taken {
			require.Equal(t, 1, times, value)
		}
	})
}

func TestTheSweepFindsRowsAfterTheSequenceIsRestarted(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	withDrain(t, testenv.DatabaseURL(t), func(d *drain) {
		d.pass(1500)
		require.NoError(t, d.db.Exec(`ALTER TABLE order_outbox ALTER id RESTART`).Error)
		d.pass(100)
		require.Len(t, d.taken, 1500, "they are below the floor")

		d.table.floor.nextSweep = time.Now().Add(-time.Second)
		d.pass(1000)
		assert.Len(t, d.taken, d.added)
	})
}

// In transaction mode both processes are served by the server connection that has the lock, and it is granted to both.
func TestOnlyOneRelayStampsAfterAPoolerIsSwitchedToTransactionMode(t *testing.T) {
	t.Parallel()
	pooler := testenv.StartPgBouncer(t, testenv.NewDatabase(t, ""), "pool_mode = session")
	withDrain(t, pooler.URL+"&default_query_exec_mode=exec", func(first *drain) {
		other := first.otherProcess()
		first.pass(100)
		require.NoError(t, first.Add(first.db.DB, first.next(100)...))
		pooler.SetPoolMode("transaction")
		require.NoError(t, first.table.exec(t.Context(), "free the server connection", `SELECT 1`))

		err := other.db.WithLock(t.Context(), tableName, func(context.Context, *database.Session) error {
			first.step()
			return nil
		})
		require.NoError(t, err)
		assert.Len(t, first.taken, 100, "the first relay has lost the lock")
	})
}
