package database_test

import (
	"context"
	"io"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

type account struct {
	ID      string
	Balance int64
}

func byID(a account) string { return a.ID }

func store(tx *gorm.DB, accounts []account) ([]string, error) {
	ids := make([]string, len(accounts))
	for i, a := range accounts {
		ids[i] = a.ID
	}
	rows := database.Rows(accounts, database.Text("id", byID), database.Int64("balance", func(a account) int64 { return a.Balance }))
	return ids, tx.Exec(`INSERT INTO accounts SELECT * FROM ? AS new WHERE true
		ON CONFLICT (id) DO UPDATE SET balance = excluded.balance`, rows).Error
}

func balances(t *testing.T, db *database.DB) map[string]int64 {
	t.Helper()
	var accounts []account
	require.NoError(t, db.Raw(`SELECT * FROM accounts`).Scan(&accounts).Error)
	byID := map[string]int64{}
	for _, a := range accounts {
		byID[a.ID] = a.Balance
	}
	return byID
}

// A queue is a group held in its first write, so that calls line up behind it.
type queue struct {
	t       *testing.T
	db      *database.DB
	group   *database.Batcher[account, string]
	release chan struct{}
	calls   sync.WaitGroup
	errs    sync.Map   // by account
	writes  [][]string // the ids in each write after the first
}

func newQueue(t *testing.T, opts database.BatcherOptions[account], write func(*gorm.DB, []account) ([]string, error)) *queue {
	t.Helper()
	q := &queue{t: t, db: openAccounts(t, testenv.DatabaseURL(t)), release: make(chan struct{})}
	held := make(chan struct{})
	q.group = database.NewBatcher(q.db, func(tx *gorm.DB, in []account) ([]string, error) {
		if in[0].ID == "" {
			close(held)
			<-q.release
			return nil, nil
		}
		var ids []string
		for _, a := range in {
			ids = append(ids, a.ID)
		}
		q.writes = append(q.writes, ids)
		return write(tx, in)
	}, opts)
	q.calls.Go(func() { _, _ = q.group.Do(t.Context(), account{}) })
	receive(t, held)
	return q
}

// queuedContext tells when Do starts to wait: that is its second look at Done.
type queuedContext struct {
	context.Context //nolint:containedctx // It is one.
	looks           chan struct{}
}

func (c queuedContext) Done() <-chan struct{} {
	c.looks <- struct{}{}
	return c.Context.Done()
}

func (q *queue) add(ctx context.Context, accounts ...account) {
	for _, a := range accounts {
		looks := make(chan struct{}, 2)
		q.calls.Go(func() {
			id, err := q.group.Do(queuedContext{ctx, looks}, a)
			if err != nil {
				q.errs.Store(a, err)
			} else {
				assert.Equal(q.t, a.ID, id, "each caller gets its own output")
			}
		})
		receive(q.t, looks)
		receive(q.t, looks)
	}
}

func (q *queue) finish() map[account]error {
	close(q.release)
	q.calls.Wait()
	errs := map[account]error{}
	for a, err := range q.errs.Range {
		errs[a.(account)] = err.(error)
	}
	return errs
}

func TestGroupsAreBoundedSortedAndFreeOfRepeatedKeys(t *testing.T) {
	t.Parallel()
	var commits atomic.Int64
	q := newQueue(t, database.BatcherOptions[account]{Key: byID, MaxSize: 3, AfterCommit: func() { commits.Add(1) }}, store)
	q.add(t.Context(), account{"c", 1}, account{"c", 2}, account{"a", 1}, account{"c", 3}, account{"b", 1}, account{"d", 1})

	assert.Empty(t, q.finish())
	assert.Equal(t, [][]string{{"a", "b", "c"}, {"c", "d"}, {"c"}}, q.writes)
	assert.Equal(t, map[string]int64{"a": 1, "b": 1, "c": 3, "d": 1}, balances(t, q.db))
	assert.EqualValues(t, 4, commits.Load())
}

func TestABadRowFailsAlone(t *testing.T) {
	t.Parallel()
	for _, oneStatement := range []bool{false, true} {
		q := newQueue(t, database.BatcherOptions[account]{OneStatement: oneStatement}, func(tx *gorm.DB, in []account) ([]string, error) {
			if slices.Contains(in, account{"panics", 1}) {
				panic("a bug")
			}
			return store(tx, in)
		})
		q.add(t.Context(), account{"a", 1}, account{"negative", -1}, account{"b", 1}, account{"panics", 1}, account{"c", 1})

		errs := q.finish()
		assert.Len(t, errs, 2)
		require.ErrorContains(t, errs[account{"panics", 1}], "a bug")
		require.ErrorContains(t, errs[account{"negative", -1}], "constraint")
		assert.Equal(t, map[string]int64{"a": 1, "b": 1, "c": 1}, balances(t, q.db))
	}
}

func TestAnOutageFailsTheGroupAtOnceAndRollsItBack(t *testing.T) {
	t.Parallel()
	q := newQueue(t, database.BatcherOptions[account]{}, func(tx *gorm.DB, in []account) ([]string, error) {
		_, err := store(tx, in)
		assert.NoError(t, err)
		return nil, io.ErrUnexpectedEOF
	})
	q.add(t.Context(), account{"a", 1}, account{"b", 1})

	assert.Equal(t, map[account]error{{"a", 1}: io.ErrUnexpectedEOF, {"b", 1}: io.ErrUnexpectedEOF}, q.finish())
	assert.Len(t, q.writes, 1)
	assert.Empty(t, balances(t, q.db))
}

func TestACallerThatGivesUpSpoilsNothing(t *testing.T) {
	t.Parallel()
	early, cancelEarly := context.WithCancel(t.Context())
	late, cancelLate := context.WithCancel(t.Context())
	defer cancelLate()
	q := newQueue(t, database.BatcherOptions[account]{}, func(tx *gorm.DB, in []account) ([]string, error) {
		cancelLate()
		return store(tx, in)
	})
	q.add(late, account{"late", 1})
	q.add(early, account{"early", 1})
	q.add(t.Context(), account{"patient", 1})
	cancelEarly()

	errs := q.finish()
	require.ErrorIs(t, errs[account{"early", 1}], context.Canceled)
	require.NoError(t, errs[account{"patient", 1}])
	assert.Equal(t, map[string]int64{"late": 1, "patient": 1}, balances(t, q.db))
}

func TestAWriteWithTooFewOutputsIsRolledBack(t *testing.T) {
	t.Parallel()
	db := openAccounts(t, testenv.DatabaseURL(t))
	group := database.NewBatcher(db, func(tx *gorm.DB, in []account) ([]string, error) {
		ids, err := store(tx, in)
		return ids[1:], err
	}, database.BatcherOptions[account]{})

	_, err := group.Do(t.Context(), account{"a", 1})
	require.ErrorContains(t, err, "one output per input")
	assert.Empty(t, balances(t, db))
}

func TestAWriteThatLostADeadlockGetsItsInputsAfresh(t *testing.T) {
	t.Parallel()
	db := openAccounts(t, testenv.DatabaseURL(t))
	tries := 0
	batcher := database.NewBatcher(db, func(_ *gorm.DB, in []account) ([]account, error) {
		in[0].Balance++
		if tries++; tries == 1 {
			return nil, &pgconn.PgError{Code: "40P01"}
		}
		return in, nil
	}, database.BatcherOptions[account]{})

	out, err := batcher.Do(t.Context(), account{"a", 1})
	require.NoError(t, err)
	assert.Equal(t, account{"a", 2}, out)
}

func BenchmarkGroup(b *testing.B) {
	group := database.NewBatcher(openAccounts(b, testenv.DatabaseURL(b)), store, database.BatcherOptions[account]{Key: byID, OneStatement: true})
	var next atomic.Int64
	b.ReportAllocs()
	b.SetParallelism(500)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := group.Do(b.Context(), account{ID: strconv.FormatInt(next.Add(1), 10)}); err != nil {
				b.Error(err)
			}
		}
	})
}

func TestAGroupsPlanDoesNotOutliveASmallTable(t *testing.T) {
	t.Parallel()
	if !testenv.RealDatabase() {
		t.Skip("this is about PostgreSQL's planner: set PAYONCE_TEST_DATABASE")
	}
	db := openAccounts(t, testenv.DatabaseURL(t))
	require.NoError(t, db.Exec(`ALTER TABLE accounts SET (autovacuum_enabled = false)`).Error)
	require.NoError(t, db.Exec(`ANALYZE accounts`).Error)

	countScans := func(tx *gorm.DB) (scans int) {
		assert.NoError(t, tx.Raw(`SELECT pg_stat_get_xact_numscans('accounts'::regclass)`).Scan(&scans).Error)
		return scans
	}
	group := database.NewBatcher(db, func(tx *gorm.DB, in []account) ([]bool, error) {
		before := countScans(tx)
		err := tx.Exec(`UPDATE accounts SET balance = 1 FROM ? AS new WHERE accounts.id = new.id`,
			database.Rows(in, database.Text("id", byID))).Error
		return []bool{countScans(tx) > before}, err
	}, database.BatcherOptions[account]{})
	scansTheTable := func() bool {
		scanned, err := group.Do(t.Context(), account{ID: "1"})
		require.NoError(t, err)
		return scanned
	}

	require.True(t, scansTheTable(), "while it is empty")
	require.NoError(t, db.Exec(`INSERT INTO accounts SELECT n::text, 0 FROM generate_series(1, 20000) AS n`).Error)
	testenv.Eventually(t, "a plan that uses the index", func() bool { return !scansTheTable() })
}

func TestABatcherWritesAgainAfterItsGoroutineHasEnded(t *testing.T) {
	db := openAccounts(t, testenv.DatabaseURL(t))
	batcher := database.NewBatcher(db, store, database.BatcherOptions[account]{})
	for balance := range int64(2) {
		_, err := batcher.Do(t.Context(), account{"a", balance})
		require.NoError(t, err)
		assert.Equal(t, map[string]int64{"a": balance}, balances(t, db))
		testenv.Eventually(t, "the goroutine to end", func() bool { return !batcher.Running() })
	}
}
