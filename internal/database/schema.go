package database

import (
	"context"
	"fmt"
	"strings"
)

// readSearchPath learns which schemas the connection sees. PostgreSQL works that
// out anew for each statement, so later connections are pinned to today's answer.
func (db *DB) readSearchPath(ctx context.Context) error {
	pool := db.postgresPool(nil)
	defer func() { _ = pool.Close() }()
	err := pool.QueryRowContext(ctx, `
		SELECT coalesce(current_schema(), ''), strpos(current_setting('search_path'), '$user') > 0,
			array_to_string(ARRAY(SELECT quote_ident(name) FROM unnest(current_schemas(false)) AS name), ',')`,
	).Scan(&db.schema, &db.pathFollowsUser, &db.searchPath)
	if err != nil {
		return db.connectError(err)
	}
	if db.schema == "" {
		return fmt.Errorf("%s has no schema of the search_path that this user may use: create it, or correct --database", db.where)
	}
	return nil
}

// checkSchema refuses to work on new or empty tables while the real ones are in
// another schema. Without its ledger, the pipeline would not know what it has charged.
//
// PostgreSQL's default search path is the user's own schema, if there is one, and
// then public. So a schema made later hides the tables that are further down the
// path, and a change of user leaves behind those in the former user's schema.
// Tables that this user cannot read belong to somebody else.
func (db *DB) checkSchema(ctx context.Context, service string) error {
	if !db.Postgres() {
		return nil
	}
	var others []string
	err := db.WithContext(ctx).Raw(`
		SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
		WHERE relname = @table AND nspname <> current_schema() AND has_table_privilege(pg_class.oid, 'SELECT')
			AND (nspname = ANY (current_schemas(false))
				OR @followsUser AND to_regclass(@name) IS NULL AND nspname IN (SELECT rolname FROM pg_roles))
		ORDER BY nspname`,
		map[string]any{"table": versionTable(service), "name": versionTable(service), "followsUser": db.pathFollowsUser},
	).Scan(&others).Error
	switch {
	case err != nil:
		return fmt.Errorf("look for the %s tables in %s: %w", service, db.where, oneLine{err})
	case len(others) == 0:
		return nil
	}
	return fmt.Errorf("%s has %s tables in schema %q, but this connection would use schema %q: "+
		"name the one that holds your data by adding an option such as search_path=%s to --database",
		db.where, service, strings.Join(others, ", "), db.schema, others[0])
}
