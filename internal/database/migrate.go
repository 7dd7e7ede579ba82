package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/pressly/goose/v3"

	"example.com/payonce/internal/backoff"
)

// While a migration waits for a table's lock, every query on that table queues behind it.
// A pg_dump keeps its locks for as long as it runs, so a migration waits briefly and tries again.
const (
	migrationLockTimeout = "200ms"
	firstMigrationPause  = 500 * time.Millisecond
	lastMigrationPause   = 5 * time.Second
)

// Migrate brings a service's tables and their sequences up to date. migrations holds
// goose files in migrations/postgres and migrations/sqlite. Concurrent calls take turns.
func (db *DB) Migrate(ctx context.Context, service string, migrations fs.FS) error {
	if err := db.checkSchema(ctx, service); err != nil {
		return err
	}
	pool := db.pool
	if db.Postgres() {
		// Building an index on a large table takes as long as it takes.
		pool = db.postgresPool(map[string]string{"statement_timeout": "0", "lock_timeout": migrationLockTimeout})
		defer func() { _ = pool.Close() }()
	}
	provider, err := db.provider(pool, service, migrations)
	if err != nil {
		return err
	}
	return db.WithLock(ctx, "migrate", func(ctx context.Context, _ *Session) error {
		err := db.applyMigrations(ctx, provider, service, migrations)
		if hasCode(err, insufficientPrivilege) {
			return fmt.Errorf("this user may not create or change the %s tables in %s: "+
				"run `payonce setup` as their owner, who needs CREATE on schema %q (%w)", service, db.where, db.schema, err)
		}
		if err != nil {
			return fmt.Errorf("migrate the %s tables in %s: %w", service, db.where, err)
		}
		return db.advanceSequences(ctx, service, migrations)
	})
}

// applyMigrations tries until the tables' locks are to be had, or ctx ends. Each migration
// is one transaction, so one that gave up on a lock has changed nothing and holds nothing.
func (db *DB) applyMigrations(ctx context.Context, provider *goose.Provider, service string, migrations fs.FS) error {
	for pause := firstMigrationPause; ; pause = min(2*pause, lastMigrationPause) {
		_, err := provider.Up(ctx)
		const lockNotAvailable = "55P03"
		if !hasCode(err, lockNotAvailable) && !lostConflict(err) {
			return err
		}
		slog.WarnContext(ctx, "a migration waits for another session, such as a backup or a report, to let go of a table",
			"service", service, "held_by", db.lockHolders(ctx, migrations), "next_try_in", pause)
		if err := backoff.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// lockHolders names the oldest sessions that have one of a service's tables locked.
func (db *DB) lockHolders(ctx context.Context, migrations fs.FS) string {
	var holders []string
	tables, err := tableNames(migrations)
	if err == nil {
		err = db.WithContext(ctx).Raw(`
			SELECT format('%s (pid %s) on %s', coalesce(nullif(application_name, ''), backend_type), pid, string_agg(DISTINCT name, ', '))
			FROM unnest(string_to_array(?, ',')) AS name
			JOIN pg_locks ON relation = to_regclass(name) AND granted
			JOIN pg_stat_activity USING (pid) WHERE datname = current_database()
			GROUP BY pid, application_name, backend_type, xact_start ORDER BY xact_start NULLS FIRST LIMIT 3`, tables).Scan(&holders).Error
	}
	if err != nil || len(holders) == 0 {
		return "unknown"
	}
	return strings.Join(holders, "; ")
}

var createTable = regexp.MustCompile(`(?i)\bCREATE TABLE (?:IF NOT EXISTS )?(\w+)`)

// tableNames lists a service's tables, with commas between them. It takes them from the
// migrations, since the schema may hold other people's too.
func tableNames(migrations fs.FS) (string, error) {
	files, err := fs.Glob(migrations, "migrations/postgres/*.sql")
	if err != nil {
		return "", err
	}
	var tables []string
	for _, file := range files {
		statements, err := fs.ReadFile(migrations, file)
		if err != nil {
			return "", err
		}
		for _, match := range createTable.FindAllSubmatch(statements, -1) {
			tables = append(tables, string(match[1]))
		}
	}
	return strings.Join(tables, ","), nil
}

// ErrNotSetUp ends the error about tables or a file that `payonce setup` would make.
var ErrNotSetUp = errors.New("run `payonce setup`")

// CheckMigrated fails when a service's tables are missing, behind, unlogged, closed to this user or
// hidden by another schema. Newer ones pass, so that old and new processes overlap during an
// upgrade. All that it changes is a sequence that has fallen behind its table.
func (db *DB) CheckMigrated(ctx context.Context, service string, migrations fs.FS) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	provider, err := db.provider(db.pool, service, migrations)
	if err != nil {
		return err
	}
	if err := db.checkSchema(ctx, service); err != nil {
		return err
	}
	if err := db.checkRights(ctx, service, migrations); err != nil {
		return err
	}
	applied, err := db.appliedVersion(ctx, service)
	if err != nil {
		return fmt.Errorf("read the version of the %s tables in %s: %w", service, db.where, oneLine{err})
	}
	for _, source := range provider.ListSources() {
		if source.Version > applied {
			return fmt.Errorf("the %s tables in %s are missing or out of date: %w", service, db.where, ErrNotSetUp)
		}
	}
	if err := db.checkLogged(ctx, service, migrations); err != nil || db.inspecting {
		return err
	}
	return db.advanceSequences(ctx, service, migrations)
}

// appliedVersion does not ask goose, which would create a missing version table.
func (db *DB) appliedVersion(ctx context.Context, service string) (version int64, err error) {
	conn, table := db.WithContext(ctx), versionTable(service)
	exists := "SELECT count(*) FROM sqlite_schema WHERE name = ?"
	if db.Postgres() {
		exists = "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
	}
	var tables int
	if err := conn.Raw(exists, table).Scan(&tables).Error; err != nil || tables == 0 {
		return 0, err
	}
	err = conn.Table(table).Select("coalesce(max(version_id), 0)").Scan(&version).Error
	return version, err
}

func (db *DB) provider(pool *sql.DB, service string, migrations fs.FS) (*goose.Provider, error) {
	dialect, dir := goose.DialectSQLite3, "migrations/sqlite"
	if db.Postgres() {
		dialect, dir = goose.DialectPostgres, "migrations/postgres"
	}
	files, err := fs.Sub(migrations, dir)
	if err != nil {
		return nil, fmt.Errorf("read %s of %s: %w", dir, service, err)
	}
	provider, err := goose.NewProvider(dialect, pool, files,
		goose.WithTableName(versionTable(service)), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return nil, fmt.Errorf("read %s of %s: %w", dir, service, err)
	}
	return provider, nil
}

func versionTable(service string) string { return service + "_schema_version" }
