package database

import (
	"context"
	"database/sql"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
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
		pool = db.postgresPool(map[string]string{"statement_timeout": "0"})
		defer func() { _ = pool.Close() }()
	}
	provider, err := db.provider(pool, service, migrations)
	if err != nil {
		return err
	}
	return db.Exclusively(ctx, "migrate", func(ctx context.Context, _ *Session) error {
		if _, err := provider.Up(ctx); err != nil {
			return fmt.Errorf("migrate the %s tables in %s: %w", service, db.where, err)
		}
		return db.advanceSequences(ctx, service, migrations)
	})
}

// CheckMigrated fails when a service's tables are missing, behind or hidden by
// another schema. Newer ones pass, so that old and new processes overlap during an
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
	applied, err := db.appliedVersion(ctx, service)
	if err != nil {
		return fmt.Errorf("read the version of the %s tables in %s: %w", service, db.where, oneLine{err})
	}
	for _, source := range provider.ListSources() {
		if source.Version > applied {
			return fmt.Errorf("the %s tables in %s are missing or out of date: run `payonce setup`", service, db.where)
		}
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
