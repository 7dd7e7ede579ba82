package database_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

func TestOpenSaysWhatToFixAndKeepsThePassword(t *testing.T) {
	t.Parallel()
	// A server of our own that hangs up on everyone.
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	host := listener.Addr().String()
	notes := filepath.Join(t.TempDir(), "notes.txt")
	require.NoError(t, os.WriteFile(notes, []byte("this is plainly not a database, however long it goes on"), 0o600))

	for address, want := range map[string]string{
		" ":       "set --database",
		"payonce": "is ambiguous",
		"postgres://" + host + "/hunter2@" + host: "percent-encode",
		":memory:":                                                 "path of a file",
		"mysql://u:hunter2@" + host:                                "neither postgres://",
		"postgres:/u:hunter2@" + host:                              "neither postgres://",
		filepath.Join(notes, "u:hunter2@"+host, "db"):              "neither postgres://",
		"port=1 password=hunter2":                                  "neither postgres://",
		"postgres://u:hunter2%zz@" + host:                          "percent-encode",
		"postgres://u:hunter2@" + host + "/db":                     "cannot reach PostgreSQL at " + host,
		" PostgreSQL://u:hunter2@" + host + "\r\n":                 "cannot reach PostgreSQL at " + host,
		"postgres://" + host + "?password=hunter2&sslmode=perhaps": "check the options",
		notes:                        "names a SQLite database",
		t.TempDir():                  "names a SQLite database",
		filepath.Join(notes, "x.db"): "a file that can be written",
	} {
		_, err := database.Open(t.Context(), database.Config{URL: address})
		require.ErrorContains(t, err, want, address)
		assert.NotContains(t, err.Error(), "hunter2")
		assert.NotContains(t, err.Error(), "\n")
	}
}

func TestOpenNamesWhatPostgresLacks(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	address, err := url.Parse(testenv.DatabaseURL(t))
	require.NoError(t, err)
	_, err = database.Open(t.Context(), database.Config{URL: address.String(), Connections: -1})
	require.ErrorContains(t, err, "--database-connections")

	query := address.Query()
	query.Set("search_path", "missing")
	address.RawQuery = query.Encode()
	_, err = database.Open(t.Context(), database.Config{URL: address.String()})
	require.ErrorContains(t, err, "no schema")

	_, err = database.Open(t.Context(), database.Config{URL: address.String() + "&default_transaction_read_only=on"})
	require.ErrorContains(t, err, "start the primary")

	address.Path = "/missing"
	_, err = database.Open(t.Context(), database.Config{URL: address.String()})
	require.ErrorContains(t, err, "create the database")
}

// A pooler passes on what a session sets, and refuses what a client sends as it connects.
func TestSessionsMakeTheirOwnSettingsUnlessTheURLDoes(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	db := open(t, testenv.DatabaseURL(t)+"&statement_timeout=7s")
	var settings []string
	require.NoError(t, db.WithLock(t.Context(), "job", func(ctx context.Context, s *database.Session) error {
		return s.Do(ctx, func(conn *gorm.DB) error {
			return conn.Raw(`SELECT name || ' ' || current_setting(name) || ' ' || source FROM pg_settings WHERE name IN ?`,
				[]string{"statement_timeout", "synchronous_commit", "idle_session_timeout"}).Scan(&settings).Error
		})
	}))
	assert.ElementsMatch(t, []string{"statement_timeout 7s client", "synchronous_commit on session", "idle_session_timeout 6s session"}, settings)
}

func TestSQLiteIsDurableAtAnyPath(t *testing.T) {
	t.Parallel()
	name := "é #1 100%25 a&b=c.db"
	if runtime.GOOS != "windows" {
		name += "?mode=ro"
	}
	path := filepath.Join(t.TempDir(), "new folder", name)
	db := openAccounts(t, path)

	assert.FileExists(t, path+"-wal")
	var synchronous int
	require.NoError(t, db.Raw("PRAGMA synchronous").Scan(&synchronous).Error)
	assert.Equal(t, 2, synchronous, "FULL")
}

func TestWritersThatReadFirstTakeTurns(t *testing.T) {
	t.Parallel()
	address := testenv.DatabaseURL(t)
	dbs := []*database.DB{openAccounts(t, address), open(t, address)}
	require.NoError(t, dbs[0].Exec(`INSERT INTO accounts VALUES ('a', 0)`).Error)

	var writers errgroup.Group
	for i := range 40 {
		writers.Go(func() error {
			return dbs[i%2].Write(t.Context(), func(tx *gorm.DB) error {
				if err := tx.Raw(`SELECT balance FROM accounts`).Scan(new(int)).Error; err != nil {
					return err
				}
				return tx.Exec(`UPDATE accounts SET balance = balance + 1`).Error
			})
		})
	}
	require.NoError(t, writers.Wait())
	assert.Equal(t, map[string]int64{"a": 40}, balances(t, dbs[0]))
}

func TestWriteRetriesADeadlock(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	db := openAccounts(t, testenv.DatabaseURL(t))
	require.NoError(t, db.Exec(`INSERT INTO accounts VALUES ('a', 0), ('b', 0)`).Error)

	var bothHoldOne sync.WaitGroup
	bothHoldOne.Add(2)
	var writers errgroup.Group
	for _, ids := range [][]string{{"a", "b"}, {"b", "a"}} {
		meet := sync.OnceFunc(func() { bothHoldOne.Done(); bothHoldOne.Wait() })
		writers.Go(func() error {
			return db.Write(t.Context(), func(tx *gorm.DB) error {
				for _, id := range ids {
					if err := tx.Exec(`UPDATE accounts SET balance = balance + 1 WHERE id = ?`, id).Error; err != nil {
						return err
					}
					meet()
				}
				return nil
			})
		})
	}
	require.NoError(t, writers.Wait())
	assert.Equal(t, map[string]int64{"a": 2, "b": 2}, balances(t, db))
}

func TestASilentConnectionBlocksNeitherItsCallerNorOthers(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	address := testenv.DatabaseURL(t)
	db := openAccounts(t, address)
	linked, cut := cuttableLink(t, address)
	remote := open(t, linked)

	holdsRow, failed := make(chan struct{}), make(chan error, 1)
	go func() {
		failed <- remote.Write(t.Context(), func(tx *gorm.DB) error {
			defer close(holdsRow)
			defer cut.Store(true)
			return tx.Exec(`INSERT INTO accounts VALUES ('a', 1)`).Error
		})
	}()
	receive(t, holdsRow)
	testenv.Eventually(t, "the row's lock is freed", func() bool { return db.Exec(`INSERT INTO accounts VALUES ('a', 2)`).Error == nil })
	assert.True(t, database.Unavailable(receive(t, failed)))

	cut.Store(false)
	assert.Equal(t, map[string]int64{"a": 2}, balances(t, remote))
}

func TestUnavailableIsFalseOnlyForARowsFault(t *testing.T) {
	t.Parallel()
	db := openAccounts(t, testenv.DatabaseURL(t))
	require.NoError(t, db.Exec(`INSERT INTO accounts VALUES ('a', 1)`).Error)

	assert.False(t, database.Unavailable(nil))
	for _, err := range []error{
		db.Exec(`INSERT INTO accounts VALUES ('a', 1)`).Error,
		db.Exec(`INSERT INTO accounts VALUES ('b', -1)`).Error,
		db.Table("accounts").Where("id = 'z'").Take(&account{}).Error,
		fmt.Errorf("%w: odd", database.ErrBadRow),
		&pgconn.PgError{Code: "22021"},
		&pgconn.PgError{Code: "54000", Message: "index row size 4000 exceeds btree version 4 maximum 2704"},
	} {
		require.Error(t, err)
		assert.False(t, database.Unavailable(err), err)
	}
	for _, err := range []error{
		db.Exec(`INSERT INTO missing VALUES (1)`).Error,
		context.Canceled, io.ErrUnexpectedEOF, errors.New("never seen before"),
		&pgconn.PgError{Code: "53100"}, &pgconn.PgError{Code: "57P01"}, &pgconn.PgError{Code: "25006"},
		&pgconn.PgError{Code: "54000", Message: "database is not accepting commands to avoid wraparound data loss"},
	} {
		assert.True(t, database.Unavailable(err), err)
	}
}

func migrations(statements ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for i, statement := range statements {
		for _, dialect := range []string{"postgres", "sqlite"} {
			files[fmt.Sprintf("migrations/%s/%d_step.sql", dialect, i+1)] = &fstest.MapFile{Data: []byte("-- +goose Up\n" + statement)}
		}
	}
	return files
}

func TestMigrationsRunOnceAndAreChecked(t *testing.T) {
	t.Parallel()
	ctx, address := t.Context(), testenv.DatabaseURL(t)
	const create, fill = "CREATE TABLE accounts (id text, balance bigint);", "INSERT INTO accounts VALUES ('a', 1);"
	older, newer := migrations(create), migrations(create, fill)

	var setups errgroup.Group
	for range 3 {
		setups.Go(func() error {
			db, err := database.Open(ctx, database.Config{URL: address})
			if err != nil {
				return err
			}
			return errors.Join(db.Migrate(ctx, "order", older), db.Close())
		})
	}
	require.NoError(t, setups.Wait())

	db := open(t, address)
	require.NoError(t, db.CheckMigrated(ctx, "order", older))
	require.ErrorContains(t, db.CheckMigrated(ctx, "other", older), "run `payonce setup`")
	require.ErrorContains(t, db.CheckMigrated(ctx, "order", newer), "run `payonce setup`")

	require.NoError(t, db.Migrate(ctx, "order", newer))
	require.NoError(t, db.CheckMigrated(ctx, "order", newer))
	require.NoError(t, db.CheckMigrated(ctx, "order", older), "an old process runs on new tables")
	require.NoError(t, db.Migrate(ctx, "order", older))
	assert.Equal(t, map[string]int64{"a": 1}, balances(t, db))
}
