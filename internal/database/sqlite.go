package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/libtnb/sqlite"
	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/text"
)

// sqliteOptions make every transaction take the write lock as it begins: one
// that asked for it midway would fail at once instead of waiting its turn.
const sqliteOptions = "_txlock=immediate&_pragma=busy_timeout(8000)&_pragma=synchronous(FULL)&_pragma=foreign_keys(1)" +
	"&_time_format=sqlite&_timezone=UTC&_texttotime=1"

func sqliteDialect(conn gorm.ConnPool) gorm.Dialector {
	return sqlite.New(sqlite.Config{Conn: conn})
}

func openSQLite(ctx context.Context, path string, inspecting bool) (*DB, error) {
	if path == ":memory:" {
		return nil, errors.New("a database in memory would lose orders: set --database to the path of a file")
	}
	if err := text.CheckExpanded(path); err != nil {
		return nil, fmt.Errorf("--database: %w", err)
	}
	// psql would take a bare word for a database's name.
	if _, err := os.Stat(path); err != nil && !strings.ContainsAny(path, `./\`) {
		return nil, fmt.Errorf("--database %q is ambiguous: write postgres:///NAME for PostgreSQL, or ./NAME for a new SQLite file", path)
	}
	db := &DB{where: fmt.Sprintf("SQLite file %q", path), writer: make(chan struct{}, 1)}
	if inspecting {
		return db, db.openFileToRead(ctx, path)
	}
	var err error
	if db.path, err = createFile(path); err != nil {
		return nil, fmt.Errorf("cannot open %s: set --database to a file that can be written (%w)", db.where, oneLine{err})
	}
	if db.pool, err = sql.Open(sqlite.DriverName, sqliteURI(db.path, sqliteOptions)); err != nil {
		return nil, fmt.Errorf("open %s: %w", db.where, err)
	}
	if err := useWriteAheadLog(ctx, db.pool); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("cannot use %s: check that --database names a SQLite database (%w)", db.where, err)
	}
	return db, nil
}

// openFileToRead leaves the folder as it is. Even a reader would make the files of the write-ahead log, and could not
// remove them. So if they are missing, and hence nobody has the database open, SQLite is told that it cannot change.
func (db *DB) openFileToRead(ctx context.Context, path string) (err error) {
	if db.path, err = filepath.Abs(path); err == nil {
		db.path, err = filepath.EvalSymlinks(db.path)
	}
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%s does not exist: correct --database, or %w", db.where, ErrNotSetUp)
	}
	options := sqliteOptions + "&mode=ro"
	if _, err := os.Stat(db.path + "-wal"); err != nil {
		options += "&immutable=1"
	}
	if err == nil {
		db.pool, err = sql.Open(sqlite.DriverName, sqliteURI(db.path, options))
	}
	if err != nil {
		return fmt.Errorf("open %s: %w", db.where, err)
	}
	if _, err := db.pool.ExecContext(ctx, "SELECT count(*) FROM sqlite_schema"); err != nil {
		_ = db.Close()
		return fmt.Errorf("cannot use %s: check that --database names a SQLite database (%w)", db.where, err)
	}
	return nil
}

// createFile makes a missing file, for its owner's eyes only, and returns the
// path that every process agrees on, since lock files are named after it.
func createFile(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	// An existing file is left unopened: closing it would drop the POSIX locks
	// of this process's other connections.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600) //nolint:gosec // The operator names the file.
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func sqliteURI(path, options string) string {
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: options}
	return uri.String()
}

// useWriteAheadLog lets readers run beside the writer. The switch ignores the
// busy timeout, so processes that open a new file together must retry it.
func useWriteAheadLog(ctx context.Context, pool *sql.DB) error {
	for {
		_, err := pool.ExecContext(ctx, "PRAGMA journal_mode=WAL")
		if !sqliteBusy(err) || backoff.Sleep(ctx, 10*time.Millisecond) != nil {
			return err
		}
	}
}

// sidecar is the path of a helper file beside the database.
func (db *DB) sidecar(name, extension string) string {
	return db.path + "-" + url.QueryEscape(name) + extension
}
